"""The cues of a data set, by its held-out model, and those of a trained run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import try_to_load_from_cache
from scipy.special import expit

from agr_jax.config import Config
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.text.hub import EXAMPLE
from agr_jax.evaluation.audit.cues import Class, Cue, Encoding, Tester, vectors_of
from agr_jax.evaluation.audit.held_out import HeldOut
from agr_jax.evaluation.audit.phrases import SURPRISING, Phrase, form_of
from agr_jax.inference.evidence import log_odds
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents, Masks, Scorer
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.pieces import Tokenizer
from agr_jax.nn.transformer import defaults
from agr_jax.nn.transformer.encoder import Transformer

# These three budgets count tokens.
_COUNTED = 1_500_000  # Phrases are counted in a sample of this size.
_OF_AUDIT = (45_000, 180_000)  # To test the cues, an audit's model reads an amount within these limits.
_OF_A_RUN = 60_000  # To test the cues, a trained run's model reads this much.
_WEIGHTS = np.linspace(0, 12, 49)  # These weights, in log-odds, are tried for a pair of words.
_SPREAD = 4.0  # This is the standard deviation of the normal prior on that weight.


@dataclass(frozen=True, eq=False)
class _WithPairs:
    """Adds weights for pairs of distant words, which the default model cannot learn but another could."""

    scorer: Scorer
    pairs: Sequence[tuple[Class, Phrase, float]]

    def __call__(self, documents: Documents, masks: Masks) -> np.ndarray:
        logits = np.array(self.scorer(documents, masks))
        for own, document, mask in zip(logits, documents, masks, strict=True):
            forms = [*map(form_of, compress(document.tokens, mask))]
            for about, phrase, weight in self.pairs:
                own[about.target, about.label] += weight * phrase.mask(forms).any()
        return logits


def _weight(about: Class, rows: np.ndarray, logits: np.ndarray) -> float:
    """The weight of a pair on its rows' held-out log-odds. It is 0 unless the gain reaches SURPRISING."""
    rows = rows[(about.own | about.rest)[rows]]
    leads = log_odds(logits[rows, about.target], np.full(len(rows), about.label), None)
    chances = expit(np.where(about.own[rows], 1, -1) * (leads + _WEIGHTS[:, None]))
    gains = np.log(chances + 1e-12).sum(axis=1) - (_WEIGHTS / _SPREAD) ** 2 / 2
    return float(_WEIGHTS[gains.argmax()]) if gains.max() - gains[0] >= SURPRISING else 0.0


def _some(documents: Sequence[Document], rows: np.ndarray, tokens: float) -> np.ndarray:
    rows = np.random.default_rng(0).permutation(rows)
    return rows[: 1 + np.searchsorted(np.cumsum([len(documents[row].tokens) for row in rows]), tokens)]


def of_data(found: HeldOut) -> dict[str, list[Cue]]:
    rows = _some(found.documents, found.sampled, _COUNTED)
    explainer, documents = found.explainer, found.documents.take(rows)
    encoding = found.encoder, np.arange(len(rows)), found.vectors[rows]
    tester = Tester(explainer, [*documents], lambda: encoding)
    blend: Any = explainer.scorer
    summed = blend.summed({name: own[rows] for name, own in found.parts.items()}, documents.folds)
    logits, weighed = explainer.normalised(summed, documents), []
    for place, pair in tester.pairs.items():
        if weight := _weight(tester.classes[place], tester.index.rows_with(pair), logits):
            weighed.append((tester.classes[place], pair, weight))
    tester.explainer = replace(explainer, scorer=_WithPairs(blend, weighed))
    return tester.cues(np.clip(found.budget / 2, *_OF_AUDIT))


@cache
def _pretrained(name: str) -> SentenceEncoder | None:
    try:
        config = defaults.of_model(Config(method=DEFAULT_METHOD, encoder=name))
        start = Transformer.fetch(config)
    except AgrError:
        return None
    return SentenceEncoder(start.weights, Tokenizer(start.splitter, False), config)


def _encoder_of(explainer: Explainer) -> SentenceEncoder | None:
    """An untuned encoder, since tuning may have taught one the shortcut. None if it needs a download."""
    config = explainer.history and explainer.history.config
    if config and config.method == DEFAULT_METHOD and not explainer.history.step and not config.agent_from:  # type: ignore[union-attr]
        own = explainer.scorer.parts["head"].encoder  # type: ignore[attr-defined]
        return replace(own, tokenizer=Tokenizer(own.tokenizer.splitter, False))  # type: ignore[no-any-return]
    cached = try_to_load_from_cache(EXAMPLE, "model.safetensors")
    return _pretrained(f"hf:{Path(cached).parent}") if isinstance(cached, str) else None


def of_run(explainer: Explainer, examples: Sequence[Document]) -> dict[str, list[Cue]]:
    """The phrases are found in these labelled texts, and tested on the run's own model."""
    distinct = {(each.tokens, each.query): each for each in examples if each.is_labelled}.values()
    seen = [each for each in map(explainer.redaction.seen, distinct) if each.tokens]
    documents = [seen[row] for row in _some(seen, np.arange(len(seen)), _COUNTED // 3)]

    def encoded() -> Encoding | None:
        if (encoder := _encoder_of(explainer)) is None:
            return None
        rows = _some(documents, np.arange(len(documents)), _OF_A_RUN)
        return encoder, rows, vectors_of(encoder, [documents[row] for row in rows])

    return Tester(explainer, documents, encoded).cues(_OF_A_RUN) if documents else {}
