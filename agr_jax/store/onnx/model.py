"""The default model's probabilities and evidence as one graph, which mirrors `Inquiry.evidence`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto

from agr_jax.core.facts import columns_of
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.inquiry import CHECKED
from agr_jax.inference.words import MIX, SHORT_TEXT
from agr_jax.models.default.head import OF_LEAD, OF_WORD, UNSHARED
from agr_jax.store.onnx.encoder import EncoderGraph, GraphTexts
from agr_jax.store.onnx.graph import Value, arange, constant, copies, given, graph_of, op, several, where
from agr_jax.store.onnx.parts import GraphWords, HeadGraph, NgramGraph, unit

_NEVER = -1e9  # This logit rules a class out.


class _Reading(NamedTuple):
    sums: Value
    of_head: Value
    logits: Value  # [N, K], at the calibration's scale
    slopes: Callable[[Value], Value]  # of the head's logits along [N, K] directions


class _Case(NamedTuple):
    """[N, K]: the class that is explained in each text, and its rivals."""

    chosen: Value
    rivals: Value

    def log_odds(self, logits: Value) -> Value:
        """[N, M], from [N, M, K]."""
        against = op("ReduceLogSumExp", where(self.rivals[:, None], logits, _NEVER), [-1], keepdims=0)
        return (logits * self.chosen[:, None].floats()).sum() - against


class ModelGraph:
    """Its K columns are the classes of the targets that the explainer reads, side by side."""

    def __init__(self, explainer: Explainer) -> None:
        blend: Any = explainer.scorer
        head, read, fitted = blend.parts["head"], explainer.read_targets, explainer.calibration
        pairs = [(a, c) for a in read for c in range(len(explainer.targets[a].classes))]
        targets, classes = np.transpose(pairs)
        columns, self._targets = columns_of(explainer.targets)[targets, classes], constant(targets)
        self._encoder, self._head = EncoderGraph(head.encoder), HeadGraph(head.head, columns)
        self._ngrams = NgramGraph(blend.parts["ngrams"].model, columns)
        self._weights = {name: (own * fitted.scales)[0, targets] for name, own in blend.weights.items()}
        counts = np.array([explainer.targets[a].frequencies[c] for a, c in pairs])
        self._prior, self._is_yes = self._weights["frequencies"] * np.log(counts), 1.0 * (classes == 1)
        self._offsets = fitted.offsets[0, targets] * self._is_yes
        self._shifts = (fitted.shifts * fitted.scales)[0, targets] * self._is_yes
        self._explainer, self._splitter = explainer, head.encoder.tokenizer.splitter

    def _read(self, texts: GraphTexts) -> _Reading:
        sums, slopes = self._encoder(texts)
        of_head, pulled_back = self._head(sums)
        logits = of_head * self._weights["head"] + self._ngrams(texts) * self._weights["ngrams"] + self._prior
        return _Reading(sums, of_head, logits, lambda way: slopes(pulled_back(way, texts.lengths)))

    def _verdicts(self, logits: Value, lengths: Value) -> tuple[Value, _Case]:
        columns = constant(np.arange(len(self._prior)))
        if self._explainer.multi_label:
            logits += where(lengths > 0, 0.0, _NEVER)[:, None] * self._is_yes
        if self._explainer.only_target is None:  # the likeliest label is explained
            pairs = op("Softmax", (logits + self._offsets).reshaped(logits.size(0), -1, 2))
            probabilities = op("Gather", pairs, 1, axis=2)
            best = 2 * op("ArgMax", probabilities, axis=1) + 1
        else:
            probabilities = op("Softmax", logits + self._offsets)
            best = op("ArgMax", logits + self._shifts, axis=1)
        chosen = columns.equals(best)
        return probabilities, _Case(chosen, self._targets.equals(self._targets[best]) & ~chosen)

    def _with_removals(self, found: Value, words: GraphWords, case: _Case, lead: Value) -> Value:
        """Replaces the strongest words' estimates by real removals, as `Inquiry.evidence` does."""
        sizes = where(words.is_word, op("Abs", found), -1.0)
        _, strongest = several(2, "TopK", sizes, [2 * CHECKED])
        is_strong = sizes >= self._explainer.least_checked * sizes.at_least(0.0).sum(keep=True)
        is_single = (is_strong & copies(words.keys).equals(1)).ints().take(strongest)
        ranks, positions = op("CumSum", is_single, 1) * is_single, arange(found.size(1))
        places = [((strongest + 1) * ranks.equals(n + 1).ints()).sum(keep=True) - 1 for n in range(CHECKED)]
        kept = op("Concat", *(words.is_piece & ~words.owners.equals(each) for each in places), axis=0)
        logits = self._read(GraphTexts.of(op("Tile", words.texts.ids, [CHECKED, 1]), kept)).logits
        by_text = op("Transpose", logits.reshaped(CHECKED, found.size(0), -1), perm=[1, 0, 2])
        falls = lead - case.log_odds(by_text)
        for n, place in enumerate(places):
            found = where(positions.equals(place), falls[:, n : n + 1], found)
        return found

    def _evidence(self, words: GraphWords, whole: _Reading, case: _Case) -> Value:
        """[N, T]: the evidence of each word."""
        lead = case.log_odds(whole.logits[:, None])
        directions = case.chosen.floats() - op("Softmax", where(case.rivals, whole.logits, _NEVER))
        of_head = directions * self._weights["head"]
        is_short = words.is_word.ints().sum(keep=True) <= SHORT_TEXT
        distinct, places = words.distinct(words.is_word & is_short)
        alone, empty = self._read(distinct), places[:, :1] * 0

        def beyond_empty(values: Value, along: Value) -> Value:
            return ((values[places] - values[empty]) * along[:, None]).sum()

        nearness = beyond_empty(unit(alone.sums), unit(whole.sums)).at_least(0.0)
        shares = nearness * nearness / ((nearness * nearness).sum(keep=True) + UNSHARED)
        keywords = OF_LEAD * (whole.of_head * of_head).sum(keep=True)
        keywords += OF_WORD * beyond_empty(alone.of_head, of_head)
        found = words.summed(whole.slopes(of_head)) + shares * keywords
        found += self._ngrams.evidence(words, directions * self._weights["ngrams"])
        found = self._with_removals(found, words, case, lead)
        said, unsaid = (case.log_odds(alone.logits[each]) for each in (places, empty))
        mixed = MIX[0] * found + MIX[1] * (said - unsaid) + MIX[2] * shares * (lead - unsaid)
        return where(is_short, mixed, found)

    def graph(self, openers: np.ndarray) -> GraphProto:
        """The whole graph. `openers` says by piece id whether a piece begins a word."""
        ids, shown = given("input_ids", "batch", "pieces"), given("attention_mask", "batch", "pieces")
        rows, width = arange(ids.size(0)), arange(ids.size(1))
        # A size of -1 cannot be worked out from no values, so an empty batch is read as one of padding.
        filling = (1 - op("Shape", ids)).at_least(0)
        ids, shown = (op("Pad", each, op("Concat", [0, 0], filling, axis=0)) for each in (ids, shown))
        places = op("CumSum", shown, 1) - 2  # among the pieces between the tokenizer's first and last
        is_text = (shown > 0) & (places >= 0) & (places < shown.sum(keep=True) - 2)
        readable = np.arange(len(openers))
        readable[[*self._splitter.special]] = self._splitter.unknown
        # The margin leaves room for the strongest words of any text, and for an edge after it.
        margin = 2 * CHECKED
        texts = GraphTexts.of(constant(readable)[ids].padded(0, margin), is_text.ints().padded(0, margin))
        whole, words = self._read(texts), GraphWords(texts, openers)
        probabilities, case = self._verdicts(whole.logits, texts.lengths)
        evidence = words.shared_out(self._evidence(words, whole, case)).take(places.at_least(0))
        evidence = op("Gather", (evidence * is_text.floats())[rows], width, axis=1)
        count = len(self._prior) // (2 if self._explainer.only_target is None else 1)
        outputs = {"probabilities": (probabilities[rows], ("batch", count))}
        return graph_of({**outputs, "evidence": (evidence, ("batch", "pieces"))})
