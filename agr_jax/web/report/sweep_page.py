"""The page for a sweep: a folder of run folders."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agr_jax.core.errors import AgrError, as_typed
from agr_jax.core.log import log
from agr_jax.evaluation import scores, test_sets
from agr_jax.evaluation.bootstrap import Spread
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.history import baseline_name
from agr_jax.inference.results import Result
from agr_jax.store.folder import RunFolder
from agr_jax.store.sweep_folders import by_cell
from agr_jax.web.report import charts, sampling, text_views
from agr_jax.web.report.page import Request, render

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
        "baseline_accuracy": "Baseline",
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

    def spread(self, key: str | tuple[str, str]) -> Spread | None:
        """Returns the mean and deviation over seeds of a score, or of a (target, score) pair."""
        target, score = ("", key) if isinstance(key, str) else key
        found = (each.get("targets", {}).get(target, {}) if target else each for each in self.evaluations)
        values = [own[score] for own in found if own.get(score) is not None]
        return Spread.of(values) if values else None


def _explained(explainer: Explainer, request: Request) -> tuple[list[Result], int]:
    """Explains the texts to show, and counts all. They are chosen by label, so every run shows the same."""
    if request.inputs:
        return request.explained_inputs(explainer)
    examples = [*sampling.numbered(request.test_examples(explainer))]
    places, total = sampling.by_label(examples, request.most_texts)
    shown = [examples[place] for place in places]
    if not explainer.calibrates_on_input:
        return scores.read(explainer, shown), total
    wanted = {(each.id, each.text) for each in shown}  # The threshold needs all texts, so all are read.
    return [x for x in scores.read(explainer, examples) if (x.document.id, x.document.text) in wanted], total


def _scores(explainer: Explainer, test_file: str) -> dict[str, Any]:
    if explainer.history and not explainer.history.finished:
        raise AgrError("It has not finished training.")
    examples = test_sets.load_examples(explainer, test_file, to_share=True)
    return scores.summary(explainer, scores.read(explainer, examples), test_file)


def _views(explainer: Explainer, results: Sequence[Result]) -> Iterator[tuple[Any, text_views.TextView]]:
    """Yields each view with its row's key. Runs on other data have other texts, so a place would not do."""
    for number, result in enumerate(results, 1):
        for target in text_views.told_of(result):
            view = text_views.view_of(number, result, target)
            if name := explainer.target_names[target] if explainer.only_target is None else "":
                view = view._replace(name=f"{view.name}, {name}")
            yield (number, name, result.document.text, view.query, view.verdicts[target].label), view


def _tables(cells: Sequence[Cell]) -> dict[str, dict[Any, str]]:
    """Each table's caption, with the titles of its columns that have a score."""
    offered: dict[str, dict[Any, str]] = dict(_TABLES)
    if names := [name for cell in cells for each in cell.evaluations for name in each.get("targets", ())]:
        for key, title in (("label_f1", "Label F1"), ("f1", "Token F1")):
            offered[f"{title} by target"] = {key: "Mean", **{(name, key): name for name in names}}
    return {
        caption: {key: title for key, title in titles.items() if any(cell.spread(key) for cell in cells)}
        for caption, titles in offered.items()
    }


def sweep_page(
    folders: Sequence[Path],
    open_run: Callable[[Path], Explainer],
    request: Request,
    rescore: bool = False,
    calibrate: str | None = None,
) -> str:
    """Renders the page from each run's stored scores, unless `rescore` or another `calibrate` is given."""
    scored, left_out, asked = {}, {}, {}
    for folder in folders:
        try:
            stored = RunFolder(folder).read_evaluation()
            was = (stored or {}).get("calibrate", "dev")
            asked[folder] = calibrate or was
            if not stored or rescore or asked[folder] != was:
                stored = _scores(open_run(folder).with_options(calibrate=asked[folder]), request.test_file)
            scored[folder] = stored
        except AgrError as error:
            left_out[folder.name] = str(error).replace(as_typed(folder), folder.name)
    if not scored:
        name, cause = next(iter(left_out.items()))
        raise AgrError(f"No run in {folders[0].parent} can be scored. {name}: {cause}")
    for name, cause in left_out.items():
        log.warning("%s is left out. %s", name, cause)
    cells = [Cell(name, runs, [scored[folder] for folder in runs]) for name, runs in by_cell(scored)]
    total = 0
    rows: dict[Any, dict[str, text_views.TextView]] = defaultdict(dict)
    for cell in cells:
        explainer = open_run(cell.folders[0]).with_options(calibrate=asked[cell.folders[0]])
        results, count = _explained(explainer, request)
        total = max(total, count)
        for text, view in _views(explainer, results):
            rows[text][cell.name] = view
    tables = _tables(cells)
    columns = {key: title for titles in reversed(tables.values()) for key, title in titles.items()}
    plotted = [key for key in ("f1", "accuracy", "sufficiency") if key in columns][:2]
    return render(
        "sweep.html",
        name=folders[0].parent.name,
        request=request,
        runs=list(scored.values()),
        calibrations=sorted({asked[folder] for folder in scored}),
        baselines={each["method"]: baseline_name(each["method"]) for each in scored.values()},
        cells=cells,
        tables=tables,
        left_out=left_out,
        charts=[
            charts.spreads(columns[key], {cell.name: found for cell in cells if (found := cell.spread(key))})
            for key in plotted
        ],
        rows=[list(rows[key].items()) for key in sorted(rows, key=lambda key: key[0])],
        left_from=total if total > request.most_texts else 0,
    )
