"""The tables of docs/results.md, from the result files.

The page has SUMMARIES. `python -m experiments.tables NAME` prints one of TABLES, with every column.
"""

import argparse
import json
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agr_jax.evaluation import bootstrap, degeneration
from agr_jax.methods import METHODS
from experiments import paper, tallies
from experiments.counts import parameter_counts
from experiments.jobs import RESULTS
from experiments.markdown import table
from experiments.variants import ABLATIONS, BY_TOKEN, CAUSAL, DEGENERATE, LADDER, at_sparsity

Runs = Sequence[Mapping[str, Any]]

_LABELS = {
    "fr_same_time": "fr, same time",
    "by_sentence": "agr, tuned by sentence",
    **{name: f"{settings['method']}, `--unit=token`" for name, settings in BY_TOKEN.items()},
    "without_causal": "w/o causal",
    "without_embedding": "w/o embedd.",
    "without_both": "w/o both",
    "agr_preset": "agr, `--preset=paper`",
    "fr_preset": "fr, `--preset=paper`",
    "follow_up_omega": "the short preset, with λ = 11 and 6.8",
    "short_preset_unguided": "the short preset, without agent and policy",
    "short_preset": "the short preset",
}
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
    "appearance": [*paper.TABLE_1, *DEGENERATE, *LADDER, "agr_preset"],
    "aroma": [*paper.TABLE_1],
    "palate": [
        *paper.TABLE_1,
        *DEGENERATE,
        *CAUSAL,
        "without_causal",
        *(f"{n}_without_causal" for n in CAUSAL),
    ],
    "location_sentences": ["rnp", "car", "dmr", "a2r", "mgr"],
}
_LEAD = "Against AGR"


@dataclass
class Results:
    runs: Runs
    of_honesty: Runs = ()  # one more run of each method, in a folder of their own

    @classmethod
    def read(cls, folder: Path = RESULTS, beer: str = "beer_small") -> "Results":
        datasets = sorted({beer if task.corpus == "beer" else task.corpus for task in paper.TASKS.values()})

        def runs_in(place: Path) -> Runs:
            files = (file for dataset in datasets for file in sorted(place.glob(f"{dataset}/*/*.json")))
            return [json.loads(file.read_text()) for file in files]

        return cls(runs_in(folder), runs_in(folder / "honesty"))

    def of(self, task: str, variant: str) -> Runs:
        return [run for run in self.runs if (run["task"], run["variant"]) == (task, variant)]


def _label(variant: str) -> str:
    plain = variant if variant in METHODS else variant.replace("plus_", "+ ").replace("_", " ")
    return _LABELS.get(variant, plain)


def _percent(runs: Runs, *keys: str) -> str:
    """The mean over seeds, and for a score the sample standard deviation where there are several."""
    values: Any = runs
    for key in keys:
        values = [value[key] for value in values]
    is_score = keys[-1] in ("f1", "accuracy", "other_rows")
    spread = f" ± {100 * statistics.stdev(values):.1f}" if len(values) > 1 and is_score else ""
    return f"{100 * statistics.fmean(values):.1f}{spread}"


def _minutes(runs: Runs) -> str:
    longest = max(runs, key=lambda run: run["seconds"] or 0)
    return f"{longest['seconds'] / 60:.1f}" if longest["seconds"] else ""


def _tested(first: Runs, second: Runs) -> Any:
    """`second` less `first`, by the test of `agr compare`. None where there is nothing to compare."""
    if first == second or not (first and all("tally" in run for run in (*first, *second))):
        return None
    return bootstrap.paired_test(
        *([tallies.unpacked(run["tally"]) for run in runs] for runs in (first, second))
    )


def _difference(first: Runs, second: Runs) -> str:
    if (test := _tested(first, second)) is None:
        return ""
    chance = "p < 0.001" if test.p < 0.001 else f"p = {test.p:.{3 if test.p < 0.1 else 2}f}"
    return f"{100 * test.difference:+.1f} ({chance})".replace("-", "−")


def _f1_cell(runs: Runs, agr: Runs, printed: float | None) -> str:
    """With a star if it differs from AGR's at p < 0.05, and the paper's figure in brackets."""
    if not runs:
        return ""
    test = _tested(agr, runs)
    star = r"\*" if test is not None and test.p < 0.05 else ""
    return _percent(runs, "evaluation", "f1") + star + (f" ({printed})" if printed else "")


def _f1_by_task(results: Results, tasks: Sequence[str], variants: Sequence[str]) -> str:
    def cell(task: str, variant: str) -> str:
        return _f1_cell(results.of(task, variant), results.of(task, "agr"), paper.f1(variant, task))

    tasks = [task for task in tasks if any(results.of(task, variant) for variant in variants)]
    rows = [[_label(variant), *(cell(task, variant) for task in tasks)] for variant in variants]
    return table(["", *(paper.TASKS[task].title for task in tasks)], [row for row in rows if any(row[1:])])


def _f1_by_sparsity(results: Results) -> str:
    def cell(method: str, percent: int) -> str:
        runs, agr = (results.of("appearance", at_sparsity(name, percent)) for name in (method, "agr"))
        return _f1_cell(runs, agr, paper.TABLE_2[method][paper.SPARSITIES.index(percent)])

    percents = [percent for percent in paper.SPARSITIES if percent != 20]
    rows = [[method, *(cell(method, percent) for percent in percents)] for method in paper.TABLE_2]
    return table(["", *(f"S = {percent}" for percent in percents)], rows)


def _scores(results: Results, tasks: Iterable[str], variants: Sequence[str]) -> str:
    rows = [
        [
            paper.TASKS[task].title,
            _label(variant),
            str(len(runs)),
            *(_percent(runs, "evaluation", key) for key in ("sparsity", "precision", "recall", "f1")),
            str(paper.f1(variant, task) or ""),
            _difference(results.of(task, "agr"), runs),
            _percent(runs, "other_rows"),
            "{} ({})".format(*(_percent(runs, "calibrated_on_dev", key) for key in ("f1", "sparsity"))),
            _minutes(runs),
        ]
        for task in tasks
        for variant in variants
        if (runs := results.of(task, variant))
    ]
    scores = ["S", "P", "R", "F1", "Paper's F1", _LEAD, "F1, other rows", "F1 (S), dev threshold"]
    header = ["Task", "Method", "Seeds", *scores, "Minutes"]
    filled = [column for column in range(len(header)) if any(row[column] for row in rows) or not rows]
    return table([header[column] for column in filled], [[row[column] for column in filled] for row in rows])


def _sparsities(results: Results) -> str:
    rows = [
        [
            method,
            *(_percent(runs, "evaluation", key) for key in ("sparsity", "precision", "recall", "f1")),
            str(printed[place]),
            _difference(results.of("appearance", at_sparsity("agr", percent)), runs),
        ]
        for place, percent in enumerate(paper.SPARSITIES)
        for method, printed in paper.TABLE_2.items()
        if at_sparsity(method, percent) != method
        and (runs := results.of("appearance", at_sparsity(method, percent)))
    ]
    return table(["Method", "S", "P", "R", "F1", "Paper's F1", _LEAD], rows)


def _causal(results: Results) -> str:
    pairs = [(task, "agr", "without_causal") for task in ("banking77", "three_aspects")]
    pairs += [("palate", name, f"{name}_without_causal") for name in CAUSAL]
    rows = []
    for name, variant, ablated in pairs:
        task, both = paper.TASKS[name], (results.of(name, ablated), results.of(name, variant))
        if all(both):
            title = task.title if variant == "agr" else f"{task.title}, {_label(variant)}"
            scores = (_percent(runs, "evaluation", task.measure) for runs in both)
            score = "Token F1" if task.measure == "f1" else "Accuracy"
            rows.append([title, score, str(min(map(len, both))), *scores, _difference(*both)])
    return table(["", "Score", "Seeds", "Without A", "With A", "Difference"], rows)


def _points(share: float) -> str:
    return f"{100 * share:z.1f}".replace("-", "−")


def _leaks(own: Mapping[str, float]) -> tuple[float | None, float]:
    """The mask probe's gain, which a model of one verdict lacks, and the fall when the gaps are closed."""
    gain = own["mask_probe"] - own["length_probe"] if "mask_probe" in own else None
    return gain, own["balanced_accuracy"] - own["closed_balanced_accuracy"]


def _honesty(results: Results) -> str:
    def cells(task: str, method: str) -> list[str]:
        for run in Results(results.of_honesty).of(task, method):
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


def _sizes(results: Results) -> str:
    totals = {name: sum(parameter_counts(method).values()) for name, method in METHODS.items()}
    rows = [[name, f"{total:,}", f"{2 * total / totals['rnp']:.1f}×"] for name, total in totals.items()]
    return table(["Method", "Parameters", "With RNP as 2×"], rows)


def has_failed(run: Mapping[str, Any]) -> bool:
    """By the human rationales: below each text's first words, or under a third of the way to the ceiling."""
    scores = run["evaluation"]
    return scores["f1"] < max(scores["f1_first_k"], (2 * scores["f1_random"] + scores["f1_ceiling"]) / 3)


def is_flagged(run: Mapping[str, Any], without: Sequence[str] = ()) -> bool:
    signs = {name: value for name, value in run["evaluation"]["degeneration"].items() if name not in without}
    return bool(degeneration.symptoms(signs, run["settings"]["sparsity"]))


def _set_the_limits(run: Mapping[str, Any]) -> bool:
    return run["variant"] in _READ_FOR_THE_LIMITS.get(run["task"], [])


def _flag_counts(runs: Runs) -> str:
    def row(read: bool, failed: bool) -> list[str]:
        group = [run for run in runs if (_set_the_limits(run), has_failed(run)) == (read, failed)]
        flagged = (sum(is_flagged(run, without) for run in group) for without in ((), _GENERATOR_SIGNS))
        names = "Used to set the limits" if read else "Unseen", "failed" if failed else "the others"
        return [", ".join(names), str(len(group)), *map(str, flagged)]

    rows = [row(read, failed) for read in (False, True) for failed in (True, False)]
    return table(["", "Runs", "Flagged", "Flagged without `decisiveness` and `judge_first`"], rows)


def _marked(results: Results) -> Runs:
    return [run for run in results.runs if "f1_first_k" in run["evaluation"]]


def _leaks_of_missed_runs(results: Results) -> str:
    marked = [run for run in _marked(Results(results.of_honesty)) if not is_flagged(run)]
    rows = []
    for failed in (True, False):
        found = [_leaks(run["honesty"]) for run in marked if has_failed(run) == failed]
        signs = [[each for each in sign if each is not None] for sign in zip(*found, strict=True)]
        ranges = (f"{_points(min(each))} to {_points(max(each))}" for each in signs)
        rows.append(["Failed" if failed else "The others", str(len(found)), *ranges])
    return table(["Not flagged", "Runs", "Mask probe", "Fall"], [row for row in rows if row[2:]])


def _degeneration(results: Results) -> str:
    def row(run: Mapping[str, Any]) -> list[str]:
        logged = run["evaluation"]["degeneration"]
        signs = [_percent([logged], sign) if sign in logged else "" for sign in _SIGNS]
        name = f"{paper.TASKS[run['task']].title}, {_label(run['variant'])}"
        name += f", seed {seed}" if (seed := run["settings"]["seed"]) else ""
        accuracy = _percent([run], "last_logged", "dev_balanced_accuracy")
        scores = [_percent([run], "evaluation", "f1"), accuracy]
        return [name, *scores, *signs, "yes" if is_flagged(run) else "no"]

    marked = _marked(results)
    shown = [run for run in marked if run["variant"] in DEGENERATE or has_failed(run) or is_flagged(run)]
    header = ["Run", "F1", "Dev accuracy", *_SIGNS.values(), "Flagged"]
    return f"{_flag_counts(marked)}\n\n{table(header, map(row, shown))}"


_OTHER_METHODS = [name for name in METHODS if name not in paper.TABLE_1]

TABLES: dict[str, Callable[[Results], str]] = {
    "headline": lambda results: _scores(results, paper.BEER + paper.HOTEL, ["agr", "fr_same_time"]),
    "1": lambda results: _scores(results, paper.BEER, list(paper.TABLE_1)),
    "2": _sparsities,
    "3": lambda results: _scores(results, paper.HOTEL, [*paper.TABLE_3, "by_sentence"]),
    "5": lambda results: _scores(results, paper.BEER + paper.HOTEL, [*ABLATIONS, "fr_same_time"]),
    "6": _sizes,
    "sentences": lambda results: _scores(
        results, paper.SENTENCES, [*paper.TABLE_3, "by_sentence", *BY_TOKEN]
    ),
    "methods": lambda results: _scores(results, paper.BEER, _OTHER_METHODS),
    "presets": lambda results: _scores(results, paper.BEER, ["agr_preset", "fr_preset"]),
    "ladder": lambda results: _scores(results, paper.BEER, list(LADDER)),
    "causal": _causal,
    "degeneration": _degeneration,
    "honesty": _honesty,
}

SUMMARIES: dict[str, Callable[[Results], str]] = {
    "default": lambda results: _scores(results, paper.BEER + paper.HOTEL + paper.SENTENCES, ["agr"]),
    "1": lambda results: _f1_by_task(results, paper.BEER, [*paper.TABLE_1, *_OTHER_METHODS]),
    "2": _f1_by_sparsity,
    "3": lambda results: _f1_by_task(
        results, paper.HOTEL + paper.SENTENCES, [*paper.TABLE_3, "by_sentence", *BY_TOKEN]
    ),
    "5": lambda results: _f1_by_task(results, paper.BEER + paper.HOTEL, [*ABLATIONS, "fr_same_time"]),
    "presets": lambda results: _f1_by_task(results, paper.BEER, ["agr_preset", "fr_preset"]),
    "ladder": lambda results: _f1_by_task(results, paper.BEER, list(LADDER)),
    "causal": _causal,
    "honesty": _honesty,
    "missed": _leaks_of_missed_runs,
    "degeneration": lambda results: _flag_counts(_marked(results)),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Prints a table of docs/results.md with every column.")
    parser.add_argument("name", choices=TABLES)
    print(TABLES[parser.parse_args().name](Results.read()))
