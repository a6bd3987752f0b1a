"""Explaining any number of texts in order, in flat memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from agr_jax.data.batching import Texts
from agr_jax.data.examples import YES, Record
from agr_jax.inference import several
from agr_jax.inference.explanation import Prediction
from agr_jax.inference.joint_explanation import JointPrediction
from agr_jax.inference.loaded import LoadedRun

_CHUNK_TOKENS, _CHUNK_TEXTS = 200_000, 8192  # a stream holds three chunks at most


def _chunks(records: Iterable[Record]) -> Iterator[list[Record]]:
    chunk, tokens = [], 0
    for record in records:
        chunk.append(record)
        tokens += len(record.tokens)
        if tokens >= _CHUNK_TOKENS or len(chunk) >= _CHUNK_TEXTS:
            yield chunk
            chunk, tokens = [], 0
    if chunk:
        yield chunk


def _overlapped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, on a thread that works on one item while this one makes the next and uses the last."""
    with ThreadPoolExecutor(1) as thread:
        pending = []
        for item in items:
            pending.append(thread.submit(function, item))
            if len(pending) > 1:
                yield pending.pop(0).result()
        yield from (last.result() for last in pending)


def joined(
    run: LoadedRun, records: Sequence[Record], each: dict[str, Sequence[Prediction]]
) -> list[JointPrediction]:
    """From every target's prediction for every record."""
    rows = [dict(zip(each, row, strict=True)) for row in zip(*each.values(), strict=True)]
    if not run.facts.multi_label:
        return [*map(JointPrediction, records, rows)]
    return [
        JointPrediction(
            record,
            {name: row[name] for name in sorted(row) if row[name].label == YES},
            np.array([own.probabilities[1] for own in row.values()]),
        )
        for record, row in zip(records, rows, strict=True)
    ]


def _for_every_target(
    run: LoadedRun, thresholds: dict[str, int | None], records: Sequence[Record], texts: Texts
) -> Any:
    views = {name: run.of_target(name) for name in thresholds}
    return joined(
        run,
        records,
        {
            name: view.predictions(records, view.aimed(texts), thresholds[name])
            for name, view in views.items()
        },
    )


def _for_present_labels(run: LoadedRun, records: Sequence[Record], texts: Texts) -> Any:
    presence = np.exp(several.whole_verdicts(run.selector.predictor, texts)[..., 1])
    rows, targets = np.nonzero(presence > 0.5)
    found: list[dict[str, Prediction]] = [{} for _ in records]
    if len(rows):
        results = run.of_target(run.targets[0]).predictions(
            [records[row] for row in rows.tolist()], texts.for_targets(rows, targets), None
        )
        for row, target, result in zip(rows, targets, results, strict=True):
            found[row][run.targets[target]], presence[row, target] = result, result.probabilities[1]
    return [*map(JointPrediction, records, (dict(sorted(each.items())) for each in found), presence)]


def stream(
    run: LoadedRun,
    records: Callable[[], Iterable[Record]],
    sparsity: float | None = None,
    calibrate: str = "dev",
    overlap: bool = False,
) -> Iterator[Any]:
    """A Prediction for each whole text, or a JointPrediction. To calibrate on them calls `records` again.

    `overlap` keeps the devices busy while Python tokenises and prints. It is for the command alone,
    since a caller's JAX contexts do not reach another thread.
    """

    def encoded(reader: LoadedRun) -> Iterator[tuple[list[Record], Texts]]:
        for chunk in _chunks(records()):
            yield chunk, reader.encode([record.example for record in chunk])

    def threshold(reader: LoadedRun) -> int | None:
        return reader.threshold(sparsity, calibrate, (texts for _, texts in encoded(reader)))

    predict: Callable[..., Any]
    if not run.is_joint:
        predict = partial(run.predictions, threshold=threshold(run))
    elif run.finds_labels_at_once(sparsity, calibrate):
        predict = partial(_for_present_labels, run)
    else:
        predict = partial(
            _for_every_target, run, {name: threshold(run.of_target(name)) for name in run.targets}
        )
    for chunk in (_overlapped if overlap else map)(lambda pair: predict(*pair), encoded(run)):
        yield from chunk
