"""The texts that the generator learns from, and the closed form that starts it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from agr_jax.inference.explainer import Explainer
from agr_jax.inference.inquiry import Inquiry, read_ahead
from agr_jax.inference.protocol import Documents, batches
from agr_jax.inference.spans import standardised
from agr_jax.models.default.fitting.marks import Marks
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.generator import WordReader

_LONGEST = 1024  # A longer text is cut to this many tokens, so that one text cannot use up the budget.
_AT_ONCE = 4096  # The regression sums this many tokens at a time, to bound the memory.
_RIDGE = 500.0  # The penalty of the regression, in tokens. From 100 to 10,000 it hardly matters.
_TEXTS_TO_TRUST = 20  # Few texts teach their topics too, so with this many the logits are halved.
_TOKENS_TO_TRUST = 2000  # They are also halved with this many tokens, which are few for a state's features.


class Lessons(NamedTuple):
    """N training texts, each for one target, and what the agent makes of them."""

    documents: Documents
    targets: np.ndarray  # [N]
    logits: np.ndarray  # [N, C], of the whole texts
    classes: np.ndarray  # [N], the agent's verdicts
    states: Sequence[np.ndarray]  # each text's [T, F] word states; NaN for a token that was not read
    worth: Sequence[np.ndarray]  # how much each token matters


def _in_turns(rows: Rows, is_multi_label: bool, random: np.random.Generator) -> np.ndarray:
    """[n, 2] training rows with a target, at random. The targets take turns, so that none is left out."""
    order = random.permutation(rows.train[rows.lengths[rows.train] > 0])
    # Only a text that has a label shows which words speak for it.
    known = rows.labels[order] >= int(is_multi_label)
    each = ([(row, target) for row in order[own]] for target, own in enumerate(known.T))
    return np.array([pair for pair in chain.from_iterable(zip_longest(*each)) if pair], int).reshape(-1, 2)


def lessons_of(
    agent: Explainer, rows: Rows, costs: np.ndarray, budget: float, seed: int, marks: Marks
) -> Lessons:
    """Lessons of about `budget` in `costs`. Their worth is the size of the agent's evidence, or the `marks`.

    The evidence's sign is dropped. A generator that learned it would first judge the whole text, and then
    select only the words that agree.
    """
    random = np.random.default_rng(seed)
    asked = random.permutation([*marks]) if marks else _in_turns(rows, agent.multi_label, random)
    places, targets = asked[: 1 + np.searchsorted(costs[asked[:, 0]].clip(max=_LONGEST).cumsum(), budget)].T
    distinct, repeats = np.unique(places, return_inverse=True)
    documents = Documents([each.cut(_LONGEST) for each in rows.listed(distinct)]).take(repeats)
    blend: Any = agent.scorer
    head = blend.parts["head"]
    # With this reader, one pass through the encoder gives the agent's logits, its gradient and the states.
    reader = WordReader(head.encoder, lambda states: states)
    scorer = replace(blend, parts={**blend.parts, "head": replace(head, reader=reader)})
    agent = replace(agent, scorer=scorer)
    if len(agent.targets) == 1 and not marks:
        read_ahead(agent, documents, 0)
    logits = agent.logits_for(documents, targets, documents.whole())
    inquiry = Inquiry(agent, documents, targets, logits, None)
    if marks:
        worth = [marks[key][:_LONGEST] * 1.0 for key in zip(places, targets, strict=True)]
    else:
        worth = [np.abs(own) for own in scorer.evidence(documents, targets, inquiry.directions)]
    return Lessons(documents, targets, logits, inquiry.verdicts, [*reader(documents)], worth)


def _centred(lessons: Lessons, target: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of the target's texts, the states and the worth of the tokens that were read."""
    for row in np.flatnonzero(lessons.targets == target).tolist():
        if (is_read := ~np.isnan(lessons.states[row][:, 0])).any():
            states, worth = lessons.states[row][is_read], lessons.worth[row][is_read]
            yield states - states.mean(axis=0), standardised(worth - worth.mean())


def closed_form(lessons: Lessons, count: int) -> np.ndarray:
    """[F, A] weights for `count` targets, by ridge regression from each word's state to its worth.

    Both are centred in each text, since only the order of a text's words matters. Each target starts from
    the fit to all, so that one with few texts still learns which words say anything. Within a text, the
    logits have a spread of about 1.
    """
    width = lessons.states[0].shape[1]
    squares, products, tokens = np.zeros((count, width, width)), np.zeros((count, width, 1)), np.zeros(count)
    for target in np.unique(lessons.targets):
        for part in batches(_centred(lessons, target), lambda each: len(each[1]), _AT_ONCE, _AT_ONCE):
            states, wanted = map(np.concatenate, zip(*part, strict=True))
            squares[target] += states.T @ states
            products[target, :, 0] += wanted @ states
            tokens[target] += len(states)
    total = squares.sum(axis=0)
    penalty = (_RIDGE * np.trace(total) / width / max(tokens.sum(), 1) + 1e-6) * np.eye(width)
    shared = np.linalg.solve(total + penalty, products.sum(axis=0))
    weights = np.linalg.solve(squares + penalty, products + (count > 1) * penalty @ shared)[..., 0].T
    spreads = np.sqrt(np.sum(weights * (total @ weights), axis=0) / max(tokens.sum(), 1))
    return np.float32(weights / (spreads + 1e-6))  # type: ignore[return-value]


def trust(lessons: Lessons) -> float:
    """The factor on a closed form, which is mostly noise if the lessons are few."""
    texts, tokens = len(lessons.worth), sum(map(len, lessons.worth))
    return min(texts / (texts + _TEXTS_TO_TRUST), tokens / (tokens + _TOKENS_TO_TRUST))
