"""The whole agent as one pure function of arrays, for `model.agent` and the rewards."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from agr_jax.agent.encoder import Program
from agr_jax.agent.head import HeadScorer, head_logits
from agr_jax.agent.ngrams import NgramScorer, joined, known, presence, runs_of
from agr_jax.agent.passages import Passage, padded
from agr_jax.agent.pieces import Encoded
from agr_jax.core.arrays import Array, Params
from agr_jax.encoders.kernel.library import portable
from agr_jax.encoders.transformer.pieces import Pieces
from agr_jax.inference.blend import Blend
from agr_jax.inference.protocol import Documents
from agr_jax.text.texts import width_for


class AgentBatch(NamedTuple):
    """Right-padded texts, each with R runs of pieces for the n-grams."""

    tokens: Any  # [B, T] int32, the id of each token's first piece
    valid: Any  # [B, T] float32
    inputs: Pieces  # what the encoder reads
    sizes: Any  # [B, T] the pieces of each token
    runs: Any  # [B, R] the place of each among the weights
    shares: Any  # [B, R] one over the times that the text has it; 0 on padding
    spans: Any  # [B, R, 2] its first token and its last
    of_queries: Any  # [B, K] the n-grams' logits for the query
    columns: Any  # [C] the target's classes, among those of all targets
    blend: Any  # [2] the target's weights on the head and on the n-grams


class PureAgent:
    """A hidden token takes its pieces and its runs away. Unlike in `predict_proba`, no new ones form."""

    def __init__(self, blend: Blend) -> None:
        head, ngrams = blend.parts["head"], blend.parts["ngrams"]
        assert isinstance(head, HeadScorer) and isinstance(ngrams, NgramScorer)
        self._head, self._ngrams, self._weights = head, ngrams.model, blend.weights

    @property
    def params(self) -> Params:
        ngrams = {"weights": self._ngrams.weights[0], "bias": self._ngrams.bias[0]}
        return {"encoder": self._head.encoder.placed, "head": self._head.placed[0], "ngrams": ngrams}

    def apply(self, params: Params, batch: AgentBatch, mask: Array | None = None) -> Array:
        """[B, C] logits that weigh the classes equally."""
        mask = jnp.asarray(batch.valid if mask is None else mask * batch.valid, jnp.float32)
        with portable():
            sums = Program.of(self._head.encoder.settings).sums(params["encoder"], batch.inputs, mask)
        first, last = (jnp.take_along_axis(mask, batch.spans[..., end], axis=1) for end in (0, 1))
        shown = jnp.where(batch.spans[..., 0] == batch.spans[..., 1], first, first * last)
        scales = jnp.sqrt(jnp.sum(mask * batch.sizes, axis=1, keepdims=True) + 1)
        linear = jnp.einsum(
            "br,brk->bk", shown * batch.shares / scales, params["ngrams"]["weights"][batch.runs]
        )
        linear += params["ngrams"]["bias"] + batch.of_queries
        return (batch.blend[0] * head_logits(params["head"], sums) + batch.blend[1] * linear)[
            :, batch.columns
        ]

    def batch(self, documents: Documents, target: int) -> AgentBatch:
        encoder, model, count = self._head.encoder, self._ngrams, len(documents)
        encoded, owners = encoder.tokenizer.of(documents), encoder.tokenizer.owners_of(documents)
        windows: list[list[Passage]] = [[] for _ in documents]
        for passage in encoder.passages(encoded):
            windows[passage.row].append(passage)
        lengths = np.array([len(each.tokens) for each in documents], int)
        needs = (sum(each.size for each in own) for own in windows)
        width, longest = width_for(max([1, *lengths, *encoded.lengths, *needs])), int(model.longest)
        # The network cuts them into windows again.
        places = [np.concatenate([each.places for each in own]) for own in windows]
        whole = [Passage(n, own, encoded.texts[n][own], windows[n][0].frame) for n, own in enumerate(places)]
        inputs = padded(whole, count, width, encoder.tokenizer)
        tokens, sizes = np.zeros((2, count, width), np.int32)
        runs = np.zeros((count, longest * (width + 1), 4), np.int32)  # place, count, first and last token
        for row, (ids, whose) in enumerate(zip(encoded.texts, owners, strict=True)):
            inputs.owners[row, : len(places[row])] = whose[places[row]]
            tokens[row, whose[::-1]], sizes[row] = ids[::-1], np.bincount(whose, minlength=width)
            own = _runs(ids, whose, longest)
            runs[row, : len(own)] = np.column_stack([model.places(own[:, 0]), own[:, 1:]])
        of_queries = np.zeros((count, model.bias.shape[1]), np.float32)
        if encoded.queries:
            none = [ids[:0] for ids in encoded.texts]
            both = (presence(Encoded(none, each), longest) for each in (encoded.queries, None))
            of_queries = known(next(both) - next(both), model) @ model.weights[0]
        return AgentBatch(
            *(tokens, np.float32(np.arange(width) < lengths[:, None]), inputs, sizes, runs[..., 0]),
            *(np.float32((runs[..., 1] > 0) / runs[..., 1].clip(1)), runs[..., 2:], of_queries),
            np.unique(self._head.columns[target]),
            np.array([self._weights[name][0, target] for name in ("head", "ngrams")], np.float32),
        )


def _runs(ids: np.ndarray, owners: np.ndarray, longest: int) -> np.ndarray:
    """[R, 4] of one text: each run's bucket, the times that it occurs, and its first token and its last."""
    found, owners = [], np.pad(owners, 1, "edge") if len(owners) else np.zeros(2, int)
    for size, (_, starts, buckets) in enumerate(runs_of(joined([ids]), longest), 1):
        _, same, counts = np.unique(buckets, return_inverse=True, return_counts=True)
        found.append(np.column_stack([buckets, counts[same], owners[starts], owners[starts + size - 1]]))
    return np.concatenate(found)
