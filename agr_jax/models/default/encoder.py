"""The default model's encoder: a vector for each text, and what each word piece adds to it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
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


def _sums_and_states(
    network: Network, count: int, weights: dict[str, Any], rows: PieceRows, shift: Any = 0.0
) -> Any:
    """The `passage_sums`, and the [slots, F] states that they pool."""
    return _pooled(network.shape, count, weights["embeddings"], rows, network(weights, rows, shift))


def passage_sums(network: Network, count: int, weights: dict[str, Any], rows: PieceRows) -> Array:
    """[count, F]: the pooled states of each passage, as a sum and not yet a mean."""
    return _sums_and_states(network, count, weights, rows)[0]  # type: ignore[no-any-return]


# From the numbers of n texts, and the [n, F] sums of a passage of each, this gives [n, F] directions.
Toward = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Encodings(NamedTuple):
    """What the encoder found in N texts. The last two have an entry for each piece of each text."""

    sums: np.ndarray  # [N, F]
    values: list[np.ndarray]  # made of its state; NaN where a pair's text was not read
    slopes: dict[int, np.ndarray]  # how fast its text's sum falls along a direction, as it fades


class _PassageBatch(NamedTuple):
    passages: Sequence[Passage]
    starts: np.ndarray  # the slot at which each passage begins
    shape: tuple[int, int]

    def hand_out(self, values: np.ndarray, of_texts: Any) -> None:
        """Writes the values of the slots into those of each text's pieces."""
        for (row, places, _, before, _), start in zip(self.passages, self.starts, strict=True):
            of_texts[row][places] = values[start + len(before) :][: len(places)]

    @property
    def texts(self) -> np.ndarray:
        return np.array([passage.row for passage in self.passages])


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
        """The weights with a list of layers, which all share one program. On a CPU none is copied."""
        stack = jax.device_get(self.placed["frozen"]) if _on_cpu() else self.weights["layers"]
        layers = [jax.tree.map(itemgetter(n), stack) for n in range(self.settings.architecture["layers"])]
        embeddings = (self.placed if _on_cpu() else self.weights)["embeddings"]
        return jax.device_put({"embeddings": embeddings, "frozen": layers})

    @cached_property
    def _words(self) -> dict[tuple[bytes, ...], np.ndarray]:
        """A cache of single words' sums, by piece ids. Explaining a short text reads each word alone."""
        return {}

    def passages(self, encoded: Encoded) -> list[Passage]:
        return passages_of(encoded, self.tokenizer, self.settings.window)

    def read(
        self,
        encoded: Encoded,
        of_states: Callable[[Array], Array] | None = None,
        toward: Toward | None = None,
        from_own_sums: bool = False,
    ) -> Encodings:
        """Reads the texts once.

        Args:
            of_states: makes the `values` from [slots, F] states.
            toward: gives the directions of the `slopes`.
            from_own_sums: whether it needs a text's whole sum. A text of several passages then gets none.
        """
        every, lengths = self.passages(encoded), encoded.lengths.tolist()
        counts = np.bincount([passage.row for passage in every], minlength=len(encoded))
        has_slopes = np.full(len(encoded), bool(toward)) & ((counts == 1) | (not from_own_sums))
        sums, values = np.zeros((len(encoded), self.width), np.float32), list[np.ndarray]()
        slopes = {row: np.zeros(lengths[row]) for row in np.flatnonzero(has_slopes).tolist()}
        for aim in (toward, None) if toward else (None,):
            passages = [passage for passage in every if has_slopes[passage.row] == bool(aim)]
            for batch, (own_sums, own_values, own_slopes) in self._map(passages, of_states, aim):
                np.add.at(sums, batch.texts, own_sums[: len(batch.passages)])
                if of_states:
                    width = own_values.shape[1]
                    values = values or [np.full((n, width), np.nan, np.float32) for n in lengths]
                    batch.hand_out(own_values, values)
                if aim:
                    batch.hand_out(own_slopes.ravel(), slopes)
        return Encodings(sums, values, slopes)

    def sums(self, encoded: Encoded) -> np.ndarray:
        """[N, F]: each text's summed states. Scaled to length 1, a sum is the text's vector.

        Equal texts are read once, and so is a word that was read before.
        """
        sides = zip(encoded.texts, *filter(None, [encoded.queries]), strict=True)
        keys = [tuple(ids.tobytes() for ids in each) for each in sides]
        new = {key: row for row, key in enumerate(keys) if key not in self._words}
        sums = self.read(encoded.take(np.array([*new.values()], int))).sums
        known, is_word = dict(zip(new, sums, strict=True)), encoded.lengths <= _PIECES_OF_A_WORD
        for key, row in new.items() if encoded.queries is None else ():
            if is_word[row] and len(self._words) < _WORDS_KEPT:
                self._words[key] = known[key].copy()
        found = [known[key] if key in known else self._words[key] for key in keys]
        return np.array(found, np.float32).reshape(-1, sums.shape[1])

    @property
    def network(self) -> Network:
        return network_of(self.settings, bulk_dtype(self.settings))

    def _map(
        self, passages: Sequence[Passage], of_states: Callable[[Array], Array] | None, toward: Toward | None
    ) -> Iterator[tuple[_PassageBatch, Any]]:
        """Yields each batch with its sums, values and slopes, while later batches run."""
        network, weights, device = self.network, self._by_layer, jax.config.values["jax_default_device"]

        def found_in(batch: _PassageBatch) -> tuple[Array, Array | None, Array | None]:
            rows, slopes = laid(*batch, self.tokenizer), None
            count = rows.ids.size // _SLOTS_A_PASSAGE

            def forward(shown: Any, shift: Any) -> Any:
                return _sums_and_states(network, count, weights, rows._replace(weights=shown), shift)

            if toward:
                # With a gradient by the shift too, the first layer needs no program of its own.
                sums, pull, states = jax.vjp(forward, rows.weights, 0.0, has_aux=True)
                directions = np.zeros(sums.shape, np.float32)
                directions[: len(batch.texts)] = toward(batch.texts, np.asarray(sums)[: len(batch.texts)])
                slopes, _ = pull(directions)
            else:
                sums, states = forward(rows.weights, 0.0)
            return sums, of_states(states) if of_states else None, slopes

        def result_of(batch: _PassageBatch) -> tuple[_PassageBatch, Any]:
            # JAX's contexts do not reach another thread, so they are entered here.
            with reading_precision(self.settings), jax.default_device(device):
                return batch, jax.tree.map(np.asarray, found_in(batch))

        shapes = batch_shapes(self.settings.window, self.full_batches)
        with program_cache.borrowed():
            yield from in_pairs(result_of, [*_batches(passages, shapes)])


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def batch_shape(rows: int, width: int) -> BatchShape:
    """With its cost: the slots, their attention, and reading the weights, which is like a smallest batch."""
    smallest = (_SLOTS_ON_A_CPU if _on_cpu() else _SLOTS_ELSEWHERE)[0]
    cost = smallest + rows * width * (1 + width / _WIDTH_OF_DOUBLE_COST)
    return BatchShape(rows, width, width // _SLOTS_A_PASSAGE, cost)


def batch_shapes(window: int, for_a_fit: bool = False) -> list[BatchShape]:
    """The shapes that a batch may have. They are few, since each is compiled. A fit has only full ones."""
    on_cpu = _on_cpu()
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
