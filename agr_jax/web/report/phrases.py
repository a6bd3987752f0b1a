"""The phrases that each class selects most."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from agr_jax.core.masks import spans_of
from agr_jax.core.tokenizer import is_word
from agr_jax.inference.results import TargetResult

_PHRASES_A_CLASS = 10  # the most that a page lists
_PHRASE_LENGTHS = (2, 3, 4)  # in words
# An English phrase that begins or ends in one of these is half of a thought. Negations are not among them.
_JOINING_WORDS = (
    "a an the and or but of with to in on at for from as this it its i is was are were has had 's"
)
_JOINING = frozenset(_JOINING_WORDS.split())
_TYPICAL = 2  # A phrase is listed if its class selects it at this many times the other classes' rate.
_SAME_PHRASE = 0.7  # A phrase is dropped if a longer one that contains it is selected this share as often.


def _phrases(prediction: TargetResult) -> Iterator[str]:
    """Yields runs of a few selected words that no punctuation divides, or else a span's single words."""
    tokens = prediction.document.tokens
    for start, end in spans_of(prediction.mask & np.array([*map(is_word, tokens)], bool)):
        words = [token.lower() for token in tokens[start:end]]
        runs = [words[first : first + n] for n in _PHRASE_LENGTHS for first in range(len(words) - n + 1)]
        phrases = [" ".join(run) for run in runs if _JOINING.isdisjoint((run[0], run[-1]))]
        yield from phrases or (word for word in words if word not in _JOINING)


def _is_part(phrase: str, count: int, others: Sequence[tuple[str, int]]) -> bool:
    """Whether a longer phrase has it, and is selected nearly as often."""
    longer = (times for other, times in others if other != phrase and f" {phrase} " in f" {other} ")
    return any(times >= _SAME_PHRASE * count for times in longer)


def top_phrases(predictions: Sequence[TargetResult]) -> dict[str, list[tuple[str, int]]]:
    """Returns each predicted class's typical phrases, with the number of texts in which each is selected."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    sizes, overall = Counter(prediction.label for prediction in predictions), Counter[str]()
    for prediction in predictions:
        found = set(_phrases(prediction))
        counts[prediction.label].update(found)
        overall.update(found)
    top = {}
    for name in sorted(counts):
        others = len(predictions) - sizes[name]
        typical = [
            (phrase, count)
            for phrase, count in counts[name].items()
            if count * others >= _TYPICAL * (overall[phrase] - count) * sizes[name]
        ]
        typical.sort(key=lambda pair: (-pair[1], -len(pair[0]), pair[0]))
        leading = typical[: 20 * _PHRASES_A_CLASS]
        top[name] = [pair for pair in leading if not _is_part(*pair, leading)][:_PHRASES_A_CLASS]
    return top
