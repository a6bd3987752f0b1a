"""Finds the runs that a table of docs/results.md shows, and writes its cells."""

from typing import Any, NamedTuple

from agr_jax.evaluation import bootstrap
from agr_jax.methods import METHODS
from experiments.common import tallies
from experiments.common.markdown import mean_percent
from experiments.common.results import Results, Runs
from experiments.paper import plans, published
from experiments.paper.variants import BY_TOKEN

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


class PaperRuns(NamedTuple):
    results: Results
    beer: str = plans.BEER

    @property
    def of_honesty(self) -> "PaperRuns":
        """One more run of each method, in a folder of their own."""
        return self._replace(results=Results(self.results.folder / "honesty"))

    def of(self, task: str, variant: str) -> Runs:
        return self.results.runs(f"{plans.dataset_of(task, self.beer)}/{task}/{variant}")

    def marked(self) -> Runs:
        """Every run that was scored against people's rationales."""
        tasks = [name for name, task in published.TASKS.items() if task.measure == "f1"]
        tasks.sort(key=lambda task: (plans.dataset_of(task, self.beer), task))
        return [run for task in tasks for run in self.of(task, "*") if "f1_first_k" in run["evaluation"]]


def label(variant: str) -> str:
    plain = variant if variant in METHODS else variant.replace("plus_", "+ ").replace("_", " ")
    return _LABELS.get(variant, plain)


def figure(runs: Runs, *keys: str) -> str:
    """The mean over seeds of what the keys lead to, and for a score its standard deviation too."""
    values: Any = runs
    for key in keys:
        values = [value[key] for value in values]
    return mean_percent(values, spread=keys[-1] in ("f1", "accuracy", "other_rows"))


def _tested(first: Runs, second: Runs) -> Any:
    """`second` less `first`, by the test of `agr compare`. None where there is nothing to compare."""
    if first == second or not (first and all("tally" in run for run in (*first, *second))):
        return None
    return bootstrap.paired_test(
        *([tallies.unpacked(run["tally"]) for run in runs] for runs in (first, second))
    )


def difference(first: Runs, second: Runs) -> str:
    if (test := _tested(first, second)) is None:
        return ""
    chance = "p < 0.001" if test.p < 0.001 else f"p = {test.p:.{3 if test.p < 0.1 else 2}f}"
    return f"{100 * test.difference:+.1f} ({chance})".replace("-", "−")


def f1_cell(runs: Runs, agr: Runs, printed: float | None) -> str:
    """With a star if it differs from AGR's at p < 0.05, and the paper's figure in brackets."""
    if not runs:
        return ""
    test = _tested(agr, runs)
    star = r"\*" if test is not None and test.p < 0.05 else ""
    return figure(runs, "evaluation", "f1") + star + (f" ({printed})" if printed else "")
