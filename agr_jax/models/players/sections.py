"""Finds which label column each part of a text speaks of, without human rationales.

A generator for one label cannot tell its words from those of a correlated label, so its logits start from
these log-odds. They come from a CRF, the chain, if texts have a section on every target, and else from cues.
On Beer, that does far better than describing the aspect in words, so there is no option for a description.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.facts import Target
from agr_jax.core.log import log
from agr_jax.core.text.texts import EncodedTexts, some_rows
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.core.tokenizer import fold, hashed
from agr_jax.models.ngrams import commonest
from agr_jax.models.players import section_chain, section_cues

_FEWEST_USES = 5  # A word needs this many uses to get weights of its own.
_MOST_WORDS = 10_000  # Only this many of the commonest words get them.
_MOST_WEIGHTS = 2_000_000  # Fewer words do if words × targets × classes would exceed this.
_TOKENS_FOR_CUES = 6_000_000  # the size of the sample in which the cues are found
_TOKENS_TO_JUDGE = 300_000  # the size of the sample on which the chain's unevenness is measured
_ANCHORING = 0.1  # how strongly the chain's targets are drawn to their cues
_FEW_TEXTS = 2000  # Beyond this many texts that pull weakens, since the labels can place the sections alone.
_COMPANY_IN_ANCHORS = 0.2  # In that pull, a word that keeps the cues company counts this share of a cue.
_COMPANY = 0.4  # It counts this share where the log-odds come from the cues themselves.
_UNEVEN = 0.51, 0.57  # Over this range of unevenness, cues replace the chain. It was set on Beer and Hotel.
_LEAST_TRUST = 0.1  # The chain's log-odds keep this weight even then.
_OF_A_FULL_STOP = 0.1  # A sentence's closing mark says nothing, so it gets only this share of the nearness.
_LEAST_SHARE = 1e-3  # This is added to the chain's probabilities, to keep their log-odds finite.
_LEAST_NEARNESS = 0.01  # This is added to the nearness to cues, to keep its logarithm finite.
_CUE_GAIN = 2.0  # the factor from that logarithm to log-odds
_CUED_SHARE = 0.15  # The cues give each target better than even odds on this share of the tokens.


def _word_keys(forms: Sequence[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashed(fold(form)) for form in forms), "<u8")


def _anchors(cues: np.ndarray, texts: EncodedTexts) -> np.ndarray:
    """Centres and scales the cues, so that each target has the same pull and none gains by growing."""
    usual = np.bincount(texts.tokens, minlength=len(cues)) @ cues / len(texts.tokens)
    return _ANCHORING * min(1, _FEW_TEXTS / len(texts)) * (cues - usual) / usual.clip(1e-9)  # type: ignore[no-any-return]


def _cued(texts: EncodedTexts, cues: np.ndarray) -> np.ndarray:
    """Returns the [tokens, A] nearness to cues, less in a long text, which has more cues by chance."""
    is_full_stop = np.logical_and(texts.breaks, ~texts.words)
    near = section_cues.nearness(texts, cues) * np.where(is_full_stop, _OF_A_FULL_STOP, 1)[:, None]
    return (near + _LEAST_NEARNESS) / np.sqrt(np.repeat(texts.lengths, texts.lengths))[:, None]  # type: ignore[no-any-return]


def _unevenness(won: np.ndarray, texts: EncodedTexts) -> float:
    """Returns sd / mean of a target's share of a text, for the median target. The chain assumes it is low."""
    shares = np.array([own.mean(axis=0) for own in texts.each(won) if len(own)])
    return float(np.median(shares.std(axis=0) / shares.mean(axis=0).clip(1e-9)))


class Sections(NamedTuple):
    """The fitted sections. Words are stored as hashes, and row 0 of each table is for all rare words."""

    keys: np.ndarray  # the words' hashes, sorted
    weights: dict[str, np.ndarray]  # the chain's weights
    targets: int  # The chain's first states, this many, stand for targets, and the rest for "none".
    cues: np.ndarray | None = None  # [words, A], where the chain is not trusted alone
    levels: Any = None  # [A]: the nearness to cues at which a token has even odds
    trust: Any = 1.0  # the chain's weight against the cues, from 0 to 1

    @classmethod
    def fit(
        cls, texts: EncodedTexts, targets: Sequence[Target], vocabulary: Vocabulary, steps: int
    ) -> "Sections":
        keys, forms, of_form = np.unique(_word_keys(texts.forms), return_index=True, return_inverse=True)
        uses, counts = np.bincount(of_form[texts.form_ids]), [len(each.classes) for each in targets]
        most = min(_MOST_WORDS, _MOST_WEIGHTS // (len(counts) * max(counts)))
        kept = commonest(uses, np.flatnonzero(uses >= _FEWEST_USES), most)
        model = cls(keys[kept], {}, len(counts))
        texts = model._reading(texts)
        if len(targets) == 1:  # Cues need other labels to set a label's words apart from.
            anchors = np.zeros((len(kept) + 1, 1))
            return model._replace(weights=section_chain.fit(texts, counts[0], anchors, steps))
        words = ["", *(fold(texts.forms[form]) for form in forms[kept])]
        named = section_cues.like_names(words, [each.name for each in targets], vocabulary)
        many, few = (
            texts.take(some_rows(texts.lengths, texts.labels, tokens)).packed()
            for tokens in (_TOKENS_FOR_CUES, _TOKENS_TO_JUDGE)
        )
        cues, company = section_cues.fit(many, counts, named)
        anchors = _anchors(cues + _COMPANY_IN_ANCHORS * company, texts)
        model = model._replace(weights=section_chain.fit(texts, max(counts), anchors, steps))
        uneven = _unevenness(section_chain.won(model.weights, few, len(counts)), few)
        log.debug("The sections' sizes vary by %.2f of their mean.", uneven)
        if (trust := np.interp(uneven, _UNEVEN, (1, 0))) == 1:
            return model
        log.info("Not every text has a section on every target, so each target goes by its cue words.")
        cues = (cues + _COMPANY * company).astype(np.float32)
        levels = np.quantile(_cued(few, cues), 1 - _CUED_SHARE, axis=0)
        return model._replace(cues=cues, levels=np.float32(levels), trust=trust)

    def _reading(self, texts: EncodedTexts) -> EncodedTexts:
        """Returns the texts with this model's word ids, and without the fields that it does not read."""
        keys = _word_keys(texts.forms)
        ids = np.where(np.isin(keys, self.keys), 1 + np.searchsorted(self.keys, keys), 0).astype(np.int32)
        unread: Any = dict.fromkeys(
            ("queries", "inputs", "marks", "sections", "targets", "shared", "overlap")
        )
        return replace(texts, tokens=ids[texts.form_ids], **unread)

    def with_log_odds(self, texts: EncodedTexts) -> EncodedTexts:
        """Adds to the texts the log-odds that each token speaks of each target."""
        own, trust = self._reading(texts), float(self.trust)
        won = section_chain.won(self.weights, own, int(self.targets))
        log_odds = max(trust, _LEAST_TRUST) * np.log((won + _LEAST_SHARE) / (1 + _LEAST_SHARE - won))
        if self.cues is not None:
            log_odds += (1 - trust) * _CUE_GAIN * np.log(_cued(own, self.cues) / self.levels)
        return replace(texts, sections=log_odds.astype(np.float16))
