"""Raw text to tokens, in the manner of the benchmarks and of GloVe: `was n't`, `off-white`, `4.5`."""

import hashlib
import re
import sys
import unicodedata
from collections.abc import Iterable

import regex

# Alternatives are tried in order. W starts a word, C continues one, Q is an apostrophe.
_TEMPLATE = r"""(
    [A-Za-z]++(?=[,.]?[ ]) | [,.](?=[ ])        # most tokens, decided without looking back
  | (?i:https?://|www\.)[!#-;=?-~]*[A-Za-z0-9/] # a web address, less the punctuation after it
  | (?:[A-Za-z]\.){{2,8}}+(?!{C})               # U.S., e.g.
  | (?i:n{Q}t|{Q}(?:s|m|d|re|ve|ll))(?!{C})
  | {W}{C}*(?=(?i:n{Q}t)(?!{C}))                # the `was` of `wasn't`
  | {W}{C}*+(?:
        (?:[-/&] | (?<=[0-9])[.,:](?=[0-9]) | {Q}(?!(?i:s|m|d|re|ve|ll)(?!{C})))
        {W}{C}*+(?!(?<=[nN]){Q}[tT](?!{C}))
    )*+
  | \.{{2,}} | -{{2,}} | `` | ''
  | {OTHER}
)"""
_APOSTROPHES = "['`’´]"

# `re` is three times as fast as `regex`, but knows neither scripts nor grapheme clusters.
# It serves texts of Latin and Cyrillic letters and common punctuation, where the two agree.
_NOT_SIMPLE = re.compile("[^\x00-\xac\xae-\u024f\u0400-\u0482\u2010-\u2027€]")
_SIMPLE = re.compile(
    r"(?![\x00-\x20\x7f-\xa0])" + _TEMPLATE.format(W=r"\w", C=r"\w", Q=_APOSTROPHES, OTHER="."), re.VERBOSE
)
# Scripts written without spaces fall through to one token a character, as emoji do. Stored vocabularies
# depend on this list, so it cannot follow that of `nn.transformer.phrases`.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_GENERAL = regex.compile(
    r"(?![\s\p{Cc}\u200b\ufeff])"
    + _TEMPLATE.format(
        W=rf"[[\p{{L}}\p{{N}}_]--[{_UNSPACED}]]",
        C=rf"[[\p{{L}}\p{{N}}\p{{M}}_\u00ad\u200c\u200d]--[{_UNSPACED}]]",
        Q=_APOSTROPHES,
        # \X alone is slow on a run of flag emoji, and joins some Arabic signs to the space after them.
        OTHER=r"\p{Regional_Indicator}{2}|\p{GCB=Prepend}|\X",
    ),
    regex.VERBOSE | regex.VERSION1,
)
_ODD_APOSTROPHE = re.compile(r"’|[`´](?=\w)")


def _pattern(text: str) -> re.Pattern[str]:
    return _SIMPLE if text.isascii() or not _NOT_SIMPLE.search(text) else _GENERAL


def interned(tokens: Iterable[str]) -> tuple[str, ...]:
    """Shares one string among all uses of a word, so that a token costs 8 bytes and not 60."""
    return tuple(map(sys.intern, tokens))


def split_tokens(text: str) -> tuple[str, ...]:
    """A text's tokens. Only white space and control characters are left out."""
    return interned(_pattern(text).findall(text))


def is_word(token: str) -> bool:
    return any(map(str.isalnum, token))


def hashed(word: str) -> bytes:
    """A word's eight-byte hash, so that a stored model holds no phrase of its training texts."""
    return hashlib.blake2b(word.encode(errors="surrogatepass"), digest_size=8).digest()


def fold(token: str) -> str:
    """The form under which a token is looked up when its exact form is unknown."""
    token = token.lower()
    if token.isascii() and "`" not in token:
        return token
    return unicodedata.normalize("NFC", _ODD_APOSTROPHE.sub("'", token))
