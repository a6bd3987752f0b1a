"""Runs a trained model over many texts, in batches of a few fixed shapes, on all of this host's devices."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.config import Config
from agr_jax.core import decoding
from agr_jax.core.records import Aims, Array, Batch, Params, Sizes
from agr_jax.data.batching import Texts
from agr_jax.encoders import devices_for, skips_padding
from agr_jax.methods import agent
from agr_jax.methods.framework.method import Method
from agr_jax.methods.framework.model import Model

_TOKENS_A_BATCH = {"cpu": 4096}  # small enough for the cache; an accelerator wants them large
_TOKENS_ELSEWHERE = 65536
# For an encoder that skips padding: few widths, and enough rows for its products.
_FIXED_WIDTHS, _LEAST_ROWS, _MOST_TOKENS = (64, 256, 512), 32, 65536


class Ranking(NamedTuple):
    """For one text, or [B, T] for a batch."""

    levels: Any  # [T] scores on the decoder's grid
    best: Any  # [T] bool, what the text keeps at any threshold

    def priorities(self) -> np.ndarray:
        """The levels, with what is always kept on top."""
        return np.where(self.best, decoding.LEVELS, self.levels)


def width_for(length: int) -> int:
    """16, 32, 64, 96, 128, 192, 256, 384, ...: it depends on the text alone, and so does its result."""
    power = max(16, 1 << (int(length) - 1).bit_length())
    return power * 3 // 4 if power >= 128 and length <= power * 3 // 4 else power


def _rank(method: Method, model: Model, boosts: Array | float) -> tuple[Ranking, Array]:
    """Also the logits, so that one compiled program serves for both."""
    logits, batch = method.score(model) + boosts, model.batch
    levels = decoding.to_levels(method.decode(model, logits))
    return Ranking(levels, decoding.best_token(levels, logits, batch.valid, batch.words)), logits


def _select(method: Method, model: Model, threshold: Array) -> tuple[Array, Array, Array]:
    (levels, best), _ = _rank(method, model, 0.0)
    mask = (best | (levels >= threshold)) & (model.batch.valid > 0)
    return levels, mask, method.predict(model, mask.astype(jnp.float32))


def _predict(method: Method, model: Model, mask: Array) -> Array:
    return method.predict(model, mask)


def _predict_with_agent(method: Method, model: Model, mask: Array) -> Array:
    return jnp.stack([method.predict(model, mask), agent.predict(model, mask)], axis=1)


def _predict_all_targets(method: Method, model: Model, mask: Array) -> dict[str, Array]:
    """What does not depend on the target, the encoder above all, runs once."""

    def of(target: Array) -> dict[str, Array]:
        own = replace(model, batch=model.batch._replace(aims=Aims(jnp.full(len(mask), target))))
        has_agent = method is not agent.JUDGE and model.params.keys() >= set(agent.GROUPS)
        return {"network": method.predict(own, mask)} | (
            {"agent": agent.predict(own, mask)} if has_agent else {}
        )

    return jax.vmap(of, out_axes=1)(jnp.arange(len(model.sizes.targets)))


def _padded(
    texts: Texts, values: Sequence[np.ndarray] | None, default: float
) -> Callable[[np.ndarray, int], np.ndarray]:
    """For `Runner.map`: each text's value for each token, or without `values` the default for all."""

    def of_batch(rows: np.ndarray, width: int) -> np.ndarray:
        padded = np.zeros((len(rows), width), np.float32)
        for line, row in zip(padded, rows, strict=True):
            line[: texts.lengths[row]] = values[row] if values else default
        return padded

    return of_batch


def _empty_rows(batch: Batch, first: int) -> None:
    """The rows that fill a batch then cost nothing."""
    for shown in (batch.valid, batch.query):
        if shown is not None:
            shown[first:] = 0
    if batch.pieces:
        batch.pieces.owners[first:] = batch.pieces.frames[first:] = -1


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    job: Any, method: Method, sizes: Sizes, params: Params, config: Config, batch: Batch, extra: Any
) -> Any:
    with config.chosen_precision():
        return job(method, method.bind(params, config, sizes, batch), extra)


@dataclass(frozen=True)
class Runner:
    """A method with its weights."""

    method: Method
    config: Config
    sizes: Sizes
    params: Params
    vectors: np.ndarray | None  # looked up on the host, so a large file stays memory-mapped
    widths: Sequence[int] = ()  # to pad to, where the texts are known; else those of `width_for`

    @cached_property
    def _replicas(self) -> list[tuple[Params, Config]]:
        return [
            jax.device_put((self.params, self.config), device)
            for device in devices_for(self.config, jax.local_devices())
        ]

    @cached_property
    def _skips_padding(self) -> bool:
        return skips_padding(self.config)

    @cached_property
    def fixed_widths(self) -> Sequence[int]:
        """Texts that are longer than all of these get those of `width_for`."""
        return self.widths or (_FIXED_WIDTHS if self._skips_padding else ())

    def rankings(self, texts: Texts, boosts: Sequence[np.ndarray] | None = None) -> list[Ranking]:
        """`boosts` are added to the generator's logits."""
        results = self.map(_rank, texts, _padded(texts, boosts, 0))
        return [
            Ranking(levels[:n], best[:n])
            for ((levels, best), _), n in zip(results, texts.lengths, strict=True)
        ]

    def generator_logits(self, texts: Texts) -> list[np.ndarray]:
        results = self.map(_rank, texts, _padded(texts, None, 0))
        return [logits[:n] for (_, logits), n in zip(results, texts.lengths, strict=True)]

    def select(self, texts: Texts, threshold: int) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
        """Each text's levels and mask, and the [N, C] logits from those masks."""
        results = self.map(_select, texts, lambda rows, width: np.int32(threshold))
        levels, masks = (
            [each[k][:n] for each, n in zip(results, texts.lengths, strict=True)] for k in (0, 1)
        )
        return levels, masks, self._logits(texts, [each[2] for each in results])

    def predict(self, texts: Texts, masks: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """[N, C] logits from the masked texts, or the whole ones."""
        results = self.map(_predict, texts, _padded(texts, masks, 1))
        return self._logits(texts, results)

    def predict_with_agent(self, texts: Texts, masks: Sequence[np.ndarray] | None) -> dict[str, np.ndarray]:
        """`predict` as `network`, and the same from the `agent` where there is one."""
        if not self.params.keys() >= set(agent.GROUPS):
            return {"network": self.predict(texts, masks)}
        results = self.map(_predict_with_agent, texts, _padded(texts, masks, 1))
        both = self._logits(texts, results, 2)
        return {"network": both[:, 0], "agent": both[:, 1]}

    def predict_all_targets(self, texts: Texts) -> dict[str, np.ndarray]:
        """`predict_with_agent` of the whole texts, as [N, A, C]."""
        results = self.map(_predict_all_targets, texts, _padded(texts, None, 1))
        return {name: np.stack([each[name] for each in results]) for name in results[0]}

    def _logits(self, texts: Texts, rows: Sequence[np.ndarray], *parts: int) -> np.ndarray:
        """Texts that are read together have targets with the same number of classes."""
        own = self.sizes.targets[texts.targets[0]] if texts.targets is not None and len(texts) else None
        return np.reshape(rows, (len(texts), *parts, self.sizes.classes))[..., :own]

    def with_vectors(self, batch: Batch) -> Batch:
        if self.vectors is None:
            return batch
        real = (batch.valid if batch.query is None else batch.valid + batch.query) > 0
        vectors = np.zeros((*real.shape, self.vectors.shape[1]), np.float32)
        vectors[real] = np.asarray(self.vectors)[batch.tokens[real]]
        return batch._replace(vectors=vectors)

    def map(self, job: Any, texts: Texts, extra: Callable[[np.ndarray, int], Any]) -> list[Any]:
        """`job(method, model, extra(rows, width))` on each batch; its result for each text, still padded."""
        results: list[Any] = [None] * len(texts)
        replicas = self._replicas
        running: deque[tuple[np.ndarray, Any]] = deque()

        def collect() -> None:
            rows, outputs = running.popleft()
            leaves, structure = jax.tree.flatten(jax.device_get(outputs))
            for index, row in enumerate(rows):
                results[row] = jax.tree.unflatten(structure, [leaf[index] for leaf in leaves])

        for turn, (rows, filled, width) in enumerate(self._batches(texts)):
            batch = texts.padded(filled, width)
            if self._skips_padding:
                _empty_rows(batch, len(rows))
            batch = self.with_vectors(batch)
            if not self.config.gold_label:
                batch = batch._replace(label=np.full_like(batch.label, -1))
            params, config = replicas[turn % len(replicas)]
            running.append(
                (rows, _run(job, self.method, self.sizes, params, config, batch, extra(filled, width)))
            )
            if len(running) > 4 * len(replicas):
                collect()
        while running:
            collect()
        return results

    def _batches(self, texts: Texts) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        """The rows of each batch, the same repeated to fill it, and its width."""
        widths = np.array(
            [
                next((w for w in self.fixed_widths if w >= length), 0) or width_for(length)
                for length in texts.extents
            ]
        )
        by_length = np.argsort(texts.lengths, kind="stable")  # texts that end together are read faster
        for width in np.unique(widths).tolist():
            size = max(1, _TOKENS_A_BATCH.get(jax.default_backend(), _TOKENS_ELSEWHERE) // width)
            if self._skips_padding:
                size = max(size, min(_LEAST_ROWS, _MOST_TOKENS // width))
            members = by_length[widths[by_length] == width]
            for start in range(0, len(members), size):
                rows = members[start : start + size]
                yield rows, np.resize(rows, size), width
