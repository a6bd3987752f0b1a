"""Runs a method's networks over many texts, in batches of a few fixed shapes, on this host's devices."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from agr_jax.config import Config
from agr_jax.core import program_cache
from agr_jax.core.arrays import Batch, Params, Sizes
from agr_jax.encoders import devices_for, skips_padding
from agr_jax.encoders.precision import reading_precision
from agr_jax.inference.protocol import Documents
from agr_jax.methods.framework.method import Method
from agr_jax.scorers.features import Features
from agr_jax.text.texts import Texts, width_for

Job = Callable[..., Any]  # of a Method, a Model, [B, T] numbers for the tokens, and any for the texts

_TOKENS_ON_A_CPU, _TOKENS_ELSEWHERE = 4096, 65536  # small enough for the cache; an accelerator wants many
_FEWER_ROWS = 8  # on an accelerator, each smaller batch has this many times fewer
# For an encoder that skips padding: few widths, and enough rows for its products.
_FIXED_WIDTHS, _LEAST_ROWS, _MOST_TOKENS = (64, 256, 512), 32, 65536


def _empty_rows(batch: Batch, first: int) -> None:
    """The rows that fill a batch then cost nothing."""
    batch.valid[first:] = 0
    if batch.pair:
        batch.pair.query[first:] = 0
    if batch.inputs:
        batch.inputs.empty_from(first)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    job: Job, method: Method, sizes: Sizes, params: Params, config: Config, batch: Batch, *values: Any
) -> Any:
    with reading_precision(config):
        return job(method, method.bind(params, config, sizes, batch), *values)


def batch_sizes(count: int, width: int, on_cpu: bool, skips: bool) -> Iterator[int]:
    """The rows of each batch, for that many texts of one width. `skips` is whether padding is skipped."""
    full = max(1, (_TOKENS_ON_A_CPU if on_cpu else _TOKENS_ELSEWHERE) // width)
    full = max(full, min(_LEAST_ROWS, _MOST_TOKENS // width)) if skips else full
    for left in range(count, 0, -full):
        size = full
        while not on_cpu and size > 1 and -(-size // _FEWER_ROWS) >= left:
            size = -(-size // _FEWER_ROWS)
        yield size


@dataclass(frozen=True, eq=False)
class Runner:
    """A method with its weights."""

    method: Method
    config: Config
    params: Params
    features: Features
    widths: Sequence[int] = ()  # to pad to, where the texts are known

    @property
    def sizes(self) -> Sizes:
        return self.features.facts.sizes

    @cached_property
    def _replicas(self) -> list[tuple[Params, Config]]:
        devices = devices_for(self.config, jax.local_devices())
        return [jax.device_put((self.params, self.config), device) for device in devices]

    @cached_property
    def _skips_padding(self) -> bool:
        return skips_padding(self.config)

    def texts(self, documents: Documents, targets: np.ndarray | None) -> Texts:
        """`targets` are those that the rows are read for. The networks of a single label take none."""
        texts = self.features.of(documents)
        if targets is None or not self.sizes.targets:
            return texts
        return replace(texts, targets=targets.astype(np.int32))

    def with_vectors(self, batch: Batch) -> Batch:
        """They are looked up on the host, since a device needs few of them."""
        if (table := self.features.vocabulary.vectors) is None:
            return batch
        real = (batch.valid + batch.pair.query if batch.pair else batch.valid) > 0
        vectors = np.zeros((*real.shape, table.shape[1]), np.float32)
        vectors[real] = np.asarray(table)[batch.tokens[real]]
        return batch._replace(vectors=vectors)

    @program_cache.borrowed()
    def map(
        self,
        job: Job,
        documents: Documents,
        values: Sequence[np.ndarray] | None,
        targets: np.ndarray | None = None,
        with_labels: bool = False,
        of_texts: np.ndarray | None = None,
    ) -> list[Any]:
        """Each text's part of what `job` gives for its batch, still padded. `values` default to 0."""
        texts, replicas = self.texts(documents, targets), self._replicas
        results: list[Any] = [None] * len(texts)
        running: deque[tuple[np.ndarray, Any]] = deque()

        def collect() -> None:
            rows, outputs = running.popleft()
            leaves, structure = jax.tree.flatten(jax.device_get(outputs))
            for row, own in zip(rows.tolist(), zip(*leaves, strict=True), strict=False):
                results[row] = jax.tree.unflatten(structure, own)

        for turn, (rows, size, width) in enumerate(self._batches(texts)):
            batch, padded = texts.padded(np.resize(rows, size), width), np.zeros((size, width), np.float32)
            for line, row in zip(padded, rows.tolist() if values else (), strict=False):
                line[: len(values[row])] = values[row]  # type: ignore[index]
            if self._skips_padding:
                _empty_rows(batch, len(rows))
            if not (with_labels or self.config.gold_label):
                batch.label[:] = -1
            arguments = *replicas[turn % len(replicas)], self.with_vectors(batch), padded
            more = () if of_texts is None else (of_texts[np.resize(rows, size)],)
            running.append((rows, _run(job, self.method, self.sizes, *arguments, *more)))
            if len(running) > 4 * len(replicas):
                collect()
        while running:
            collect()
        return results

    def _batches(self, texts: Texts) -> Iterator[tuple[np.ndarray, int, int]]:
        """The rows of each batch, the number that it is filled up to, and its width."""
        fixed = self.widths or (_FIXED_WIDTHS if self._skips_padding else ())
        extents, places = np.unique(texts.extents, return_inverse=True)
        widths = np.array([next((w for w in fixed if w >= n), 0) or width_for(n) for n in extents])[places]
        by_length = np.argsort(texts.lengths, kind="stable")  # texts that end together are read faster
        for width in np.unique(widths).tolist():
            members = by_length[widths[by_length] == width]
            for size in batch_sizes(len(members), width, jax.default_backend() == "cpu", self._skips_padding):
                yield members[:size], size, width
                members = members[size:]
