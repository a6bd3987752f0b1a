"""Compiles, before the server listens, the programs that requests will need."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.inference.explainer import Explainer
from agr_jax.models.default import encoder
from agr_jax.models.players import runner

_WIDEST_FOR_PLAYERS = 1024  # Players read a text whole, so only widths up to this are compiled ahead.
_MANY = (64, 128)  # These many short texts make the default model's head compile its larger batches.
_FRAME = 8  # This much of the players' width is left for special pieces, a prompt and a query.


def _text(words: int, explainer: Explainer, number: int = 0) -> Document:
    """Its words spell the number's bits, since a model may read equal texts only once."""
    text = " ".join("ai"[number >> place & 1] for place in range(max(words, 2)))
    return Document.of(text, "a" if explainer.paired else None)


def _sizes(explainer: Explainer) -> Iterator[tuple[int, int]]:
    """Numbers of texts, each with a number of words, that between them reach every shape of a batch."""
    if explainer.history is None:  # an outside model, which compiles nothing of ours
        yield 1, 0
        return
    if explainer.has_players:
        shapes, frame = runner.batch_shapes(np.arange(_WIDEST_FOR_PLAYERS)), _FRAME
    else:
        # Texts must fill a shape exactly, or another one could take them for less.
        blend: Any = explainer.scorer
        reader = blend.parts["head"].encoder
        passage = reader.passages(reader.tokenizer([_text(0, explainer)]))[0]
        shapes, frame = encoder.batch_shapes(reader.settings.window), passage.size - len(passage.ids)
    yield from ((shape.lanes, shape.width - frame) for shape in shapes)
    yield from ((count, count.bit_length()) for count in _MANY)  # These words make each text differ.


def warm_up(explainer: Explainer) -> None:
    if explainer.only_target is None:
        explainer = explainer.with_options(target=explainer.target_names[0])
    for count, words in _sizes(explainer):
        documents = [_text(words, explainer, number) for number in range(count)]
        list(explainer.stream(documents.copy))
