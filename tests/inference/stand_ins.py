"""Models that need no training."""

import numpy as np

import agr_jax
from agr_jax.core.documents import Document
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
