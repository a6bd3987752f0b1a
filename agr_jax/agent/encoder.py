"""The agent's encoder: a vector for each text, and what each piece adds to it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.agent.passages import Passage, padded, passages_of
from agr_jax.agent.pieces import Encoded, Tokenizer
from agr_jax.core import program_cache
from agr_jax.core.arrays import Array
from agr_jax.encoders.precision import asked_precision, product_dtype, reading_precision
from agr_jax.encoders.transformer import native, passages
from agr_jax.encoders.transformer.architecture import Architecture
from agr_jax.encoders.transformer.encoder import kernel_path
from agr_jax.encoders.transformer.network import Network
from agr_jax.encoders.transformer.pieces import Pieces
from agr_jax.settings.groups import EncoderSettings
from agr_jax.text.texts import width_for

_ROWS_ON_A_CPU, _PIECES_ON_A_CPU = 128, 768  # padding is free there, and so few pieces stay in the cache
_PIECES_ELSEWHERE = 2048, 32768


class Program(NamedTuple):
    """How the network runs on this machine."""

    shape: Architecture
    window: int
    dtype: str
    step_dtype: str  # where some layers are being tuned
    path: str  # the native kernel's instruction set, or ""
    is_exact: bool
    precision: str | None  # of JAX's products, if the user has chosen one

    @classmethod
    def of(cls, settings: EncoderSettings) -> "Program":
        shape = Architecture(**settings.architecture)
        path = "" if shape.pooling == "max" else kernel_path(settings)
        with reading_precision(settings):
            dtype = product_dtype(settings)
        step_dtype, is_exact = product_dtype(settings), settings.precision == "highest"
        return cls(shape, settings.window, dtype, step_dtype, path, is_exact, asked_precision(settings))

    def sums(self, weights: dict[str, Any], pieces: Pieces, mask: Array | None = None) -> Array:
        """[R, F]: each passage's pooled states, undivided. `weights` have `frozen` or `tuned` layers."""
        stacks = tuple(
            (name, len(weights[name]["up"]["bias"])) for name in ("frozen", "tuned") if name in weights
        )
        is_step = "tuned" in weights
        network = Network(self.shape, stacks, jnp.dtype(self.step_dtype if is_step else self.dtype))
        ones = jnp.ones(pieces.ids.shape, jnp.float32)
        shifts = jnp.zeros((len(ones), self.shape.width), jnp.float32)
        reading = passages.Reading(ones if mask is None else mask, 0 * ones, pieces, shifts, weights)
        if self.path:
            return native.sums(self.path, network, self.window, True, reading, rounded=not self.is_exact)
        with jax.default_matmul_precision(self.precision or (None if is_step else "highest")):
            return passages.sums(network, self.window, True, reading)


_sums = jax.jit(Program.sums, static_argnums=0)


@partial(jax.jit, static_argnums=0)
def _slopes(program: Program, weights: dict[str, Any], pieces: Pieces, directions: Array) -> Array:
    """[R, W]: the gradient of each passage's sum along its direction, with respect to the mask."""
    shown = jnp.ones(pieces.ids.shape, jnp.float32)
    return jax.vjp(partial(program.sums, weights, pieces), shown)[1](directions)[0]


@dataclass(frozen=True, eq=False)
class Encoder:
    weights: dict[str, Any]  # `embeddings`, and one stack of `layers`
    tokenizer: Tokenizer
    settings: EncoderSettings

    @cached_property
    def placed(self) -> dict[str, Any]:
        return jax.device_put({"embeddings": self.weights["embeddings"], "frozen": self.weights["layers"]})

    def passages(self, encoded: Encoded) -> list[Passage]:
        return passages_of(encoded, self.tokenizer, self.settings.window)

    def sums(self, encoded: Encoded) -> np.ndarray:
        """[N, F]. Their directions are the texts' vectors."""
        found = np.zeros((len(encoded), self.settings.architecture["width"]), np.float32)
        for batch, sums in self._map(_sums, encoded):
            np.add.at(found, [passage.row for passage in batch], sums[: len(batch)])
        return found

    def slopes(self, encoded: Encoded, directions: np.ndarray) -> list[np.ndarray]:
        """For each piece: how fast its text's sum falls along the [N, F] `directions`, as the piece fades."""
        found = [np.zeros(len(ids)) for ids in encoded.texts]
        for batch, slopes in self._map(_slopes, encoded, directions.astype(np.float32)):
            for (row, places, *_), own in zip(batch, slopes, strict=False):
                found[row][places] = own[: len(places)]
        return found

    def _map(
        self, function: Callable[..., Array], encoded: Encoded, *values: np.ndarray
    ) -> Iterator[tuple[Sequence[Passage], np.ndarray]]:
        """Each batch with its result. The next one runs meanwhile. `values` have a row for each text."""
        program, running = Program.of(self.settings), []
        with program_cache.borrowed():
            for batch, rows, width in _batches(self.passages(encoded), program.window):
                own = (each[np.resize([passage.row for passage in batch], rows)] for each in values)
                pieces = padded(batch, rows, width, self.tokenizer)
                running.append((batch, function(program, self.placed, pieces, *own)))
                if len(running) > 2:
                    batch, result = running.pop(0)
                    yield batch, np.asarray(result)
        yield from ((batch, np.asarray(result)) for batch, result in running)


def _batches(every: Sequence[Passage], window: int) -> Iterator[tuple[Sequence[Passage], int, int]]:
    """Each with the rows and the width that it is padded to. There are few shapes, since each is compiled."""
    if passages.is_packed():
        start = filled = 0
        for end, passage in enumerate(every):
            if end > start and (filled + passage.size > _PIECES_ON_A_CPU or end - start == _ROWS_ON_A_CPU):
                yield every[start:end], _ROWS_ON_A_CPU, window
                start, filled = end, 0
            filled += passage.size
        yield from [(every[start:], _ROWS_ON_A_CPU, window)] if every else ()
        return
    widths = [min(width_for(passage.size), window) for passage in every]
    for width in sorted({*widths}):
        alike = [passage for passage, own in zip(every, widths, strict=True) if own == width]
        few, many = (max(1, pieces // width) for pieces in _PIECES_ELSEWHERE)
        for start in range(0, len(alike), many):
            batch = alike[start : start + many]
            yield batch, few if len(batch) <= few else many, width
