"""The agent in a form that is fast enough to reward thousands of rationales a second.

Reading every rationale through the encoder would take minutes. So each span is read alone, once, and the
agent takes a rationale as the sum of its spans, as it takes a long text as the sum of its windows.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from agr_jax.core import spans
from agr_jax.core.arrays import Array
from agr_jax.core.documents import Document
from agr_jax.core.text.texts import width_for
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.inference.spans import shapes_of
from agr_jax.inference.words import SHORT_TEXT
from agr_jax.methods import agr
from agr_jax.models.default.fitting.lessons import Lessons
from agr_jax.models.default.generator import GROWTH
from agr_jax.models.default.head import head_logits
from agr_jax.models.default.ngrams import length_factor


class PaddedLessons(NamedTuple):
    """N padded texts, each for one target."""

    valid: Any  # [N, T], 1 on the tokens that the encoder read
    places: Any  # [N, T] each token's row in the states
    spans: Any  # [N, T] its span's row in the tables
    starts: Any  # [N, T] where that span starts
    ends: Any  # [N, T]
    sizes: Any  # [N] about how many tokens its rationale will have
    shares: Any  # [N] its target's sparsity
    targets: Any  # [N]
    classes: Any  # [N] the agent's verdict
    logits: Any  # [N, C] the agent's, for the whole text
    empty: Any  # [N, C] the n-grams' logits for no token


class SpanTables(NamedTuple):
    """What the steps look up, for S distinct spans."""

    states: Any  # [tokens, F] standardised
    sums: Any  # [S, F] the encoder's, for each span alone
    ngrams: Any  # [S, C] what each span's n-grams add, before the factor for the length
    head: Any  # what `head_logits` takes
    columns: Any  # [A, C]
    trust: Any  # [A] the blend's weight on the head


def agent_logits(tables: SpanTables, text: PaddedLessons, masks: Array) -> Array:
    """[K, C] logits from [K, T] masks over one text. Like AGR's agent, it weighs the classes equally."""
    shares = masks / (text.ends - text.starts).clip(1)[None]
    head = head_logits(tables.head, shares @ tables.sums[text.spans])[:, tables.columns[text.targets]]
    ngrams = length_factor(masks.sum(axis=1, keepdims=True)) * (shares @ tables.ngrams[text.spans])
    return tables.trust[text.targets] * head + ngrams + text.empty[None]  # type: ignore[no-any-return]


def _padded(each: Any, width: int) -> np.ndarray:
    return np.stack([np.pad(own, (0, width - len(own))) for own in each])


def _edges(documents: Documents, width: int, by_sentence: bool) -> Any:
    """[N, T] starts and ends of each token's span: a word of a short text, or else a sentence or its part."""
    shapes = [*map(documents.prepared(shapes_of).__getitem__, documents.rows)]
    valid = _padded((np.ones(len(each.words), np.float32) for each in shapes), width)
    breaks = _padded((np.diff(each.sentences, append=-1) != 0 for each in shapes), width)
    longest = np.where(valid.sum(axis=1, keepdims=True) > SHORT_TEXT, agr.SPAN_LENGTH, 1)
    return jax.device_get(jax.jit(spans.sentences)(valid, breaks, width if by_sentence else longest))


def tabled(agent: Explainer, lessons: Lessons, states: np.ndarray) -> tuple[SpanTables, PaddedLessons]:
    """Reads each distinct span alone. Row 0 of the tables serves the padding and the unread tokens."""
    blend: Any = agent.scorer
    documents, targets, head = lessons.documents, lessons.targets, blend.parts["head"]
    lengths = np.array([*map(len, lessons.states)])
    width = width_for(lengths.max())
    starts, ends = _edges(documents, width, agent.unit == "sentence")
    valid = _padded((~np.isnan(each[:, 0]) for each in lessons.states), width)
    # Each span is listed with its text's query, and so is each text's empty span.
    listed, rows = {((), documents[0].query, 0): 0}, np.zeros(valid.shape, np.int32)
    for row, place in np.argwhere(valid).tolist():
        tokens = documents[row].tokens[starts[row, place] : ends[row, place]]
        rows[row, place] = listed.setdefault((tokens, documents[row].query, targets[row]), len(listed))
    alone = Documents([Document(tokens, query=query) for tokens, query, _ in listed])

    def of_ngrams(texts: Documents, aims: Any, is_shown: bool) -> np.ndarray:
        logits = blend.parts["ngrams"](texts, [mask & is_shown for mask in texts.whole()])
        return (blend.weights["ngrams"][0, :, None] * logits)[np.arange(len(texts)), aims]  # type: ignore[no-any-return]

    aims, sizes = np.transpose([(target, len(tokens)) for tokens, _, target in listed])
    ngrams = (of_ngrams(alone, aims, True) - of_ngrams(alone, aims, False)) / length_factor(sizes)[:, None]
    sums = head.encoder.sums(head.encoder.tokenizer.of(alone))
    tables = SpanTables(
        states, sums, np.float32(ngrams), head.placed[0], head.columns, blend.weights["head"][0]
    )
    shares = np.array(agent.share.sparsities)[targets]
    return tables, PaddedLessons(
        valid=np.float32(valid),
        places=(lengths.cumsum()[:, None] - lengths[:, None] + np.arange(width)) * valid,
        spans=rows,
        starts=starts,
        ends=ends,
        sizes=shares * lengths**GROWTH * lengths.sum() / np.sum(lengths**GROWTH) + 0.5,
        shares=shares,
        targets=targets,
        classes=lessons.classes,
        logits=lessons.logits,
        # A class that the target lacks stays ruled out.
        empty=np.where(lessons.logits < -1e8, lessons.logits, of_ngrams(documents, targets, False)),
    )
