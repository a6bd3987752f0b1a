"""The interface of an encoder. Methods, the warm start and the judge know nothing else about one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import jax.numpy as jnp
import numpy as np

from agr_jax.core.arrays import Array, Batch, Sizes
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import EncoderSettings
from agr_jax.core.text.texts import EncodedTexts, EncoderInputs

# Learned embeddings are scaled by this, since a rarely seen word needs larger steps than Adam's usual ones.
EMBEDDING_GAIN = 10.0


class Start(Protocol):
    """What a pretrained encoder starts from. A run keeps it, and so needs the Hub only once."""

    @property
    def weights(self) -> dict[str, Any]:
        """The pretrained weights, which never change. `prepare` gets them under the key PRETRAINED."""

    def arrays(self) -> dict[str, Any]:
        """The arrays to store, from which `Encoder.started` makes this again."""

    def inputs(
        self, documents: Sequence[Document], texts: EncodedTexts, settings: EncoderSettings
    ) -> EncoderInputs:
        """What goes in `batch.inputs`. `texts` are the documents, encoded and perhaps cut."""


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

    # A pretrained encoder is named by --encoder=hf:MODEL, and implements `fetch` and `started`.
    pretrained: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def features(cls, settings: EncoderSettings) -> int:
        """F, the number of features for each token."""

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

    def stepped(
        self, weights: Any, direction: Any, rate: Any, config: Any, progress: Array
    ) -> tuple[Any, Any]:
        """The rate and the direction that it trains with, from the stage's rate and Adam's direction."""
        return rate, direction

    @classmethod
    def checked(cls, config: Any) -> Any:
        """A Config with the defaults that follow from the encoder alone."""
        for name in (name for name in ("frozen_layers", "window") if getattr(config, name) is not None):
            raise AgrError(f"--{name} is for a pretrained encoder. Add --encoder=hf:MODEL, or leave it out.")
        return config

    @classmethod
    def budgeted(cls, config: Any, token_budget: int, lengths: np.ndarray, paired: bool) -> Any:
        """A Config with its own length of training, if the usual one for such texts would not suit it."""
        return config

    @classmethod
    def fetch(cls, settings: EncoderSettings) -> Start | None:
        return None

    @classmethod
    def started(cls, arrays: dict[str, Any]) -> Start:
        raise AgrError(f"{cls.__name__} is no pretrained encoder, so the run's encoder.npz is not its own.")

    @classmethod
    def fills_the_cpu(cls) -> bool:
        """Whether it uses every core from one CPU device, so that more devices would only copy it."""
        return False
