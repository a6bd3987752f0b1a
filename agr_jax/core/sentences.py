"""Where sentences end. Typed text follows Unicode's classes of characters (UAX 29), less abbreviations.

Unicode sees no end before a small letter. People often write without capitals, so here that holds only after
an abbreviation, or where no space follows.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import regex

from agr_jax.core.documents import Document
from agr_jax.core.tokenizer import is_word

# These end a sentence in texts that came as tokens. The benchmarks' published figures rest on this list.
_MARKS = frozenset([".", "!", "?", "..", "...", "…", "!!", "!!!", "?!", "。", "！", "？", "।", "؟"])
_TERMINAL = regex.compile(r"[\p{SB=STerm}\p{SB=ATerm}…]+")
# This finds what tokens do not show: a line break, a bracket or quote after a mark, and `example.com`.
_LAYOUT = re.compile(
    r"""[\n\r\v\f\x85\u2028\u2029.!?…。！？]
        (?: (?<=[\n\r\v\f\x85\u2028\u2029])(?P<line>)
          | (?P<closed>[)\]"'”’»]+(?!\w) | [」』）”]+)
          | (?<=\w\.)(?P<inner>)(?=[a-z]) )""",
    re.VERBOSE,
)
_TITLES = "mr mrs ms mx messrs mme mlle dr prof rev hon gov sen capt lt sgt st mt vs cf ph"
_ABBREVIATIONS = (
    "etc eg ie approx esp incl inc ltd corp co dept jr sr ave blvd rd apt oz lb lbs ft "
    "jan feb apr aug sep sept oct nov dec"
)
_BEFORE_NUMBERS = "no nos nr fig vol p pp ref tel ext"
# Whether the sentence goes on after each word and its full stop, by the next token's first character.
_GOES_ON = (
    dict.fromkeys(_TITLES.split(), str.isalnum)
    | dict.fromkeys(_ABBREVIATIONS.split(), lambda first: not first.isupper())
    | dict.fromkeys(_BEFORE_NUMBERS.split(), str.isdigit)
)


def sentence_ends(
    documents: Sequence[Document], lengths: np.ndarray, forms: Sequence[str], form_ids: np.ndarray
) -> np.ndarray:
    """Whether each token ends a sentence, for the first `lengths` tokens of each document, end to end.

    `form_ids` are those tokens, as places in `forms`.
    """
    is_typed = np.repeat(np.array([document.raw is not None for document in documents], bool), lengths)
    listed = np.array([form in _MARKS for form in forms], bool)
    terminal = np.array([bool(_TERMINAL.fullmatch(form)) for form in forms], bool)
    ends = np.where(is_typed, terminal[form_ids], listed[form_ids])

    stops = np.cumsum(lengths)
    may_be_short = np.array([form.lower() in _GOES_ON or _is_initial(form) for form in forms], bool)
    words = np.flatnonzero(may_be_short[form_ids[:-1]] & ends[1:] & is_typed[:-1])
    for word, row in zip(words, np.searchsorted(stops, words, "right"), strict=True):
        place = word - stops[row] + lengths[row]
        if word + 1 < stops[row] and _is_abbreviated(*documents[row].tokens[place : place + 3]):
            ends[word + 1] = False

    for document, stop, length in zip(documents, stops, lengths, strict=True):
        if document.raw is not None:
            _follow_layout(document, ends[stop - length : stop])
    return ends


def ends_and_words(document: Document) -> tuple[np.ndarray, np.ndarray]:
    """For each token of one document: whether it ends a sentence, and whether it is a word."""
    length = len(document.tokens)
    ends = sentence_ends([document], np.array([length]), document.tokens, np.arange(length))
    return ends, np.array([*map(is_word, document.tokens)], bool)


def _is_initial(word: str) -> bool:
    return len(word) == 1 and word.isupper() and word != "I"


def _is_abbreviated(word: str, mark: str, following: str = "") -> bool:
    goes_on = str.isalpha if _is_initial(word) else _GOES_ON[word.lower()]
    return mark == "." and bool(following) and goes_on(following[0])


def _follow_layout(document: Document, ends: np.ndarray) -> None:
    """Corrects the ends of one text's first tokens, in place."""
    places = [*_LAYOUT.finditer(document.text)]
    starts = [start for start, _ in document.offsets[: len(ends) + 1]] if places else []
    for place in places:
        first, last = (bisect_left(starts, edge) - 1 for edge in (place.start() + 1, place.end()))
        if first < 0 or last >= len(ends):
            continue
        is_end = place.lastgroup == "line" or (place.lastgroup == "closed" and ends[first])
        ends[first] = False
        ends[last] = is_end
