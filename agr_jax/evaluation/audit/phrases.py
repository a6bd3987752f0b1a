"""The phrases, and the pairs of words, that go with a class in the data. They may not decide it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from agr_jax.core.documents import Document
from agr_jax.core.tokenizer import fold

_LONGEST_COUNTED = 3  # Phrases of up to this many tokens are counted.
_LONGEST = 12  # A counted phrase then grows up to this many tokens, while its rows agree.
_AGREEING = 0.9  # It grows by a word if this share of its rows have that word next to it.
_REPEATED = 0.7  # A phrase is dropped if a better one with a word in common covers this share of its rows.
_FEWEST_ROWS = 3  # A phrase must be in this many rows of its class.
_FEWEST_TO_GROW = 8  # It must be in this many to grow.
_LEAST_LIFT = 2  # It must be this many times as frequent in its class as in the others.
_COMMON_WORDS = 300  # Pairs are looked for among this many of the commonest words.
_OF_PAIRS = 6000  # They are counted in at most this many rows.
_PURE = 0.85  # At least this share of a pair's rows must be of its class.
SURPRISING = 16.0  # A pair needs this log-likelihood ratio, which chance hardly gives among so many pairs.


@lru_cache(2**17)
def form_of(token: str) -> str:
    """The token folded, with every number as 0, so that ids of one pattern count as one phrase."""
    return re.sub(r"\d+", "0", fold(token))


class Phrase(NamedTuple):
    """Words side by side; or with a `gap`, two words anywhere: "…" in this order, "+" in either."""

    words: tuple[str, ...]
    gap: str = ""

    def mask(self, forms: Sequence[str]) -> np.ndarray:
        """The mask of the phrase's tokens in a text of these forms."""
        found, size = np.zeros(len(forms), bool), len(self.words)
        if self.gap and all(word in forms for word in self.words):
            if self.gap == "+" or forms.index(self.words[0]) < forms.index(self.words[1]):
                found[:] = [form in self.words for form in forms]
        elif not self.gap:
            for start in (place for place, form in enumerate(forms) if form == self.words[0]):
                found[start : start + size] |= tuple(forms[start : start + size]) == self.words
        return found


class Index:
    """Some texts, with the rows that have each run of a few words."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self.forms = [(*map(form_of, each.tokens),) for each in documents]
        forms = [form for own in self.forms for form in own]
        self._words = [*dict.fromkeys(forms)]
        self._numbers = {word: number for number, word in enumerate(self._words)}
        self._ids = np.array([self._numbers[form] for form in forms], np.int64)
        self._rows = np.repeat(np.arange(len(documents)), [*map(len, self.forms)])
        self._runs = [*map(self._presence, range(1, _LONGEST_COUNTED + 1))]

    def _presence(self, size: int) -> tuple[Any, np.ndarray]:
        """The [N, runs] matrix of which text has which run of `size` words, and where each run first is."""
        starts = np.flatnonzero(self._rows[size - 1 :] == self._rows[: max(len(self._rows) - size + 1, 0)])
        keys = sum(self._ids[starts + step] * len(self._words) ** step for step in range(size))
        _, first, runs = np.unique(keys, return_index=True, return_inverse=True)
        places, shape = (self._rows[starts], runs), (len(self.forms), len(first))
        return sparse.csc_matrix((np.ones(len(runs), bool), places), shape).astype(np.float32), starts[first]

    def rows_with(self, phrase: Phrase) -> np.ndarray:
        words = self._runs[0][0]
        rarest = min((words[:, self._numbers[word]].indices for word in phrase.words), key=len)
        return np.array([row for row in np.sort(rarest) if phrase.mask(self.forms[row]).any()], int)

    def common_words(self, count: int) -> np.ndarray:
        return np.argsort(-self._runs[0][0].getnnz(axis=0), kind="stable")[:count]

    def spelled(self, numbers: np.ndarray) -> tuple[str, ...]:
        return tuple(self._words[number] for number in numbers)

    def _grown(self, phrase: Phrase, rows: np.ndarray) -> Phrase:
        """The phrase extended by the words that its rows share, up to a whole signature or template."""
        places = [(self.forms[row], int(phrase.mask(self.forms[row]).argmax())) for row in rows[:200]]
        before, after = 0, len(phrase.words)
        for step in (1, -1) if len(rows) >= _FEWEST_TO_GROW else ():
            while len(phrase.words) < _LONGEST:
                offset = after if step > 0 else before - 1
                beside = Counter(forms[at + offset] for forms, at in places if 0 <= at + offset < len(forms))
                if not beside or beside.most_common(1)[0][1] < _AGREEING * len(places):
                    break
                word = beside.most_common(1)[0][0]
                grown = Phrase((*phrase.words, word) if step > 0 else (word, *phrase.words))
                if not any(grown.mask(forms).any() for forms, _ in places):
                    break
                phrase, before, after = grown, before - (step < 0), after + (step > 0)
        return phrase

    def phrases(self, own: np.ndarray, rest: np.ndarray, count: int) -> list[Phrase]:
        """The `count` phrases most frequent in the `own` rows and least in the `rest`. Both are masks."""
        ranked = []
        for size, (presence, places) in enumerate(self._runs, 1):
            inside, outside = (mask.astype(np.float32) @ presence for mask in (own, rest))
            lift = (inside / own.sum()) / ((outside + 2) / rest.sum())
            # A phrase of many classes is frequent in each, and decides none.
            worth = np.sqrt(inside) * np.log(lift.clip(1)) * inside / (inside + outside + 2)
            worth *= (inside >= _FEWEST_ROWS) & (lift >= _LEAST_LIFT)
            best = np.argsort(-worth, kind="stable")[: 4 * count]
            for run in best[worth[best] > 0]:
                ranked.append((-worth[run], size, self.spelled(self._ids[places[run] :][:size])))
        found: dict[Phrase, np.ndarray] = {}
        for *_, words in sorted(ranked):
            rows = self.rows_with(Phrase(words))
            rows = rows[own[rows]]
            alike = (theirs for other, theirs in found.items() if {*other.words} & {*words})
            if not any(np.isin(rows, theirs).mean() > _REPEATED for theirs in alike):
                found[self._grown(Phrase(words), rows)] = rows
            if len(found) == count:
                break
        return [*found]

    def _first_places(self, words: np.ndarray, count: int) -> np.ndarray:
        """[count, words]: where each word first is in each of the first texts, from 1. It is 0 if absent."""
        columns = np.full(len(self._words), -1)
        columns[words] = np.arange(len(words))
        tokens = np.flatnonzero((columns[self._ids] >= 0) & (self._rows < count))[::-1]
        places = np.zeros((count, len(words)), np.int32)
        places[self._rows[tokens], columns[self._ids[tokens]]] = tokens + 1
        return places

    def pairs(self, members: np.ndarray, known: np.ndarray) -> Iterator[tuple[int, Phrase]]:
        """For each of the [N, K] classes, its two words that say far more together than either does alone."""
        words, classes = self.common_words(_COMMON_WORDS), members.shape[1]
        places = self._first_places(words, min(len(self.forms), _OF_PAIRS))
        both = np.hstack([members, known])[: len(places)].astype(np.float32)
        # For each first word and later word, this counts the rows of each class and then its labelled rows.
        ordered = np.stack([(places[own > 0] > own[own > 0, None]).T @ both[own > 0] for own in places.T])
        with_word = (places > 0).T @ both + np.repeat([0.5, 1], classes)
        for column, shares in enumerate((with_word[:, :classes] / with_word[:, classes:]).T):
            counts, usual = ordered[..., column::classes], np.maximum.outer(shares, shares)
            # These are [2, words, words]: in this order, and in either.
            inside, rows = np.stack([counts, counts + counts.swapaxes(0, 1)]).transpose(3, 0, 1, 2)
            purity = inside / rows.clip(1)
            ratios = xlogy(inside, purity / usual) + xlogy(rows - inside, (1 - purity) / (1 - usual))
            ratios *= (purity >= _PURE) & (purity > usual)
            if ratios.max() >= SURPRISING:
                either, *two = np.unravel_index(ratios.argmax(), ratios.shape)
                yield column, Phrase(self.spelled(words[two]), "+" if either else "…")
