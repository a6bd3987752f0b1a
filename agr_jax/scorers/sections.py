"""Which label column each part of a text speaks of, found without human marks.

A generator for one label cannot tell its words from those of a correlated one, so its logits start from these
log-odds. They come from a chain of sections where texts have one on every target, and else from cue words.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.facts import Target
from agr_jax.core.tokenizer import fold, hashed
from agr_jax.scorers import section_chain, section_cues
from agr_jax.text.texts import Texts, some_rows
from agr_jax.text.vocabulary import Vocabulary

log = logging.getLogger("agr_jax")

_FEWEST_USES, _MOST_WORDS, _MOST_WEIGHTS = 5, 10_000, 2_000_000
_TOKENS_FOR_CUES, _TOKENS_TO_JUDGE = 6_000_000, 300_000
_ANCHORING, _FEW_TEXTS = 0.1, 2000  # more labels than that can place the sections themselves
_COMPANY_IN_ANCHORS, _COMPANY = 0.2, 0.4
_UNEVEN = 0.51, 0.57  # between these, the cues take over
_LEAST_TRUST, _OF_A_FULL_STOP = 0.1, 0.1
_LEAST_SHARE, _LEAST_NEARNESS, _CUE_GAIN, _CUED_SHARE = 1e-3, 0.01, 2.0, 0.15


def _word_keys(forms: Sequence[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashed(fold(form)) for form in forms), "<u8")


def _anchors(cues: np.ndarray, texts: Texts) -> np.ndarray:
    """Centred and scaled, so that each target has the same pull and none gains by growing."""
    usual = np.bincount(texts.tokens, minlength=len(cues)) @ cues / len(texts.tokens)
    return _ANCHORING * min(1, _FEW_TEXTS / len(texts)) * (cues - usual) / usual.clip(1e-9)  # type: ignore[no-any-return]


def _cued(texts: Texts, cues: np.ndarray) -> np.ndarray:
    """[tokens, A], above 0. A full stop says nothing, and a long text has more cues by chance."""
    is_full_stop = np.logical_and(texts.breaks, ~texts.words)
    near = section_cues.nearness(texts, cues) * np.where(is_full_stop, _OF_A_FULL_STOP, 1)[:, None]
    return (near + _LEAST_NEARNESS) / np.sqrt(np.repeat(texts.lengths, texts.lengths))[:, None]  # type: ignore[no-any-return]


def _unevenness(won: np.ndarray, texts: Texts) -> float:
    """How much the median target's share varies between texts, over its mean. The chain assumes little."""
    shares = np.array([own.mean(axis=0) for own in texts.each(won) if len(own)])
    return float(np.median(shares.std(axis=0) / shares.mean(axis=0).clip(1e-9)))


class Sections(NamedTuple):
    """Words go by hash, as the n-grams' do. Row 0 of the weights is for all rare words."""

    keys: np.ndarray  # rising
    weights: dict[str, np.ndarray]  # of the chain
    targets: int  # how many of its states, from the first, stand for one
    cues: np.ndarray | None = None  # [words, A], where the chain is not trusted alone
    levels: Any = None  # [A], the nearness to cues that has even odds
    trust: Any = 1.0  # in the chain, from 0 to 1

    @classmethod
    def fit(cls, texts: Texts, targets: Sequence[Target], vocabulary: Vocabulary, steps: int) -> "Sections":
        keys, forms, of_form = np.unique(_word_keys(texts.forms), return_index=True, return_inverse=True)
        uses, counts = np.bincount(of_form[texts.form_ids]), [len(each.classes) for each in targets]
        most = min(
            int(np.sum(uses >= _FEWEST_USES)), _MOST_WORDS, _MOST_WEIGHTS // (len(counts) * max(counts))
        )
        kept = np.sort(np.argsort(-uses, kind="stable")[:most])
        model = cls(keys[kept], {}, len(counts))
        texts = model._reading(texts)
        if len(targets) == 1:  # there is no other label to set its words apart from
            return model._replace(weights=section_chain.fit(texts, counts[0], np.zeros((most + 1, 1)), steps))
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

    def _reading(self, texts: Texts) -> Texts:
        """With its own ids for the words, and nothing else to pad."""
        keys = _word_keys(texts.forms)
        ids = np.where(np.isin(keys, self.keys), 1 + np.searchsorted(self.keys, keys), 0).astype(np.int32)
        unread: Any = dict.fromkeys(
            ("queries", "inputs", "marks", "sections", "targets", "shared", "overlap")
        )
        return replace(texts, tokens=ids[texts.form_ids], **unread)

    def with_log_odds(self, texts: Texts) -> Texts:
        """With the log-odds that each token speaks of each target."""
        own, trust = self._reading(texts), float(self.trust)
        won = section_chain.won(self.weights, own, int(self.targets))
        log_odds = max(trust, _LEAST_TRUST) * np.log((won + _LEAST_SHARE) / (1 + _LEAST_SHARE - won))
        if self.cues is not None:
            log_odds += (1 - trust) * _CUE_GAIN * np.log(_cued(own, self.cues) / self.levels)
        return replace(texts, sections=log_odds.astype(np.float16))
