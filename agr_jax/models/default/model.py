"""The default model's arrays, put together as an explainer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from agr_jax.config import Config
from agr_jax.core.facts import DataFacts, columns_of
from agr_jax.inference.blend import Blend, Frequencies
from agr_jax.inference.decoders import Share, Sufficient
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents, Masks, Scorer
from agr_jax.inference.spans import by_evidence
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.generator import WordGenerator
from agr_jax.models.default.head import HeadScorer, KernelHead
from agr_jax.models.default.marker import Marker
from agr_jax.models.default.ngrams import Ngrams, NgramScorer
from agr_jax.models.default.pieces import Tokenizer
from agr_jax.models.default.typicality import Typicality
from agr_jax.nn.transformer.pretrained import Pretrained

# On dev texts, removing a token that has a smaller share of the evidence hardly improved on its estimate.
_LEAST_CHECKED = 0.25


@dataclass(frozen=True, eq=False)
class DefaultParts:
    """`arrays` has `encoder`, `head`, `ngrams` and `limits`, and `baseline` if multi-label.

    Its ranker is a `generator`, perhaps with `sections`, or a `marker`. A model of format 3 may have none.
    """

    config: Config
    facts: DataFacts
    arrays: Mapping[str, Any]
    ready: SentenceEncoder | None = None  # A fit has its encoder already, and need not build it again.

    @cached_property
    def encoder(self) -> SentenceEncoder:
        if self.ready:
            return self.ready
        start = Pretrained(**self.arrays["encoder"])
        return SentenceEncoder(start.weights, Tokenizer(start.splitter, self.facts.sizes.paired), self.config)

    def _widened(self, part: str) -> dict[str, Any]:
        return {**self.arrays[part], "weights": self.arrays[part]["weights"].astype(np.float32)}

    @cached_property
    def _ngrams(self) -> NgramScorer:
        return NgramScorer(
            Ngrams(**self._widened("ngrams")), self.encoder.tokenizer, columns_of(self.facts.targets)
        )

    def explainer(self) -> Explainer:
        """The explainer before its blend, calibration and tables are fitted on held-out texts."""
        config, targets = self.config, self.facts.weighed(self.config.class_weight)
        has_generator = "generator" in self.arrays
        generator = WordGenerator.of(self.encoder, self.arrays, config) if has_generator else None
        if generator and not config.supervise:  # Under --supervise, only the marks say what to select.
            generator = replace(generator, sizes=self._ngrams.sizes, rows=sum(targets[0].counts))
        weights, reader = KernelHead(**self._widened("head")), generator.reader if generator else None
        head = HeadScorer(self.encoder, weights, columns_of(targets), reader)
        sparsities = [own or config.sparsity for own in self.facts.sizes.sparsities or [0] * len(targets)]
        share = Share(sparsities, config.unit)
        marker = Marker(self.encoder, self.arrays["marker"]) if "marker" in self.arrays else None
        parts: dict[str, Scorer] = {"head": head, "ngrams": self._ngrams, "frequencies": Frequencies(targets)}
        typicality = Typicality(head, self._ngrams, self.arrays.get("limits", np.zeros((0, 3))))
        return Explainer.of(
            Blend(parts, typicality=typicality),
            targets,
            ranker=marker or generator or by_evidence,
            selects_first=has_generator,
            share=share,
            sufficient=Sufficient(
                config.unit, share if marker else None, has_generator and self.facts.sizes.paired
            ),
            keywords=head.keywords,
            least_checked=_LEAST_CHECKED * has_generator,
            decode=config.decode,
            coverage=config.coverage,
            multi_label=self.facts.multi_label,
            paired=self.facts.sizes.paired,
        )

    def _baseline(self, documents: Documents, masks: Masks) -> np.ndarray:
        shifts = self.arrays["baseline"][documents.folds, :, None] * [0, 1] if self.facts.multi_label else 0
        return self._ngrams(documents, masks) + shifts

    def _query_baseline(self, documents: Documents, masks: Masks) -> np.ndarray:
        return self._baseline(documents, [np.zeros_like(mask) for mask in masks])

    @property
    def references(self) -> dict[str, Scorer]:
        """The baselines to compare with. They use the n-grams, as TF-IDF would store training words."""
        of_pairs = {"query_baseline": self._query_baseline} if self.facts.sizes.paired else {}
        return {"baseline": self._baseline, **of_pairs}
