"""Runs a method's networks over many texts, in batches of a few fixed shapes, on this host's devices."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import jax
import numpy as np

from agr_jax.config import Config
from agr_jax.core import program_cache
from agr_jax.core.arrays import Batch, Params, Sizes
from agr_jax.core.documents import Document
from agr_jax.core.facts import DataFacts, labels_of
from agr_jax.core.packing import GAP, BatchShape, batched, token_slots
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.core.text.texts import EncodedTexts, width_for
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.inference.protocol import Documents
from agr_jax.methods.framework.method import Method
from agr_jax.models.players.sections import Sections
from agr_jax.nn import devices_for
from agr_jax.nn.base import Start
from agr_jax.nn.precision import reading_precision

Job = Callable[..., Any]  # It takes a Method, a Model, [B, T] values, and optionally a value for each text.

# An encoder reads lanes: rows of tokens that several short texts share. So these few widths are enough.
_WIDTHS = (64, 256, 512)  # A longer text gets a lane of its own.
_TEXTS_A_LANE = 3  # at most. A batch has this many rows for each lane, and even an empty row costs a little.
_LANES_ON_A_CPU = 32  # This is enough for fast products, and few enough to stay in the cache.
_MOST_TOKENS = 65536  # the most lanes × width in one batch
_OF_ANY_BATCH = 0.5  # Beyond its lanes, a batch costs about this share of a full one's, as a scan is slow.
_FEWER_LANES = 8  # A call with few texts gets a batch that is this many times smaller.


@dataclass(frozen=True, eq=False)
class Features:
    """Turns documents into the arrays that a run's networks read."""

    facts: DataFacts
    vocabulary: Vocabulary
    start: Start | None = None  # a pretrained encoder's tokenizer and first weights
    settings: EncoderSettings = field(default_factory=EncoderSettings)
    sections: Sections | None = None

    def __call__(self, documents: Sequence[Document]) -> EncodedTexts:
        texts = EncodedTexts.encode(documents, self.vocabulary, labels_of(documents, self.facts.targets))
        if self.facts.sizes.paired:
            texts = texts.with_queries(documents, self.vocabulary)
        if self.start:
            texts = replace(texts, inputs=self.start.inputs(documents, texts, self.settings))
        return self.sections.with_log_odds(texts) if self.sections else texts


def _empty_rows(batch: Batch, first: int) -> None:
    """Empties the rows that only pad the batch, from `first` on, so that the encoder skips them."""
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


def batch_shapes(extents: np.ndarray) -> list[BatchShape]:
    """The shapes of batch that texts of these sizes may need. They are few, since each is compiled."""
    shapes, on_cpu = [], jax.default_backend() == "cpu"
    for width in sorted({*_WIDTHS, *map(width_for, np.unique(extents[extents > _WIDTHS[-1]]).tolist())}):
        full = max(1, min(_MOST_TOKENS // width, _LANES_ON_A_CPU if on_cpu else _MOST_TOKENS))
        for lanes in sorted({max(1, full // _FEWER_LANES**power) for power in range(2 if on_cpu else 3)}):
            cost = (lanes + _OF_ANY_BATCH * full) * width
            most = _TEXTS_A_LANE if width in _WIDTHS else 1
            # A further shape must save a whole batch, so that a few odd texts compile nothing.
            shapes.append(BatchShape(lanes, width, most, cost, first_cost=_WIDTHS[1] * _LANES_ON_A_CPU))
    return shapes


@dataclass(frozen=True, eq=False)
class Runner:
    """A method with its weights."""

    method: Method
    config: Config
    params: Params
    features: Features

    @property
    def sizes(self) -> Sizes:
        return self.features.facts.sizes

    @cached_property
    def _replicas(self) -> list[tuple[Params, Config]]:
        program_cache.make_room()
        devices = devices_for(self.config, jax.local_devices())
        return [jax.device_put((self.params, self.config), device) for device in devices]

    def texts(self, documents: Documents, targets: np.ndarray | None) -> EncodedTexts:
        """Encodes the documents. `targets` gives each row's target, and is ignored for a single label."""
        texts = documents.prepared(self.features).take(documents.rows)
        if targets is None or not self.sizes.targets:
            return texts
        return replace(texts, targets=targets.astype(np.int32))

    def with_vectors(self, batch: Batch) -> Batch:
        """Adds the batch's word vectors. They are looked up on the host, since a batch needs few of them."""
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
        """Runs `job` on batches, and returns each text's output, still padded. `values` default to 0."""
        texts, replicas = self.texts(documents, targets), self._replicas
        results: list[Any] = [None] * len(texts)
        running: deque[tuple[np.ndarray, Any]] = deque()

        def collect() -> None:
            rows, outputs = running.popleft()
            leaves, structure = jax.tree.flatten(jax.device_get(outputs))
            for row, own in zip(rows.tolist(), zip(*leaves, strict=True), strict=False):
                results[row] = jax.tree.unflatten(structure, own)

        for turn, (rows, batch) in enumerate(_batches(texts)):
            padded = np.zeros_like(batch.valid)
            for line, row in zip(padded, rows.tolist() if values else (), strict=False):
                line[: len(values[row])] = values[row]  # type: ignore[index]
            if not (with_labels or self.config.gold_label):
                batch.label[:] = -1
            arguments = *replicas[turn % len(replicas)], self.with_vectors(batch), padded
            more = () if of_texts is None else (of_texts[np.resize(rows, len(padded))],)
            running.append((rows, _run(job, self.method, self.sizes, *arguments, *more)))
            if len(running) > 4 * len(replicas):
                collect()
        while running:
            collect()
        return results


def _batches(texts: EncodedTexts) -> Iterator[tuple[np.ndarray, Batch]]:
    """Yields the indices of some texts, and a batch whose first rows are those texts."""
    extents = texts.extents
    for shape, lanes in batched(extents, batch_shapes(extents), GAP):
        rows = np.concatenate(lanes)
        batch = texts.padded(np.resize(rows, shape.lanes * shape.most), shape.width)
        _empty_rows(batch, len(rows))
        in_order = [range(*ends) for ends in pairwise([0, *accumulate(map(len, lanes))])]
        yield rows, batch._replace(lanes=token_slots(in_order, extents[rows], shape.lanes, shape.width))
