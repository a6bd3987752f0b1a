"""The interface of an encoder. Methods, the warm start and the judge know nothing else about one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp

from agr_jax.core.records import Array, Batch, Sizes
from agr_jax.settings.groups import EncoderSettings

# Adam moves each weight by about the learning rate. A word seen a few times needs larger steps than that.
EMBEDDING_GAIN = 10.0


@dataclass(frozen=True)
class Encoder(ABC):
    """A network that turns a masked text into F features for each token, and F for the whole text.

    A subclass writes `features`, `initial`, `prepare` and `encode`. It must keep two promises: a word whose
    mask is 0 has no effect on any feature, and neither has padding.

    Attributes:
        settings: `hidden_size`, `dropout` and `dtype`.
        sizes: `vector_size` is D. `learned_words` is the number of word ids to embed, or 0 where the batch
            brings frozen [B, T, D] `vectors`.
        tags: the number of values of `prepare`'s tag, or 0 if it gets none.
    """

    settings: EncoderSettings
    sizes: Sizes
    tags: int = 0

    # If so, it reads `batch.pieces`, finds the pretrained weights among its own, and is fine-tuned gently.
    pretrained: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def features(cls, settings: EncoderSettings) -> int:
        """F."""

    @abstractmethod
    def initial(self, key: Array) -> dict[str, Any]:
        """The first weights, by name. One with `tags` has all the weights of one without, and its own."""

    @abstractmethod
    def prepare(self, weights: dict[str, Any], batch: Batch, tag: Array | None) -> Any:
        """Whatever does not depend on the mask. A step reads one batch many times, and prepares it once.

        `tag` is a [B] integer that is told to the encoder with each text, or None.
        """

    @abstractmethod
    def encode(self, prepared: Any, mask: Array, segments: Array | None) -> Array:
        """[B, T, F] features.

        Args:
            prepared: what `prepare` returned.
            mask: [B, T] from 0 to 1, how much of each word is shown. Its gradient trains the generator.
            segments: [B, T], 1 on a token that ends a segment, which is read apart from the others; or None.
        """

    def pool(self, prepared: Any, mask: Array, valid: Array) -> Array:
        """[B, F] features of the whole text: by default the maximum over the [B, T] real tokens."""
        features = self.encode(prepared, mask, None)
        highest = jnp.max(features, axis=1, where=valid[..., None] > 0, initial=jnp.finfo(features.dtype).min)
        return jnp.where(valid.any(axis=1, keepdims=True), highest, 0)

    def raw_pool(self, prepared: Any, mask: Array, valid: Array) -> Array:
        """`pool`, from before any normalisation, so that its size says something. N2R reads it."""
        return self.pool(prepared, mask, valid)

    def halves(self) -> tuple["Encoder", "Encoder"]:
        """Encoders of its lower and of its upper layers. One without layers gives itself twice."""
        return self, self

    @classmethod
    def kernel(cls, settings: EncoderSettings) -> tuple[str, str]:
        """For the log: the name of the code that runs, and a warning if it is needlessly slow."""
        return "xla", ""

    @classmethod
    def skips_padding(cls, settings: EncoderSettings) -> bool:
        """If so, batches are padded to fewer widths, and fewer programs are compiled."""
        return False
