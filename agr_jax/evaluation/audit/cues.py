"""The phrases that decide each class, each tested by adding it to other texts and taking it from its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.wording import as_words
from agr_jax.evaluation.audit.meaning import Meaning
from agr_jax.evaluation.audit.phrases import Index, Phrase
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents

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

Cue = dict[str, Any]


class Class(NamedTuple):
    name: str
    target: int
    label: int
    own: np.ndarray  # the mask of its rows
    rest: np.ndarray  # the mask of the other classes' rows


def classes_of(explainer: Explainer, labels: np.ndarray) -> Iterator[Class]:
    for target in explainer.read_targets:
        (name, classes, *_), column = explainer.targets[target], labels[:, target]
        for label in range(explainer.multi_label, len(classes)):
            shown = name if explainer.multi_label else f"{name}: {classes[label]}" if name else classes[label]
            yield Class(shown, target, label, column == label, (column >= 0) & (column != label))


class _Trial(NamedTuple):
    about: Class
    phrase: Phrase | None  # None if the cue is the text's length
    shown: str
    rows: np.ndarray  # the rows, of any class, that have the cue
    added: Callable[[Document], Document]
    removed: Callable[[int], Document]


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


@dataclass(frozen=True, eq=False)
class Tester:
    """Tests cues on a model. `meaning` is called only for a decisive phrase, and is None with no encoder."""

    explainer: Explainer
    documents: Sequence[Document]  # in random order
    classes: Sequence[Class]
    index: Index
    meaning: Callable[[Sequence[str]], Meaning | None]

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
                yield _Trial(
                    about, None, name, rows, added, lambda row: _of_length(theirs, self.documents[row])
                )

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.array([len(each.tokens) for each in self.documents])

    def _verdicts(self, documents: Sequence[Document]) -> np.ndarray:
        """[N, A], from the whole texts."""
        listed = Documents(documents)
        return self.explainer.verdicts(listed, self.explainer.logits(listed))[0]

    def _effects(self, trials: Sequence[_Trial], tokens: float) -> Iterator[tuple[float, float]]:
        """For each trial: the share of verdicts that adding the cue changes, and that removing it does."""
        count = int(np.clip(tokens / len(trials) / 2 / (self._lengths.mean() + 4), *_ADDED))
        asked = []
        for trial in trials:
            others = np.setdiff1d(np.flatnonzero(trial.about.rest), trial.rows)[:count]
            asked += [(others, True), (trial.rows[trial.about.own[trial.rows]][: count // 2], False)]
        each = [*zip(np.repeat(np.arange(len(trials)), 2).tolist(), asked, strict=True)]
        changed = [
            trials[n].added(self.documents[row]) if adds else trials[n].removed(row)
            for n, (rows, adds) in each
            for row in rows.tolist()
        ]
        read, places = np.unique(np.concatenate([rows for rows, _ in asked]), return_inverse=True)
        both = self._verdicts([self.documents[row] for row in read])[places], self._verdicts(changed)
        parts, shares = np.split(np.stack(both), np.cumsum([len(rows) for rows, _ in asked])[:-1], axis=1), []
        for (n, (_, adds)), part in zip(each, parts, strict=True):
            before, after = (part[..., trials[n].about.target] == trials[n].about.label) == adds
            shares.append(float(np.sum(after & ~before) / max(np.sum(~before), 1)))
        return zip(shares[::2], shares[1::2], strict=True)

    @cached_property
    def _meaning(self) -> Meaning | None:
        return self.meaning(self.index.spelled(self.index.common_words(_ORDINARY_WORDS)))

    def _is_suspect(self, trial: _Trial, effect: float) -> bool | None:
        """Whether the cue looks like a shortcut. It is None if there is no encoder to tell."""
        (about, phrase, shown, rows, *_), own = trial, trial.rows[trial.about.own[trial.rows]]
        if phrase is None:
            return True
        if effect < _DECISIVE or len(own) < max(_FEWEST_ROWS, _LEAST_SHARE * about.own.sum()):
            return False
        if _is_own_name(shown, about):
            return False
        if self._meaning is None:
            return None
        lacking = ~np.isin(np.arange(len(self.documents)), rows)
        (vector,) = self._meaning.of([Document.of(shown.replace(f" {phrase.gap} ", " "))])
        masks = about.own & lacking, about.rest & lacking
        bearing = self._meaning.bearing(vector, *masks, lambda: [*map(trial.removed, own[:20].tolist())])
        is_dominant = len(own) >= max(_DOMINANT * about.own.sum(), _PURE * len(rows))
        return bearing < _EXPLAINED * (1 if is_dominant else (effect - _DECISIVE) / (1 - _DECISIVE))

    def cues(self, pairs: Sequence[tuple[int, Phrase]], tokens: float) -> dict[str, list[Cue]]:
        """Each class's cues. `pairs` are (class index, phrase), and the model reads about `tokens`."""
        count, trials = _OF_FEW_CLASSES if len(self.classes) < _MANY else _OF_MANY, []
        for place, about in enumerate(self.classes):
            if about.own.any() and about.rest.any():
                phrases = self.index.phrases(about.own, about.rest, count) + [
                    x for n, x in pairs if n == place
                ]
                trials += [*map(partial(self._of_phrase, about), phrases), *self._of_length(about)]
        found: dict[str, list[Cue]] = {about.name: [] for about in self.classes}
        for trial, (effect, removal) in zip(
            trials, self._effects(trials, tokens) if trials else (), strict=True
        ):
            cue = {
                "phrase": trial.shown,
                "rows": int(trial.about.own[trial.rows].sum()),
                "effect": round(effect, 3),
            }
            cue |= {"removal": round(removal, 3), "suspect": self._is_suspect(trial, effect)}
            found[trial.about.name] += [cue] if effect or removal or cue["suspect"] else []
        return {
            name: sorted(own, key=lambda cue: (-cue["effect"], -cue["removal"]))
            for name, own in found.items()
        }
