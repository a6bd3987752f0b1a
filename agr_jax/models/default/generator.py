"""The default model's generator: a small network that scores each word from the encoder's state for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from agr_jax.core.arrays import Array
from agr_jax.core.documents import Document
from agr_jax.core.sentences import ends_and_words
from agr_jax.core.settings.groups import Settings
from agr_jax.core.text.overlap import overlap
from agr_jax.core.text.texts import EncodedTexts
from agr_jax.core.text.vocabulary import NO_WORDS
from agr_jax.inference.protocol import Documents, Ranking
from agr_jax.inference.spans import Shape, ranking_of, shapes_of, spread, standardised
from agr_jax.inference.words import SHORT_TEXT
from agr_jax.models.default.encoder import Encodings, SentenceEncoder, Toward
from agr_jax.models.players.sections import Sections

# A text's rationale grows as this power of its length, since a long text needs few more words than a short.
GROWTH = 0.5
# In a very long text, a logit spreads to each next token with this factor. More cost accuracy on Movies.
_MOST_DECAY = 0.7
_HALF_LENGTH = 40  # In a text of this many tokens, that factor is half as large.
_TO_BREAK_TIES = 0.01  # A model that selects sentences orders their tokens by this much of their logits.
_OF_POSITION = 1e-3  # Of equal tokens the first wins by up to this much, or rounding would choose among them.
# These three weigh the terms of `_with_evidence`. They were chosen on the marks of tweets and film reviews.
_OF_SENTENCE = 0.5  # This weighs the whole sentence, since people mark phrases and sentences.
_OF_WORD = 0.4  # This weighs the word alone, which would otherwise be lost in a long text's wide spread.
_WORD_LENGTH = 100  # In a text of this many tokens, the word alone has half of that weight.
_ALL_OF_A_SENTENCE = 0.99  # At this decay, a value spreads over all of its sentence.
_IN_A_SECTION = 0.5  # Beside a section's log-odds, the logits have this weight. More did worse on Beer.
_OF_NGRAMS = 3.0  # This weighs `_with_ngrams`' sizes. It was chosen on held-out film and hotel reviews.
_ROWS_TO_TRUST = 400  # N-grams that were fitted on this many rows have half of that weight.
_STEM = 5  # Words match a query's by this many first letters, so that `models` finds `modeling`.
_OF_OVERLAP = 1.5  # This weighs a sentence's overlap with the query. It was chosen on FEVER's dev rows.
# These were chosen on pages of those rows that the model had not seen.
_PEAK = 3  # A sentence is judged by this many of its words, since most of a long one is beside the point.
_OF_PEAK = 0.6  # This weighs their logits.
_OF_EACH = 0.25  # This weighs every word's own logit and evidence, which order the words of a sentence.


class GeneratorWeights(NamedTuple):
    """A linear layer, and beside it one of H hidden units, which only a model that selects first has."""

    linear: Any  # [F, A]
    hidden: Any  # [F, H]
    bias: Any  # [H]
    output: Any  # [H, A]


@jax.jit
def generator_logits(weights: GeneratorWeights, states: Array) -> Array:
    """[..., A] logits of selecting each word for each target, from its [..., F] state."""
    with jax.default_matmul_precision("highest"):
        units = jax.nn.relu(states @ weights.hidden + jax.lax.broadcast(weights.bias, states.shape[:-1]))
        return states @ weights.linear + units @ weights.output  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class WordReader:
    """Reads whole texts once, for both their sums and what `of_states` makes of each piece's state."""

    encoder: SentenceEncoder
    of_states: Callable[[Array], Array]

    def _read(self, documents: Documents, toward: Toward | None = None) -> Encodings:
        return self.encoder.read(self.encoder.tokenizer.of(documents), self.of_states, toward, True)

    def read(self, documents: Documents, toward: Toward | None = None) -> Encodings:
        """The Encodings of the whole list. It has slopes only if the first call gave their directions."""
        return documents.prepared(self._read, toward)

    def sums(self, documents: Documents) -> np.ndarray:
        """The sums of the whole list. Single words are left to the encoder, which has a cache of them."""
        if all(len(each.tokens) == 1 for each in documents):
            return self.encoder.sums(self.encoder.tokenizer.of(documents))
        return self.read(documents).sums

    def __call__(self, documents: Documents) -> Iterator[np.ndarray]:
        """For each text, the [T, ...] mean over each token's pieces. It is NaN for an unread token."""
        values = self.read(documents).values
        each = documents, documents.rows, self.encoder.tokenizer.owners_of(documents)
        for document, row, owners in zip(*each, strict=True):
            totals = np.zeros((len(document.tokens), values[row].shape[1]), np.float32)
            np.add.at(totals, owners, values[row])
            counts = np.bincount(owners, minlength=len(totals)).astype(np.float32)
            yield totals / np.where(counts, counts, np.nan)[:, None]


def _by_place(logits: np.ndarray, shape: Shape, unit: str) -> np.ndarray:
    """Scores for selecting first, from each token's place in the order of the logits.

    A threshold on the logits themselves would select more from a text of some classes than of others, and
    the rationale's size would then tell the label. On these scores, its size follows the text's length. Only
    whether the last token still fits depends on its logit.
    """
    count = len(logits)
    if unit == "sentence":
        means = np.bincount(shape.sentences, logits) / np.bincount(shape.sentences).clip(1)
        logits = means[shape.sentences] + _TO_BREAK_TIES * logits
    else:
        logits = spread(logits, shape, _MOST_DECAY * count**2 / (count**2 + _HALF_LENGTH**2))
    logits = logits - _OF_POSITION * shape.units / max(count, 1)
    ahead = count - np.searchsorted(np.sort(logits), logits, "right")
    return np.log(max(count, 1) ** GROWTH / (ahead + 1 - np.tanh(logits / 4) / 2))  # type: ignore[no-any-return]


def _with_ngrams(logits: np.ndarray, sizes: np.ndarray, rows: int) -> np.ndarray:
    """A long text's logits for selecting first, where the predictor relies on its n-grams.

    Their trend along the text is taken out. Praise comes earlier in a review than blame, so the place of a
    rationale would otherwise tell the label.
    """
    if len(logits) <= SHORT_TEXT:
        return logits
    weight = _OF_NGRAMS * rows / (rows + _ROWS_TO_TRUST) * (1 - SHORT_TEXT / len(logits))
    logits, places = logits + weight * standardised(sizes - sizes.mean()), np.linspace(-1, 1, len(logits))
    return logits - places * (places @ logits) / (places @ places)  # type: ignore[no-any-return]


def _with_evidence(logits: np.ndarray, evidence: np.ndarray, shape: Shape) -> np.ndarray:
    """Scores for explaining a label: the generator knows which words matter, and the evidence for what."""
    evidence = standardised(evidence)
    both, own = evidence + logits, _OF_WORD * len(logits) / (len(logits) + _WORD_LENGTH)
    nearby = spread(evidence.clip(0) + logits, shape) + _OF_SENTENCE * spread(both, shape, _ALL_OF_A_SENTENCE)
    return nearby + own * both  # type: ignore[no-any-return]


def _averaged(values: np.ndarray, shape: Shape) -> np.ndarray:
    """Each token's mean with its neighbours in the sentence."""
    return spread(values, shape) / spread(np.ones(len(values)), shape)  # type: ignore[no-any-return]


def _overlap(document: Document) -> np.ndarray:
    """What a pair's scores gain where a sentence shares words with the query."""
    if not document.tokens:
        return np.zeros(0)
    text, query = ([word[:_STEM] for word in own] for own in (document.tokens, document.query_tokens))
    return _OF_OVERLAP * overlap(text, ends_and_words(document)[0], query)[1]


def _peaks(values: np.ndarray, shape: Shape) -> np.ndarray:
    """For each token, the mean of its sentence's highest values."""
    sentences = np.split(values, np.flatnonzero(np.diff(shape.sentences)) + 1)
    return np.concatenate([np.full(len(own), np.sort(own)[-_PEAK:].mean()) for own in sentences])


def _of_a_pair(logits: np.ndarray, evidence: np.ndarray, shape: Shape, document: Document) -> np.ndarray:
    """Scores for explaining a pair's label. The sentence that settles it has words both for and against."""
    if not len(logits):
        return logits
    own = _OF_EACH * (logits + np.abs(standardised(evidence)) / 2)
    return _averaged(_overlap(document) + _OF_PEAK * _peaks(logits, shape) + own, shape)


@dataclass(frozen=True, eq=False)
class WordGenerator:
    """The generator as a ranker.

    Attributes:
        sections: which part of a text speaks of which target. Correlated labels share their telling words,
            so without this each target would select the others' too.
        sizes: gives the weight of each token in n-grams that were fitted on `rows` rows.
    """

    reader: WordReader
    settings: Settings
    sections: Sections | None = None
    sizes: Callable[[Documents, np.ndarray], Iterator[np.ndarray]] | None = None
    rows: int = 0

    @classmethod
    def of(cls, encoder: SentenceEncoder, arrays: Mapping[str, Any], settings: Settings) -> Self:
        """`arrays` has the `generator`, and may have `sections`."""
        weights = jax.device_put(GeneratorWeights(**arrays["generator"]))
        sections = Sections(**arrays["sections"]) if "sections" in arrays else None
        return cls(WordReader(encoder, partial(generator_logits, weights)), settings, sections)

    def logits(
        self, documents: Documents, targets: np.ndarray, unread: Callable[[np.ndarray], float] = np.min
    ) -> Iterator[np.ndarray]:
        """Each text's logits, less their mean. A token that was not read gets `unread` of the others'."""
        for every, target in zip(self.reader(documents), targets, strict=True):
            is_read = ~np.isnan(own := every[:, target].astype(float))
            read = own[is_read] if is_read.any() else np.zeros(1)
            yield np.where(is_read, own, unread(read)) - read.mean()

    def _log_odds(self, documents: Documents) -> list[np.ndarray]:
        """For each text, the [T, A] log-odds that a token speaks of each target."""
        assert self.sections
        texts = self.sections.with_log_odds(
            EncodedTexts.encode(documents, NO_WORDS, np.zeros((len(documents), 1), int))
        )
        return texts.each(self.settings.competition * np.asarray(texts.sections, float))

    def __call__(
        self, documents: Documents, targets: np.ndarray, evidence: Sequence[np.ndarray] | None
    ) -> list[Ranking]:
        shapes = [*map(documents.prepared(shapes_of).__getitem__, documents.rows)]
        logits, is_paired = self.logits(documents, targets), self.reader.encoder.tokenizer.paired
        scores: Iterator[np.ndarray]
        if evidence is not None and is_paired:
            scores = map(_of_a_pair, self.logits(documents, targets, np.mean), evidence, shapes, documents)
        elif evidence is not None:
            scores = map(_with_evidence, logits, evidence, shapes)
        elif self.sections:  # A section is as long as its writer made it, so here the scores set the size.
            every = documents.prepared(self._log_odds)
            each = zip(documents.rows, targets, logits, strict=True)
            scores = map(_averaged, (every[row][:, a] + _IN_A_SECTION * own for row, a, own in each), shapes)
        else:
            if is_paired:
                logits = map(np.add, logits, map(_overlap, documents))
            elif self.sizes and max((len(each.tokens) for each in documents), default=0) > SHORT_TEXT:
                logits = map(partial(_with_ngrams, rows=self.rows), logits, self.sizes(documents, targets))
            scores = map(partial(_by_place, unit=self.settings.unit), logits, shapes)
        return [*map(ranking_of, scores, shapes)]
