"""A run's scores on a test set.

An evaluation is `load_examples`, `read` and `score` in turn. To score some rows, filter between the steps:
`score([r for r in results if int(r.record.example.id) > 200], run.task)`.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.masks import spans_of
from agr_jax.data.corpus import file_of_test_set, load_test
from agr_jax.data.examples import Example, record_of
from agr_jax.data.formats.files import follows_links
from agr_jax.data.formats.streams import sha256
from agr_jax.data.text.overlap import best_sentence
from agr_jax.evaluation import baselines, degeneration, metrics, readers, shortfalls
from agr_jax.inference.explanation import Prediction
from agr_jax.inference.loaded import LoadedRun
from agr_jax.tasks import Task

log = logging.getLogger("agr_jax")


def load_examples(run: LoadedRun, test_file: str = "", to_share: bool = False) -> list[Example]:
    """The run's recorded test set, or else that of `test_file`. `to_share` is for texts that go in a page."""
    if run.from_lists and not test_file:
        raise AgrError(
            f"{run.folder.path} was trained on Python lists, so it has no test set. Give --test_file."
        )
    # Under a --data_dir that the user gave, a named corpus's file is the user's choice and not the folder's.
    moved = run.spec.data_dir != run.config.data_dir and not (run.spec.test_file or run.spec.train_file)
    if not (test_file or moved) and (recorded := file_of_test_set(run.spec)):
        _check_recorded_file(run, recorded, to_share)
    examples = load_test(run.spec, run.classes, test_file)
    if not examples:
        raise AgrError(f"{run.facts.name} has no test examples. Give --test_file.")
    return of_target(run, examples)


def rows_of_target(run: LoadedRun, examples: Sequence[Example]) -> Sequence[int]:
    """For a run that is read for one of several targets: the rows that say something of it, if any do."""
    own = (example.of_target(run.targets[run.target or 0]) for example in examples)
    return [row for row, each in enumerate(own) if each.is_labelled or each.is_marked] or range(len(examples))


def of_target(run: LoadedRun, examples: Sequence[Example]) -> list[Example]:
    if run.target is None:
        return [*examples]
    return [examples[row].of_target(run.targets[run.target]) for row in rows_of_target(run, examples)]


def _check_recorded_file(run: LoadedRun, path: Path, to_share: bool) -> None:
    """Somebody else's config.json may name any file on this machine."""
    if not path.is_file():
        raise AgrError(f"The run's test rows were in {path}, which is gone. Give --test_file.")
    if sha256(path) in run.facts.sources.values():
        if to_share and follows_links(path, run.spec):
            raise AgrError(f"The documents of {path} are links. Give --test_file to read them anyway.")
        return
    if to_share or path not in (Path(name).absolute() for name in run.facts.sources):
        raise AgrError(
            f"{path} is not the file that the run recorded: its hash differs, so it is not read. "
            "Give --test_file to read it anyway, or to name another."
        )
    leak = (
        ", so its dev rows may be ones that were trained on"
        if path == Path(run.spec.train_file).absolute()
        else ""
    )
    log.warning("%s has changed since training%s.", path, leak)


def read(
    run: LoadedRun, examples: Sequence[Example], sparsity: float | None = None, calibrate: str = "dev"
) -> list[Prediction]:
    """A result for each example. Texts are cut at the run's `max_length`."""
    texts = run.encode(examples, run.config.max_length)
    threshold = run.threshold(sparsity, calibrate, [texts])
    results = run.predictions([*map(record_of, examples)], texts, threshold)
    judged = readers.verdicts(run, examples, texts, [result.mask for result in results])
    nearest: list[Any] = [None] * len(texts)
    if texts.overlap is not None:
        nearest = [*map(best_sentence, texts.each(texts.overlap), texts.each(texts.breaks))]
    return [
        result._replace(judged={key: each[row] for key, each in judged.items()}, nearest=nearest[row])
        for row, result in enumerate(results)
    ]


def _judged(results: Sequence[Prediction], reader: str, view: str) -> np.ndarray:
    return np.array([result.judged[reader, view] for result in results])


def _reader_scores(
    labelled: Sequence[Prediction], labels: np.ndarray, task: Task, several: bool
) -> dict[str, Any]:
    found = {
        reader: {
            view: task.scores(_judged(labelled, reader, view), labels)["accuracy"]
            for view in ("text", "rationale", "random")
        }
        for reader in ("judge", "baseline")
        if (reader, "text") in labelled[0].judged
    }
    scores = {"baseline_accuracy": found.get("baseline", {}).get("text"), "readers": found}
    if several:
        scores["baseline_label_f1"] = task.scores(_judged(labelled, "baseline", "text"), labels)["label_f1"]
    if ("baseline", "query") in labelled[0].judged:
        scores["query_only_accuracy"] = task.scores(_judged(labelled, "baseline", "query"), labels)[
            "accuracy"
        ]
    return scores


def _label_scores(results: Sequence[Prediction], task: Task, several: bool) -> dict[str, Any]:
    labelled, classes = (
        [each for each in results if each.record.example.label is not None],
        results[0].classes,
    )
    if not labelled:
        return dict.fromkeys(["accuracy", "baseline_accuracy", "calibration_error"])
    labels = task.encode([result.record.example.label for result in labelled], classes)
    scores: dict[str, Any] = {"labelled": len(labelled)}
    each: dict[str, Any] = {
        name: {"examples": n} for name, n in zip(classes, task.counts(labels), strict=True)
    }
    ours = np.array([result.probabilities for result in labelled])
    for prefix, probabilities in (("", ours), ("full_text_", _judged(labelled, "judge", "text"))):
        scores |= {prefix + name: value for name, value in task.scores(probabilities, labels).items()}
        for name, f1 in zip(classes, task.class_f1(probabilities, labels), strict=True):
            each[name][prefix + "f1"] = f1
    for name in classes:
        if marked := [
            (r.mask, g) for r in labelled if r.record.example.label == name and (g := r.gold) is not None
        ]:
            masks, gold = zip(*marked, strict=True)
            each[name]["rationale_f1"] = metrics.token_scores(masks, gold)["f1"]
    scores["calibration_error"] = task.calibration_error(ours, labels)
    return scores | _reader_scores(labelled, labels, task, several) | {"classes": each}


def _rationale_scores(results: Sequence[Prediction]) -> dict[str, Any]:
    marked = [(r.mask, r.scores, gold) for r in results if (gold := r.gold) is not None]
    if not marked:
        return {}
    masks, scores, gold = zip(*marked, strict=True)
    nearest = [r.nearest for r in results if r.nearest is not None and r.gold is not None]
    low, high = metrics.f1_interval(masks, gold)
    return {
        "marked": len(marked),
        "human_sparsity": _share(gold),
        **metrics.token_scores(masks, gold),
        "f1_low": low,
        "f1_high": high,
        **baselines.every(gold, _share(masks)),
        **({"f1_overlap": metrics.token_scores(nearest, gold)["f1"]} if nearest else {}),
        **metrics.iou_scores(masks, gold),
        **metrics.ranking_scores(scores, gold),
    }


def _share(masks: metrics.Masks) -> float:
    tokens = np.concatenate(masks)
    return float(tokens.sum() / max(len(tokens), 1))


def score(results: Sequence[Prediction], task: Task, several: bool = False) -> dict[str, Any]:
    """Label scores are over the labelled rows, and rationale scores over those that somebody marked."""
    if not results:
        raise AgrError("There are no examples to score. Give at least one.")
    return {
        "examples": len(results),
        "cut": sum(len(result.mask) < len(result.record.tokens) for result in results),
        **of_rationales(results),
        **_label_scores(results, task, several),
    }


def of_rationales(results: Sequence[Prediction]) -> dict[str, Any]:
    return {
        "sparsity": _share([result.mask for result in results]),
        "spans_per_text": float(np.mean([len(spans_of(result.mask)) for result in results])),
        **_rationale_scores(results),
        **metrics.faithfulness(*(_judged(results, "judge", view) for view in ("text", "rationale", "rest"))),
    }


def health(run: LoadedRun) -> dict[str, Any]:
    """The degeneration check that training logged on the dev texts, at or before this checkpoint."""
    lines = [x for x in run.folder.read_metrics() if "judge_rationale" in x and x["step"] <= run.step]
    if not lines:
        return {}
    line = lines[-1]
    if "targets" in line and run.target is None:
        found = [
            f"{name}: {each}"
            for name in run.targets
            for each in health(run.of_target(name))["degeneration"]["symptoms"]
        ]
    else:
        line = line["targets"][run.targets[run.target or 0]] if "targets" in line else line
        found = degeneration.symptoms(line, run.config.sparsity, run.config.decode)
    signs = {name: line[name] for name in degeneration.SIGNS if name in line}
    return {"degenerate": bool(found), "degeneration": signs | {"symptoms": found}}


def about(run: LoadedRun, decode: str, test_file: str) -> dict[str, Any]:
    return {
        "method": run.config.method,
        "dataset": run.facts.name,
        "synthetic": run.facts.synthetic,
        **({"test_file": Path(test_file).name} if test_file else {}),
        **({"gold_label": True} if run.config.gold_label else {}),
        **({"supervised": True} if run.config.supervise else {}),
        **({} if run.target is None else {"target": run.targets[run.target]}),
        "step": run.step,
        "decode": decode,
        "unit": run.selector.unit,
    }


def summary(run: LoadedRun, results: Sequence[Prediction], test_file: str = "") -> dict[str, Any]:
    """`score`, after what it is a score of, and with what a user must be told of it."""
    found = score(results, run.task, bool(run.targets)) | health(run)
    measure = "label_f1" if run.facts.multi_label else "accuracy"
    warnings = shortfalls.of_accuracy(found, run.config, results[0].decode, found["cut"] > 0, measure)
    return (
        about(run, results[0].decode, test_file)
        | found
        | {"warnings": warnings + shortfalls.of_judge(found.get("degeneration", {}), run.config)}
    )
