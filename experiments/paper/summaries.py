"""Which tasks and variants each table of docs/results.md has, in full and as the page shows it."""

from collections.abc import Callable, Sequence
from functools import partial

from agr_jax.methods import METHODS
from experiments.common.results import Results
from experiments.paper import failures, scores
from experiments.paper.cells import PaperRuns
from experiments.paper.published import BEER, HOTEL, SENTENCES, TABLE_1, TABLE_3
from experiments.paper.variants import ABLATIONS, BY_TOKEN, LADDER

Table = Callable[[PaperRuns], str]

_OTHER_METHODS = [name for name in METHODS if name not in TABLE_1]
_ON_HOTEL = [*TABLE_3, "by_sentence"]
_ABLATED = [*ABLATIONS, "fr_same_time"]
_PRESETS = ["agr_preset", "fr_preset"]


def _in_full(tasks: Sequence[str], variants: Sequence[str]) -> Table:
    return partial(scores.in_full, tasks=tasks, variants=variants)


def _f1(tasks: Sequence[str], variants: Sequence[str]) -> Table:
    return partial(scores.f1_by_task, tasks=tasks, variants=variants)


def _of_results(made: Table) -> Callable[[Results], str]:
    return lambda results: made(PaperRuns(results))


# experiments.tables and experiments.reproduce print these.
IN_FULL: dict[str, Table] = {
    "headline": _in_full(BEER + HOTEL, ["agr", "fr_same_time"]),
    "1": _in_full(BEER, [*TABLE_1]),
    "2": scores.sparsities_in_full,
    "3": _in_full(HOTEL, _ON_HOTEL),
    "5": _in_full(BEER + HOTEL, _ABLATED),
    "6": scores.sizes,
    "sentences": _in_full(SENTENCES, [*_ON_HOTEL, *BY_TOKEN]),
    "methods": _in_full(BEER, _OTHER_METHODS),
    "presets": _in_full(BEER, _PRESETS),
    "ladder": _in_full(BEER, [*LADDER]),
    "causal": scores.causal,
    "degeneration": failures.every_sign,
    "honesty": failures.honesty,
}

_SHORT: dict[str, Table] = {
    "default": _in_full(BEER + HOTEL + SENTENCES, ["agr"]),
    "1": _f1(BEER, [*TABLE_1, *_OTHER_METHODS]),
    "2": scores.f1_by_sparsity,
    "3": _f1(HOTEL + SENTENCES, [*_ON_HOTEL, *BY_TOKEN]),
    "5": _f1(BEER + HOTEL, _ABLATED),
    "presets": _f1(BEER, _PRESETS),
    "ladder": _f1(BEER, [*LADDER]),
    "causal": scores.causal,
    "honesty": failures.honesty,
    "missed": failures.leaks_of_missed_runs,
    "degeneration": lambda runs: failures.flag_counts(runs.marked()),
}
FOR_THE_DOCS = {name: _of_results(made) for name, made in _SHORT.items()}
