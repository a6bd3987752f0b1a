"""A few of AGR's guidance steps, replayed from the trained model's own rationales."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from agr_jax.core.arrays import Array
from agr_jax.core.masks import spans_of
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.inference.results import TargetResult
from agr_jax.methods import agr
from agr_jax.methods.framework.method import Method
from agr_jax.methods.framework.model import Model
from agr_jax.models.players.networks import Generator
from agr_jax.web.report.text_views import Piece, class_of, pieces_of

_TEXTS_TRIED = 32  # A guidance step is replayed on this many of the page's first texts.
_STEPS_SHOWN = 3  # The page shows this many of those steps.


class Action(NamedTuple):
    text: str
    probability: float
    attribution: float
    reward: float


class Step(NamedTuple):
    state: list[Piece]
    actions: list[Action]
    query: str | None


def _trace(method: Method, model: Model, mask: Array) -> agr.Guidance:
    assert method.trace
    return method.trace(replace(model, random_key=jax.random.key(0)), mask)


def _action(result: TargetResult, guidance: agr.Guidance, draw: int) -> Action:
    spans = spans_of(np.asarray(guidance.spans[draw]) > 0)
    text = " … ".join(" ".join(result.document.tokens[start:end]) for start, end in spans)
    values: Any = np.exp(guidance.log_policy[draw]), guidance.attribution[draw], guidance.reward[draw]
    return Action(text, *map(float, values))


def steps(explainer: Explainer, results: Sequence[TargetResult], target: int) -> list[Step]:
    """Returns the steps in which a span has the largest attribution, or [] for a model without guidance."""
    runner = explainer.ranker.runner if isinstance(explainer.ranker, Generator) else None
    if not (runner and runner.method.trace and runner.config.guidance):
        return []
    limit, name = runner.config.max_length, explainer.targets[target].name
    chosen = [result for result in results if not result.mask[:limit].all()][:_TEXTS_TRIED]
    # The ablations that have no agent compute the reward from the label, so every text needs one.
    labels = [class_of(each) if class_of(each) in each.classes else each.label for each in chosen]
    cut = [result.document.cut(limit) for result in chosen]
    labelled = [replace(each, label=x, labels={name: x}) for each, x in zip(cut, labels, strict=True)]
    masks, targets = [result.mask[:limit] for result in chosen], np.full(len(chosen), target)
    traces = runner.map(_trace, Documents(labelled), masks, targets, with_labels=True)
    order = np.argsort([-np.abs(guidance.attribution).max() for guidance in traces], kind="stable")
    found = []
    for row in order[:_STEPS_SHOWN]:
        actions = [_action(chosen[row], traces[row], draw) for draw in range(len(traces[row].reward))]
        found.append(Step(pieces_of(cut[row], {target: masks[row]}), actions, cut[row].query))
    return found
