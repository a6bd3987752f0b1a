"""A pretrained encoder alone, as the default model starts from it."""

from collections.abc import Sequence
from typing import Any

from agr_jax.config import Config
from agr_jax.core.documents import Document
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.pieces import Encoded, Tokenizer
from agr_jax.nn.transformer import defaults
from agr_jax.nn.transformer.encoder import Transformer

ENCODERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "e5": "intfloat/e5-small-v2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "modernbert": "answerdotai/ModernBERT-base",
}


def title(name: str) -> str:
    return ENCODERS[name].partition("/")[2]


def download(model: str) -> None:
    """Call it before a timing, so that no download is timed."""
    Transformer.fetch(defaults.of_model(Config(encoder=f"hf:{model}")))


class Pretrained:
    def __init__(self, **settings: Any) -> None:
        config = defaults.of_model(Config(**settings))
        start = Transformer.fetch(config)
        self.prompt: str = config.architecture["prompt"]
        self.encoder = SentenceEncoder(start.weights, Tokenizer(start.splitter, False), config)

    def pieces(self, texts: Sequence[str]) -> Encoded:
        return self.encoder.tokenizer([*map(Document.of, texts)])
