"""The page for a sweep: a folder of run folders."""

import logging
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from agr_jax.core.errors import AgrError
from agr_jax.data.examples import YES, Example, record_of
from agr_jax.evaluation import joint_scores, scores
from agr_jax.inference.explanation import Prediction
from agr_jax.inference.loaded import LoadedRun
from agr_jax.report import charts, text_views
from agr_jax.report.page import Request, render
from agr_jax.store.folder import RunFolder
from agr_jax.store.sweep_folders import by_cell

log = logging.getLogger("agr_jax")

_TABLES = {
    "Against the reference rationales": {
        "f1": "Token F1",
        "f1_ceiling": "Ceiling",
        "f1_random": "Random",
        "f1_first_k": "First k",
        "precision": "Precision",
        "recall": "Recall",
        "iou_f1": "IoU F1",
        "auprc": "AUPRC",
    },
    "Without reference rationales": {
        "sparsity": "Sparsity",
        "accuracy": "Accuracy",
        "baseline_accuracy": "TF-IDF",
        "full_text_accuracy": "Full text",
        "balanced_accuracy": "Balanced accuracy",
        "sufficiency": "Sufficiency (lower is better)",
        "comprehensiveness": "Comprehensiveness",
    },
}


class Cell(NamedTuple):
    """The runs that differ in their seed alone, lowest seed first."""

    name: str
    folders: list[Path]
    evaluations: list[dict[str, Any]]

    def spread(self, key: str | tuple[str, str]) -> tuple[float, float, list[float]] | None:
        """The mean, the sample standard deviation (0 for one run) and the values, of a key or a target's."""
        found = (
            self.evaluations
            if isinstance(key, str)
            else [each.get("targets", {}).get(key[0], {}) for each in self.evaluations]
        )
        values = [
            value
            for each in found
            if (value := each.get(key if isinstance(key, str) else key[1])) is not None
        ]
        if not values:
            return None
        return statistics.fmean(values), statistics.stdev(values) if values[1:] else 0.0, values


def _explained(run: LoadedRun, request: Request, numbered: Mapping[int, Example]) -> dict[int, Prediction]:
    """By number. One more is read than is shown."""
    if request.inputs:
        return dict(enumerate(request.explained_inputs(run), 1))
    limit, first = run.config.max_length, [number for number in numbered if number <= request.most_texts + 1]
    threshold = run.threshold(
        request.sparsity, request.calibrate, map(run.encode, [[*numbered.values()]], [limit])
    )
    examples = [numbered[number] for number in first]
    results = (
        run.predictions([*map(record_of, examples)], run.encode(examples, limit), threshold) if first else []
    )
    return dict(zip(first, results, strict=True))


def _of_each_target(run: LoadedRun, request: Request) -> Iterator[tuple[int, str, Prediction]]:
    """For multi-label data, only the labels that are predicted or given."""
    examples = [] if request.inputs else request.test_examples(run)
    if not run.is_joint:
        yield from (
            (n, "", result) for n, result in _explained(run, request, dict(enumerate(examples, 1))).items()
        )
        return
    for name, view in ((name, run.of_target(name)) for name in run.targets):
        numbered = {row + 1: examples[row].of_target(name) for row in scores.rows_of_target(view, examples)}
        for number, result in _explained(view, request, numbered).items():
            if not run.facts.multi_label or YES in (result.label, result.record.example.label):
                yield number, name, result


def sweep_page(
    folders: Sequence[Path],
    open_run: Callable[[Path], LoadedRun],
    request: Request,
    rescore: bool = False,
    keep_calibration: bool = True,
) -> str:
    """Takes each run's stored scores unless `rescore`, and reads the texts as those scores were read."""
    scored, left_out, asked = {}, {}, {}
    for folder in folders:
        try:
            stored = RunFolder(folder).read_evaluation()
            was = (stored or {}).get("calibrate", "dev")
            own = asked[folder] = replace(request, calibrate=was) if keep_calibration and stored else request
            if not stored or rescore or own.calibrate != was:
                run = open_run(folder)
                if not run.finished:
                    raise AgrError("It has not finished training.")
                examples = scores.load_examples(run, own.test_file, to_share=True)
                stored = joint_scores.scored(run, examples, own.sparsity, own.calibrate, own.test_file)
            scored[folder] = stored
        except AgrError as error:
            left_out[folder.name] = str(error).replace(str(folder), folder.name)
    if not scored:
        name, cause = next(iter(left_out.items()))
        raise AgrError(f"No run in {folders[0].parent} can be scored. {name}: {cause}")
    for name, cause in left_out.items():
        log.warning("%s is left out. %s", name, cause)
    cells = [Cell(name, runs, [scored[folder] for folder in runs]) for name, runs in by_cell(scored)]
    more = False
    # Runs on other data have other texts, so a row is found by its text and not by its place alone.
    rows: dict[Any, dict[str, text_views.TextView]] = defaultdict(dict)
    for cell in cells:
        for number, target, result in _of_each_target(open_run(cell.folders[0]), asked[cell.folders[0]]):
            view = text_views.view_of(number, result)
            view = view._replace(name=f"{view.name}, {target}") if target else view
            if number > request.most_texts:
                more = True
            else:
                rows[number, target, result.record.text, view.query, view.label][cell.name] = view
    tables: dict[str, dict[Any, str]] = {
        caption: {key: title for key, title in titles.items() if any(cell.spread(key) for cell in cells)}
        for caption, titles in _TABLES.items()
    }
    if any("targets" in each for each in scored.values()):
        names = dict.fromkeys(name for each in scored.values() for name in each.get("targets", ()))
        for key, title in (("label_f1", "Label F1"), ("f1", "Token F1")):
            titles: dict[Any, str] = {key: "Mean"} | {(name, key): name for name in names}
            tables[f"{title} by target"] = {
                k: name for k, name in titles.items() if any(cell.spread(k) for cell in cells)
            }
    columns = {key: title for titles in reversed(tables.values()) for key, title in titles.items()}
    plotted = [key for key in ("f1", "accuracy", "sufficiency") if key in columns][:2]
    return render(
        "sweep.html",
        name=folders[0].parent.name,
        request=request,
        runs=list(scored.values()),
        calibrations=sorted({asked[folder].calibrate for folder in scored}),
        cells=cells,
        tables=tables,
        left_out=left_out,
        charts=[
            charts.spreads(columns[key], {cell.name: found for cell in cells if (found := cell.spread(key))})
            for key in plotted
        ],
        rows=[list(rows[key].items()) for key in sorted(rows, key=lambda key: key[0])],
        more=more,
    )
