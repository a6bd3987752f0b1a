"""Compiles, before the server listens, the programs that requests will need."""

from collections.abc import Iterator

from agr_jax.core.documents import Document
from agr_jax.encoders.transformer import passages
from agr_jax.inference.explainer import Explainer
from agr_jax.text.texts import width_for

_WIDEST_FOR_PLAYERS = 1024  # tokens. They read a text whole, so their widths have no end
_FRAME = 8  # of a batch's width, the room left for special pieces, a prompt and a query
_LARGEST_BATCH = 8192  # tokens with their padding. More than this get an accelerator's largest shape


def _shapes(explainer: Explainer) -> Iterator[tuple[int, int]]:
    """Numbers of texts, each with a width, that between them reach every shape of a batch."""
    if explainer.history is None:  # an outside model, which compiles nothing of ours
        yield 1, 0
        return
    on_a_cpu = passages.is_packed()
    if on_a_cpu and not explainer.selects_first:  # the default model then has one shape
        yield 1, 0
        return
    widest = _WIDEST_FOR_PLAYERS if explainer.selects_first else explainer.history.config.window
    for width in sorted({min(width_for(length), widest) for length in range(1, widest)}):
        count = 1
        yield count, width
        while not on_a_cpu and count * width <= _LARGEST_BATCH:
            count *= 2
            yield count, width


def warm_up(explainer: Explainer) -> None:
    if explainer.only_target is None:
        explainer = explainer.with_options(target=explainer.target_names[0])
    for count, width in _shapes(explainer):
        documents = [Document.of("a " * max(width - _FRAME, 2), "a" if explainer.paired else None)] * count
        list(explainer.stream(documents.copy))
