"""Compiles, before the server listens, the programs that requests will need."""

from collections.abc import Iterator

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.inference.explainer import Explainer
from agr_jax.models.default import encoder
from agr_jax.models.players import runner

_WIDEST_FOR_PLAYERS = 1024  # Players read a text whole, so only widths up to this are compiled ahead.
_MANY = 32  # This many short texts make the default model's head compile its larger batch.
_FRAME = 8  # This much of a batch's width is left for special pieces, a prompt and a query.


def _shapes(explainer: Explainer) -> Iterator[tuple[int, int]]:
    """Numbers of texts, each with a width, that between them reach every shape of a batch."""
    if explainer.history is None:  # an outside model, which compiles nothing of ours
        yield 1, 0
        return
    if explainer.has_players:
        shapes = runner.batch_shapes(np.arange(_WIDEST_FOR_PLAYERS))
    else:
        shapes = encoder.batch_shapes(explainer.history.config.window)
    yield from ((shape.lanes, shape.width) for shape in shapes)
    yield _MANY, 0


def warm_up(explainer: Explainer) -> None:
    if explainer.only_target is None:
        explainer = explainer.with_options(target=explainer.target_names[0])
    for count, width in _shapes(explainer):
        documents = [Document.of("a " * max(width - _FRAME, 2), "a" if explainer.paired else None)] * count
        list(explainer.stream(documents.copy))
