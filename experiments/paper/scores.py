"""The tables of token F1 and of sizes, beside the paper's figures."""

from collections.abc import Iterable, Sequence

from agr_jax.methods import METHODS
from experiments.common.markdown import table
from experiments.common.results import Runs
from experiments.paper import published
from experiments.paper.cells import PaperRuns, difference, f1_cell, figure, label
from experiments.paper.counts import parameter_counts
from experiments.paper.variants import CAUSAL, at_sparsity

_LEAD = "Against AGR"


def _minutes(runs: Runs) -> str:
    longest = max(runs, key=lambda run: run["seconds"] or 0)
    return f"{longest['seconds'] / 60:.1f}" if longest["seconds"] else ""


def f1_by_task(results: PaperRuns, tasks: Sequence[str], variants: Sequence[str]) -> str:
    def cell(task: str, variant: str) -> str:
        return f1_cell(results.of(task, variant), results.of(task, "agr"), published.f1(variant, task))

    tasks = [task for task in tasks if any(results.of(task, variant) for variant in variants)]
    rows = [[label(variant), *(cell(task, variant) for task in tasks)] for variant in variants]
    return table(
        ["", *(published.TASKS[task].title for task in tasks)], [row for row in rows if any(row[1:])]
    )


def f1_by_sparsity(results: PaperRuns) -> str:
    def cell(method: str, share: int) -> str:
        runs, agr = (results.of("appearance", at_sparsity(name, share)) for name in (method, "agr"))
        return f1_cell(runs, agr, published.TABLE_2[method][published.SPARSITIES.index(share)])

    shares = [share for share in published.SPARSITIES if share != 20]
    rows = [[method, *(cell(method, share) for share in shares)] for method in published.TABLE_2]
    return table(["", *(f"S = {share}" for share in shares)], rows)


def in_full(results: PaperRuns, tasks: Iterable[str], variants: Sequence[str]) -> str:
    rows = [
        [
            published.TASKS[task].title,
            label(variant),
            str(len(runs)),
            *(figure(runs, "evaluation", key) for key in ("sparsity", "precision", "recall", "f1")),
            str(published.f1(variant, task) or ""),
            difference(results.of(task, "agr"), runs),
            figure(runs, "other_rows"),
            "{} ({})".format(*(figure(runs, "calibrated_on_dev", key) for key in ("f1", "sparsity"))),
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


def sparsities_in_full(results: PaperRuns) -> str:
    rows = [
        [
            method,
            *(figure(runs, "evaluation", key) for key in ("sparsity", "precision", "recall", "f1")),
            str(printed[place]),
            difference(results.of("appearance", at_sparsity("agr", share)), runs),
        ]
        for place, share in enumerate(published.SPARSITIES)
        for method, printed in published.TABLE_2.items()
        if at_sparsity(method, share) != method
        and (runs := results.of("appearance", at_sparsity(method, share)))
    ]
    return table(["Method", "S", "P", "R", "F1", "Paper's F1", _LEAD], rows)


def causal(results: PaperRuns) -> str:
    pairs = [(task, "agr", "without_causal") for task in ("banking77", "three_aspects")]
    pairs += [("palate", name, f"{name}_without_causal") for name in CAUSAL]
    rows = []
    for name, variant, ablated in pairs:
        task, both = published.TASKS[name], (results.of(name, ablated), results.of(name, variant))
        if all(both):
            title = task.title if variant == "agr" else f"{task.title}, {label(variant)}"
            scores = (figure(runs, "evaluation", task.measure) for runs in both)
            score = "Token F1" if task.measure == "f1" else "Accuracy"
            rows.append([title, score, str(min(map(len, both))), *scores, difference(*both)])
    return table(["", "Score", "Seeds", "Without A", "With A", "Difference"], rows)


def sizes(results: PaperRuns) -> str:
    totals = {name: sum(parameter_counts(method).values()) for name, method in METHODS.items()}
    rows = [[name, f"{total:,}", f"{2 * total / totals['rnp']:.1f}×"] for name, total in totals.items()]
    return table(["Method", "Parameters", "With RNP as 2×"], rows)
