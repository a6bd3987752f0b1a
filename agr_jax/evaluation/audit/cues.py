"""The phrases that decide each class, each tested by adding it to other texts and taking it from its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.facts import labels_of
from agr_jax.core.wording import as_words
from agr_jax.evaluation.audit.phrases import Index, Phrase
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.head import unit

_OF_FEW_CLASSES = 7  # This many phrases are tried for each class, where classes are few.
_OF_MANY = 3  # This many are tried for each class, where they are many.
_MANY = 20  # This number of classes counts as many.
_ADDED = 8, 60  # A phrase is added to between 8 and 60 texts, and removed from half as many.
_DECISIVE = 0.3  # A phrase is decisive if adding it moves this share of other texts into its class.
_TELLING = 0.5  # Length is tried as a cue if it gets this share of the way from chance to certainty.
# A decisive phrase is suspect if its meaning bears too little on its class (`Meaning.bearing`).
_EXPLAINED = 2.0  # An effect of 1 needs this much bearing. A weaker one needs less, unless it is dominant.
_DOMINANT = 0.25  # A dominant phrase is in at least this share of its class's rows.
_PURE = 0.9  # At least this share of the rows with a dominant phrase are of its class.
_FEWEST_ROWS = 5  # A suspect phrase is in at least this many rows of its class.
_LEAST_SHARE = 0.03  # It is also in at least this share of them.
_ORDINARY_WORDS = 400  # A phrase's bearing is compared with that of this many of the commonest words.
_FEWEST_LACKING = 10  # With fewer rows of a class that lack a phrase, rows with it removed are used too.

Cue = dict[str, Any]
Encoding = tuple[SentenceEncoder, np.ndarray, np.ndarray]  # an encoder, some rows, and their [N, F] vectors


class Class(NamedTuple):
    name: str
    target: int
    label: int
    own: np.ndarray  # the mask of its rows
    rest: np.ndarray  # the mask of the other classes' rows


def _classes_of(explainer: Explainer, labels: np.ndarray) -> Iterator[Class]:
    for target in explainer.read_targets:
        (name, classes, *_), column = explainer.targets[target], labels[:, target]
        for label in range(explainer.multi_label, len(classes)):
            shown = name if explainer.multi_label else f"{name}: {classes[label]}" if name else classes[label]
            yield Class(shown, target, label, column == label, (column >= 0) & (column != label))


def vectors_of(encoder: SentenceEncoder, documents: Sequence[Document]) -> np.ndarray:
    return unit(encoder.sums(encoder.tokenizer(documents)))  # type: ignore[no-any-return]


class Meaning:
    """Whether what a phrase means has to do with a class, by an encoder that has never seen these labels.

    `words` are ordinary ones, to compare with.
    """

    def __init__(self, encoding: Encoding, words: Sequence[str]) -> None:
        self.encoder, self.rows, self.vectors = encoding
        self._of_words = vectors_of(self.encoder, [*map(Document.of, words)])

    def bearing(
        self,
        vector: np.ndarray,
        own: np.ndarray,
        rest: np.ndarray,
        stripped: Callable[[], Sequence[Document]],
    ) -> float:
        """How much nearer a phrase is to the `own` rows than to the `rest`, in deviations of ordinary words.

        Both masks leave out the rows that have the phrase. If too few `own` rows remain, `stripped` gives
        those rows with the phrase removed.
        """
        inside, outside = (self.vectors[mask[self.rows]] for mask in (own, rest))
        if len(inside) < _FEWEST_LACKING:
            inside = np.concatenate([inside, vectors_of(self.encoder, stripped())])
        direction = inside.mean(axis=0) - (outside if len(outside) else self.vectors).mean(axis=0)
        usual = self._of_words @ direction
        deviation = 1.48 * np.median(np.abs(usual - np.median(usual)))
        return float((vector @ direction - np.median(usual)) / (deviation + 1e-9))


class _Trial(NamedTuple):
    about: Class
    phrase: Phrase | None  # None if the cue is the text's length
    shown: str
    rows: np.ndarray  # the rows, of any class, that have the cue
    added: Callable[[Document], Document]
    removed: Callable[[int], Document]

    @property
    def own(self) -> np.ndarray:
        """The rows of its class that have the cue."""
        return self.rows[self.about.own[self.rows]]


def _is_own_name(phrase: str, about: Class) -> bool:
    """Whether the phrase has only words of the class's name, or their plurals, which are fair reasons."""
    ours, theirs = (
        {word.removesuffix("s") for word in as_words(x).lower().split()} for x in (phrase, about.name)
    )
    return bool(ours) and ours <= theirs


def _rewritten(document: Document, text: str) -> Document:
    return replace(Document.of(text, document.query), fold=document.fold)


def _of_length(length: int, document: Document) -> Document:
    return Document((*islice(cycle(document.tokens), length),), query=document.query, fold=document.fold)


def _turned(is_so: np.ndarray) -> float:
    """Of the texts for which something was not so in the first of two rows, the share where it then is."""
    before, after = is_so
    return float(np.sum(after & ~before) / max(np.sum(~before), 1))


class Tester:
    """Finds cues in some texts, which are in random order, and tests them on a model.

    `encoded` gives an encoder, some of the rows and their vectors; or None if there is no encoder. It is
    called only for a decisive phrase.
    """

    def __init__(
        self, explainer: Explainer, documents: Sequence[Document], encoded: Callable[[], Encoding | None]
    ) -> None:
        self.explainer, self.documents, self._encoded = explainer, documents, encoded
        self.classes = [*_classes_of(explainer, labels_of(documents, explainer.targets))]
        self.index, self._lengths = Index(documents), np.array([len(each.tokens) for each in documents])
        own, rest = np.transpose([(each.own, each.rest) for each in self.classes], (1, 2, 0))
        self.pairs = dict(self.index.pairs(own, own | rest))  # by the place of their class

    def _without(self, phrase: Phrase, row: int) -> Document:
        return _rewritten(self.documents[row], self.documents[row].shown(~phrase.mask(self.index.forms[row])))

    def _of_phrase(self, about: Class, phrase: Phrase) -> _Trial:
        rows = self.index.rows_with(phrase)
        own = rows[about.own[rows]][:20].tolist()
        masks, first = [phrase.mask(self.index.forms[row]) for row in own], self.documents[own[0]]
        if phrase.gap:
            before, after = (first.tokens[self.index.forms[own[0]].index(word)] for word in phrase.words)
            shown = f"{before} {phrase.gap} {after}"
        else:
            shown = " ".join(first.shown(masks[0] & (masks[0].cumsum() <= len(phrase.words))).split())
            before, after = (shown, "") if np.mean([mask[0] for mask in masks]) > 0.5 else ("", shown)

        def added(document: Document) -> Document:
            return _rewritten(document, f"{before} {document.text} {after}".strip())

        return _Trial(about, phrase, shown.lower(), rows, added, partial(self._without, phrase))

    def _of_length(self, about: Class) -> Iterator[_Trial]:
        """Trials of length as a cue, if the class has most of the longest texts or of the shortest."""
        known, lengths = np.flatnonzero(about.own | about.rest), self._lengths
        usual, theirs = about.own[known].mean(), int(np.median(lengths[about.rest]))
        added = partial(_of_length, int(np.median(lengths[about.own])))
        for name, sign in (("(long texts)", -1), ("(short texts)", 1)):
            rows = known[np.argsort(sign * lengths[known], kind="stable")[: about.own.sum()]]
            is_telling = about.own[rows].mean() >= usual + _TELLING * (1 - usual)
            if is_telling and min(len(rows), about.rest.sum()) >= 4 * _FEWEST_ROWS:
                yield _Trial(about, None, name, rows, added, partial(self._resized, theirs))

    def _resized(self, length: int, row: int) -> Document:
        return _of_length(length, self.documents[row])

    def _verdicts(self, documents: Sequence[Document]) -> np.ndarray:
        """[N, A], from the whole texts."""
        listed = Documents(documents)
        return self.explainer.verdicts(listed, self.explainer.logits(listed))[0]

    def _effects(self, trials: Sequence[_Trial], tokens: float) -> Iterator[tuple[float, float]]:
        """For each trial: the share of verdicts that adding the cue changes, and that removing it does."""
        count = int(np.clip(tokens / max(len(trials), 1) / 2 / (self._lengths.mean() + 4), *_ADDED))
        asked, changed = [], []
        for trial in trials:
            others = np.setdiff1d(np.flatnonzero(trial.about.rest), trial.rows)[:count].tolist()
            own = trial.own[: count // 2].tolist()
            changed += [trial.added(self.documents[row]) for row in others] + [*map(trial.removed, own)]
            asked.append((others, own))
        rows = [row for others, own in asked for row in others + own]
        read, places = np.unique(np.array(rows, int), return_inverse=True)
        before = self._verdicts([self.documents[row] for row in read])[places]
        both = np.stack([before, self._verdicts(changed)])
        for trial, (others, own) in zip(trials, asked, strict=True):
            added, removed, both = np.split(both, [len(others), len(others) + len(own)], axis=1)
            target, label = trial.about.target, trial.about.label
            yield _turned(added[..., target] == label), _turned(removed[..., target] != label)

    @cached_property
    def _meaning(self) -> Meaning | None:
        encoded = self._encoded()
        return encoded and Meaning(encoded, self.index.spelled(self.index.common_words(_ORDINARY_WORDS)))

    def _is_suspect(self, trial: _Trial, effect: float) -> bool | None:
        """Whether the cue looks like a shortcut. It is None if there is no encoder to tell."""
        (about, phrase, shown, rows, *_), own = trial, trial.own
        if phrase is None:
            return True
        if effect < _DECISIVE or len(own) < max(_FEWEST_ROWS, _LEAST_SHARE * about.own.sum()):
            return False
        if _is_own_name(shown, about):
            return False
        if self._meaning is None:
            return None
        lacking = ~np.isin(np.arange(len(self.documents)), rows)
        (vector,) = vectors_of(self._meaning.encoder, [Document.of(shown.replace(f" {phrase.gap} ", " "))])
        masks = about.own & lacking, about.rest & lacking
        bearing = self._meaning.bearing(vector, *masks, lambda: [*map(trial.removed, own[:20].tolist())])
        is_dominant = len(own) >= max(_DOMINANT * about.own.sum(), _PURE * len(rows))
        return bearing < _EXPLAINED * (1 if is_dominant else (effect - _DECISIVE) / (1 - _DECISIVE))

    def cues(self, tokens: float) -> dict[str, list[Cue]]:
        """Each class's cues, the strongest first. The model reads about `tokens`."""
        count, trials = _OF_FEW_CLASSES if len(self.classes) < _MANY else _OF_MANY, []
        for place, about in enumerate(self.classes):
            if about.own.any() and about.rest.any():
                phrases = self.index.phrases(about.own, about.rest, count)
                phrases += [self.pairs[place]] if place in self.pairs else []
                trials += [*map(partial(self._of_phrase, about), phrases), *self._of_length(about)]
        found: dict[str, list[Cue]] = {about.name: [] for about in self.classes}
        for trial, (effect, removal) in zip(trials, self._effects(trials, tokens), strict=True):
            suspect = self._is_suspect(trial, effect)
            if effect or removal or suspect:
                cue = {"phrase": trial.shown, "rows": len(trial.own), "effect": round(effect, 3)}
                found[trial.about.name].append(cue | {"removal": round(removal, 3), "suspect": suspect})
        for own in found.values():
            own.sort(key=lambda cue: (-cue["effect"], -cue["removal"]))
        return found
