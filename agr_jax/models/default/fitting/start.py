"""The pretrained encoder that a fit of the default model starts from."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import jax
import numpy as np

from agr_jax.config import Config
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.data.corpus import Corpus
from agr_jax.methods import default_model
from agr_jax.models.default.pieces import with_characters
from agr_jax.nn.transformer import defaults
from agr_jax.nn.transformer.pieces import Splitter
from agr_jax.nn.transformer.pretrained import Pretrained

_WINDOW = 256  # By default the encoder reads at most this many pieces at once.
_WINDOW_OF_PAIRS = 112  # For pairs it reads at most this many.
_FOREIGN = 1.7  # Texts with more pieces a word count as foreign. English has about 1.15.
_MULTILINGUAL = 100_000  # A vocabulary of this many pieces or more counts as multilingual.
_SAMPLED = 20_000  # At most this many texts are searched for characters that the tokenizer lacks.


def checked_default(config: Config) -> Config:
    if not config.pretrained_model:
        raise AgrError(
            f"--method=agent reads with a pretrained model, and --encoder={config.encoder} is none. "
            "Give --encoder=hf:MODEL, or --method=agr."
        )
    if jax.process_count() > 1:
        raise AgrError("--method=agent is fitted on one host. Run it there, or give --method=agr.")
    return config


def with_model(config: Config, corpus: Corpus) -> Config:
    config = config.with_defaults({"encoder": default_model.FOR_PAIRS} if corpus.paired else {})
    found = defaults.of_model(config)
    window = config.window or min(found.window, _WINDOW_OF_PAIRS if corpus.paired else _WINDOW)
    return found.replace(window=window, encoder=config.encoder)  # type: ignore[no-any-return]


def for_texts(start: Pretrained, config: Config, train: Sequence[Document]) -> dict[str, Any]:
    some = train[:: -(-len(train) // _SAMPLED)]
    _say_if_foreign(config, start.splitter, some[:: -(-len(some) // 300)])
    texts = chain.from_iterable((each.text, each.query or "") for each in some)
    tokenizer = with_characters(start.tokenizer.tobytes(), start.splitter, texts)
    return replace(start, tokenizer=np.frombuffer(tokenizer, np.uint8)).arrays()


def _say_if_foreign(config: Config, splitter: Splitter, documents: Sequence[Document]) -> None:
    words = [token for each in documents for token in each.tokens[:100] if token[0].isalpha()]
    pieces = np.concatenate([np.zeros(0, int), *splitter.encode_all(f" {word}" for word in words)])
    is_foreign = len(pieces) + 4 * np.sum(pieces == splitter.unknown) > _FOREIGN * len(words)
    if splitter.size < _MULTILINGUAL and (is_foreign or _is_unspaced(words)):
        log.warning(
            "%s hardly knows the words of these texts, so the n-grams carry the labels. "
            "For a language other than English, --encoder=%s would do better.",
            config.encoder,
            default_model.FOR_OTHER_LANGUAGES,
        )


def _is_unspaced(words: Sequence[str]) -> bool:
    """Whether most words are in a script without spaces, where each character is a token."""
    return 2 * sum(len(word) <= 2 and word > "\u0dff" for word in words) > len(words)
