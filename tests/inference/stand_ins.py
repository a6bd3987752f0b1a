"""Models that need no training."""

import re
from itertools import compress

import numpy as np

import agr_jax
from agr_jax.core.documents import NO, YES, Document
from agr_jax.core.facts import Target
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.results import Rationale, Result

POLARITY = Target("", ["negative", "positive"])


def word_scorer(*targets):
    """For each target, a dictionary of what words add to the log-odds of its second class."""

    def scorer(documents, masks):
        logits = np.zeros((len(documents), len(targets), 2))
        for row, (document, mask) in enumerate(zip(documents, masks, strict=True)):
            shown = [token.lower() for token, is_shown in zip(document.tokens, mask, strict=True) if is_shown]
            logits[row, :, 1] = [sum(weights.get(word, 0) for word in shown) for weights in targets]
        return logits

    return scorer


def made(text, mask, classes=("bad", "good")):
    """A result whose label is the last class, at 0.75."""
    mask, explainer = (
        np.array(mask, bool),
        Explainer.of(word_scorer({}), [Target("", classes)], decode="share"),
    )
    probabilities = np.array([[0.25, 0.75][-len(classes) :]])
    return Result(
        explainer,
        Document.of(text),
        np.array([len(classes) - 1]),
        probabilities,
        {0: Rationale(mask, mask * 1.5, None)},
    )


def explainer_in(folder, **options):
    return agr_jax.load(folder, **options)._explainer


def naming(*targets, **fields):
    """A model that answers with the class that a text names, or else with the first class.

    A text names a class by its place, as in `c2`. It names one for each target in turn, or in multi-label
    data the labels that it has.
    """

    def scorer(documents, masks):
        logits = np.zeros((len(documents), len(targets), max(len(each.classes) for each in targets)))
        logits[..., 0] = 0.5
        for row, (document, mask) in enumerate(zip(documents, masks, strict=True)):
            named = [int(x[1:]) for x in compress(document.tokens, mask) if re.fullmatch(r"c\d+", x)]
            for target, place in enumerate(named[: None if fields.get("multi_label") else len(targets)]):
                logits[(row, place, 1) if fields.get("multi_label") else (row, target, place)] = 3
        return logits

    return Explainer.of(scorer, targets, **fields)


def tagging(*labels):
    """`naming`, for multi-label data."""
    return naming(*(Target(name, (NO, YES)) for name in labels), multi_label=True)
