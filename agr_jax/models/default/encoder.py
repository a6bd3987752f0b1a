"""The default model's encoder: a vector for each text, and what each word piece adds to it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax.core import program_cache
from agr_jax.core.arrays import Array
from agr_jax.core.overlapping import in_pairs
from agr_jax.core.packing import BatchShape, batched, starts_of
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.models.default.passages import Passage, laid, passages_of
from agr_jax.models.default.pieces import Encoded, Tokenizer
from agr_jax.nn.precision import bulk_dtype, reading_precision
from agr_jax.nn.transformer.architecture import Architecture
from agr_jax.nn.transformer.network import Network, PieceRows
from agr_jax.nn.transformer.pooling import pooled_by

# Attention costs more in a wider row. Rows have one of these widths, a higher power of 2, or the window's.
_WIDTHS = (64, 256)
# A passage of over 128 pieces mostly has a row to itself, so a CPU also has these widths.
_TRIMMED_WIDTHS = (144, 168, 200, 224)
# A batch has one of these sizes. A larger one would not fit the cache.
_SLOTS_ON_A_CPU = (64, 256, 512, 768, 1024)
_SLOTS_ELSEWHERE = (2048, 8192, 32768)  # An accelerator reads a small batch no faster than these.
_WIDTH_OF_DOUBLE_COST = 1280  # In rows this wide, attention costs about as much as all the rest.
_OF_COMPILING = 4000  # Compiling a shape takes about as long as reading this many slots.
_PIECES_OF_A_WORD = 2  # Words of up to this many pieces are cached. Longer ones are too rare to pay.
_WORDS_KEPT = 10_000  # The cache stops at this many words, which take 15 MB with MiniLM.
_SLOTS_A_PASSAGE = 4  # A batch has room for the result of one passage in every this many slots.


def network_of(settings: EncoderSettings, dtype: str) -> Network:
    return Network(Architecture(**settings.architecture), dtype)


@partial(jax.jit, static_argnums=(0, 1))
def _pooled(
    shape: Architecture, count: int, outer: Any, rows: PieceRows, states: Array
) -> tuple[Array, Array]:
    sums = pooled_by(shape, {"embeddings": outer}, rows, states, rows.passages, count)
    return sums, states.reshape(-1, shape.width)


def _sums_and_states(network: Network, count: int, weights: dict[str, Any], rows: PieceRows) -> Any:
    """The `passage_sums`, and the [slots, F] states that they pool."""
    return _pooled(network.shape, count, weights["embeddings"], rows, network(weights, rows))


def passage_sums(network: Network, count: int, weights: dict[str, Any], rows: PieceRows) -> Array:
    """[count, F]: the pooled states of each passage, as a sum and not yet a mean."""
    return _sums_and_states(network, count, weights, rows)[0]  # type: ignore[no-any-return]


@partial(jax.jit, static_argnums=(0, 1))
def _slopes(
    network: Network, count: int, weights: dict[str, Any], rows: PieceRows, directions: Array
) -> Array:
    """For each slot, the gradient of its passage's sum along `directions` by the slot's weight."""

    def along(shown: Array) -> Array:
        return jnp.sum(passage_sums(network, count, weights, rows._replace(weights=shown)) * directions)

    return jax.grad(along)(rows.weights).ravel()  # type: ignore[no-any-return]


class _PassageBatch(NamedTuple):
    passages: Sequence[Passage]
    starts: np.ndarray  # the slot at which each passage begins
    shape: tuple[int, int]

    def hand_out(self, values: np.ndarray, of_texts: Sequence[np.ndarray]) -> None:
        """Writes the values of the slots into those of each text's pieces."""
        for (row, places, _, before, _), start in zip(self.passages, self.starts, strict=True):
            of_texts[row][places] = values[start + len(before) :][: len(places)]


@dataclass(frozen=True, eq=False)
class SentenceEncoder:
    weights: dict[str, Any]  # `embeddings`, and one stack of `layers`
    tokenizer: Tokenizer
    settings: EncoderSettings
    full_batches: bool = False  # A fit makes few calls, so smaller batches would not repay their compiling.

    @property
    def width(self) -> int:
        """The size of a text's vector."""
        return Architecture(**self.settings.architecture).vector_width

    @cached_property
    def placed(self) -> dict[str, Any]:
        return jax.device_put({"embeddings": self.weights["embeddings"], "frozen": self.weights["layers"]})

    @cached_property
    def _by_layer(self) -> dict[str, Any]:
        """On a CPU, the memory of `placed` as a list of layers, since a loop over a stack copies each."""
        if jax.default_backend() != "cpu":
            return self.placed
        stack = jax.device_get(self.placed["frozen"])
        layers = [jax.tree.map(itemgetter(n), stack) for n in range(self.settings.architecture["layers"])]
        return self.placed | {"frozen": jax.device_put(layers)}

    @cached_property
    def _words(self) -> dict[tuple[bytes, ...], np.ndarray]:
        """A cache of single words' sums, by piece ids. Explaining a short text reads each word alone."""
        return {}

    def passages(self, encoded: Encoded) -> list[Passage]:
        return passages_of(encoded, self.tokenizer, self.settings.window)

    def read(self, encoded: Encoded, of_states: Callable[[Array], Array] | None) -> tuple[np.ndarray, Any]:
        """The texts' sums, and for each text what `of_states` makes of its pieces' [P, F] states.

        A pair's text may be read only in part, and its other pieces get NaN.
        """

        def function(*arguments: Any) -> tuple[Array, Array | None]:
            sums, states = _sums_and_states(*arguments)
            return sums, of_states(states) if of_states else None

        found, each = np.zeros((len(encoded), self.width), np.float32), None
        for batch, (sums, values) in self._map(function, encoded, self._by_layer):
            np.add.at(found, [passage.row for passage in batch.passages], sums[: len(batch.passages)])
            if of_states:
                each = each or [np.full((n, values.shape[1]), np.nan, np.float32) for n in encoded.lengths]
                batch.hand_out(values, each)
        return found, each

    def sums(self, encoded: Encoded) -> np.ndarray:
        """[N, F]: each text's summed states. Scaled to length 1, a sum is the text's vector.

        Equal texts are read once, and so is a word that was read before.
        """
        sides = zip(encoded.texts, *filter(None, [encoded.queries]), strict=True)
        keys = [tuple(ids.tobytes() for ids in each) for each in sides]
        new = {key: row for row, key in enumerate(keys) if key not in self._words}
        sums, _ = self.read(encoded.take(np.array([*new.values()], int)), None)
        known, is_word = dict(zip(new, sums, strict=True)), encoded.lengths <= _PIECES_OF_A_WORD
        for key, row in new.items() if encoded.queries is None else ():
            if is_word[row] and len(self._words) < _WORDS_KEPT:
                self._words[key] = known[key].copy()
        found = [known[key] if key in known else self._words[key] for key in keys]
        return np.array(found, np.float32).reshape(-1, sums.shape[1])

    def slopes(self, encoded: Encoded, directions: np.ndarray) -> list[np.ndarray]:
        """For each piece: how fast its text's sum falls along the [N, F] `directions`, as the piece fades."""
        found = [np.zeros(len(ids)) for ids in encoded.texts]
        for batch, slopes in self._map(_slopes, encoded, self.placed, directions.astype(np.float32)):
            batch.hand_out(slopes, found)
        return found

    @property
    def network(self) -> Network:
        return network_of(self.settings, bulk_dtype(self.settings))

    def _map(
        self, function: Callable[..., Any], encoded: Encoded, weights: Any, *values: np.ndarray
    ) -> Iterator[tuple[_PassageBatch, Any]]:
        """Yields each batch with its result, while later batches run. `values` have a row a text."""
        network, device = self.network, jax.config.values["jax_default_device"]

        def result_of(batch: _PassageBatch) -> tuple[_PassageBatch, Any]:
            rows = laid(*batch, self.tokenizer)
            count = rows.ids.size // _SLOTS_A_PASSAGE
            own = (each[np.resize([passage.row for passage in batch.passages], count)] for each in values)
            # JAX's contexts do not reach another thread, so they are entered here.
            with reading_precision(self.settings), jax.default_device(device):
                return batch, jax.tree.map(np.asarray, function(network, count, weights, rows, *own))

        shapes = batch_shapes(self.settings.window, self.full_batches)
        with program_cache.borrowed():
            yield from in_pairs(result_of, [*_batches(self.passages(encoded), shapes)])


def batch_shape(rows: int, width: int) -> BatchShape:
    """With its cost: the slots, their attention, and reading the weights, which is like a smallest batch."""
    smallest = (_SLOTS_ON_A_CPU if jax.default_backend() == "cpu" else _SLOTS_ELSEWHERE)[0]
    cost = smallest + rows * width * (1 + width / _WIDTH_OF_DOUBLE_COST)
    return BatchShape(rows, width, width // _SLOTS_A_PASSAGE, cost)


def batch_shapes(window: int, for_a_fit: bool = False) -> list[BatchShape]:
    """The shapes that a batch may have. They are few, since each is compiled. A fit has only full ones."""
    on_cpu = jax.default_backend() == "cpu"
    slots = _SLOTS_ON_A_CPU if on_cpu else _SLOTS_ELSEWHERE
    doubled = (2**power for power in range(_WIDTHS[-1].bit_length(), window.bit_length()))
    widest = max(window, _WIDTHS[0])
    widths = {width for width in (*_WIDTHS, *doubled, widest) if width <= widest}
    found = {(max(1, each // width), width) for width in widths for each in slots[-1 if for_a_fit else 0 :]}
    if on_cpu:
        found |= {(slots[-1] // width, width) for width in _TRIMMED_WIDTHS if width < widest}
    shapes = [batch_shape(*each) for each in sorted(found)]
    if not (for_a_fit and on_cpu):
        return shapes
    # One shape takes all short texts, so a small fit compiles no other.
    return [each._replace(first_cost=_OF_COMPILING * (each.width != _TRIMMED_WIDTHS[0])) for each in shapes]


def _batches(every: Sequence[Passage], shapes: list[BatchShape]) -> Iterator[_PassageBatch]:
    """Groups the passages into batches, in whose rows they lie end to end."""
    sizes = np.array([passage.size for passage in every], int)
    for shape, rows in batched(sizes, shapes, gap=0):
        own = np.concatenate(rows)
        yield _PassageBatch([every[n] for n in own], starts_of(rows, sizes[own], shape.width), shape[:2])
