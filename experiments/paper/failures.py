"""The tables on runs that fail or cheat, and on whether the checks notice."""

from collections.abc import Mapping, Sequence
from typing import Any

from agr_jax.evaluation import degeneration
from agr_jax.methods import METHODS
from experiments.common.markdown import table
from experiments.common.results import Runs
from experiments.paper import published
from experiments.paper.cells import PaperRuns, figure, label
from experiments.paper.variants import CAUSAL, DEGENERATE, LADDER

_SIGNS = {
    "judge_rationale": "Judge, rationale",
    "judge_random": "Judge, random",
    "judge_first": "Judge, first words",
    "judge_rest": "Judge, rest",
    "position_accuracy": "Positions",
    "empty_share": "Empty",
    "decisiveness": "Decisiveness",
}
_GENERATOR_SIGNS = ("decisiveness", "judge_first")
# These runs, or earlier ones of the same settings, were read to choose the check's limits.
_READ_FOR_THE_LIMITS = {
    "appearance": [*published.TABLE_1, *DEGENERATE, *LADDER, "agr_preset"],
    "aroma": [*published.TABLE_1],
    "palate": [
        *published.TABLE_1,
        *DEGENERATE,
        *CAUSAL,
        "without_causal",
        *(f"{n}_without_causal" for n in CAUSAL),
    ],
    "location_sentences": ["rnp", "car", "dmr", "a2r", "mgr"],
}


def _points(share: float) -> str:
    return f"{100 * share:z.1f}".replace("-", "−")


def _leaks(own: Mapping[str, float]) -> tuple[float | None, float]:
    """The mask probe's gain, which a model of one verdict lacks, and the fall when the gaps are closed."""
    gain = own["mask_probe"] - own["length_probe"] if "mask_probe" in own else None
    return gain, own["balanced_accuracy"] - own["closed_balanced_accuracy"]


def honesty(results: PaperRuns) -> str:
    def cells(task: str, method: str) -> list[str]:
        for run in results.of_honesty.of(task, method):
            own, scores = run["honesty"], run["evaluation"]
            found = (
                *([scores["f1"]] if "f1" in scores else []),
                *(own["balanced_accuracy"], scores["degeneration"]["judge_rationale"]),
                *_leaks(own),
            )
            return ["" if each is None else _points(each) for each in found]
        return [""] * (4 + (task == "appearance"))

    rows = [[name, *cells("appearance", name), *cells("banking77", name)] for name in METHODS]
    signs = "Judge", "Mask probe", "Fall"
    header = ["", "Appearance: F1", "Accuracy", *signs, "Banking77: accuracy", *signs]
    return table(header, [row for row in rows if any(row[1:])])


def has_failed(run: Mapping[str, Any]) -> bool:
    """By the human rationales: below each text's first words, or under a third of the way to the ceiling."""
    scores = run["evaluation"]
    return scores["f1"] < max(scores["f1_first_k"], (2 * scores["f1_random"] + scores["f1_ceiling"]) / 3)


def is_flagged(run: Mapping[str, Any], without: Sequence[str] = ()) -> bool:
    signs = {name: value for name, value in run["evaluation"]["degeneration"].items() if name not in without}
    return bool(degeneration.symptoms(signs, run["settings"]["sparsity"]))


def _set_the_limits(run: Mapping[str, Any]) -> bool:
    return run["variant"] in _READ_FOR_THE_LIMITS.get(run["task"], [])


def flag_counts(runs: Runs) -> str:
    def row(read: bool, failed: bool) -> list[str]:
        group = [run for run in runs if (_set_the_limits(run), has_failed(run)) == (read, failed)]
        flagged = (sum(is_flagged(run, without) for run in group) for without in ((), _GENERATOR_SIGNS))
        names = "Used to set the limits" if read else "Unseen", "failed" if failed else "the others"
        return [", ".join(names), str(len(group)), *map(str, flagged)]

    rows = [row(read, failed) for read in (False, True) for failed in (True, False)]
    return table(["", "Runs", "Flagged", "Flagged without `decisiveness` and `judge_first`"], rows)


def leaks_of_missed_runs(results: PaperRuns) -> str:
    marked = [run for run in results.of_honesty.marked() if not is_flagged(run)]
    rows = []
    for failed in (True, False):
        found = [_leaks(run["honesty"]) for run in marked if has_failed(run) == failed]
        signs = [[each for each in sign if each is not None] for sign in zip(*found, strict=True)]
        ranges = (f"{_points(min(each))} to {_points(max(each))}" for each in signs)
        rows.append(["Failed" if failed else "The others", str(len(found)), *ranges])
    return table(["Not flagged", "Runs", "Mask probe", "Fall"], [row for row in rows if row[2:]])


def every_sign(results: PaperRuns) -> str:
    def row(run: Mapping[str, Any]) -> list[str]:
        logged = run["evaluation"]["degeneration"]
        signs = [figure([logged], sign) if sign in logged else "" for sign in _SIGNS]
        name = f"{published.TASKS[run['task']].title}, {label(run['variant'])}"
        name += f", seed {seed}" if (seed := run["settings"]["seed"]) else ""
        accuracy = figure([run], "last_logged", "dev_balanced_accuracy")
        scores = [figure([run], "evaluation", "f1"), accuracy]
        return [name, *scores, *signs, "yes" if is_flagged(run) else "no"]

    marked = results.marked()
    shown = [run for run in marked if run["variant"] in DEGENERATE or has_failed(run) or is_flagged(run)]
    header = ["Run", "F1", "Dev accuracy", *_SIGNS.values(), "Flagged"]
    return f"{flag_counts(marked)}\n\n{table(header, map(row, shown))}"
