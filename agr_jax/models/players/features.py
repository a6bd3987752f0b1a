"""Turns documents into the arrays that a run's networks read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from agr_jax.core.documents import Document
from agr_jax.core.facts import DataFacts, labels_of
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.core.text.texts import EncodedTexts
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.inference.protocol import Documents
from agr_jax.models.players.sections import Sections
from agr_jax.nn.base import Start


@dataclass(frozen=True, eq=False)
class Features:
    facts: DataFacts
    vocabulary: Vocabulary
    start: Start | None = None  # a pretrained encoder's tokenizer and first weights
    settings: EncoderSettings = field(default_factory=EncoderSettings)
    sections: Sections | None = None

    def __call__(self, documents: Sequence[Document]) -> EncodedTexts:
        texts = EncodedTexts.encode(documents, self.vocabulary, labels_of(documents, self.facts.targets))
        if self.facts.sizes.paired:
            texts = texts.with_queries(documents, self.vocabulary)
        if self.start:
            texts = replace(texts, inputs=self.start.inputs(documents, texts, self.settings))
        return self.sections.with_log_odds(texts) if self.sections else texts

    def of(self, documents: Documents) -> EncodedTexts:
        """Encodes each document once, however often it is asked for."""
        return documents.prepared(self).take(documents.rows)
