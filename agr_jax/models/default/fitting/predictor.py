"""The predictor of a default model that selects first, which gives the label from a rationale."""

from dataclasses import replace

import numpy as np

from agr_jax.core.facts import columns_of
from agr_jax.inference import fitting
from agr_jax.inference.decoders import in_units
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.models.default.fitting.recipe import Fit, Recipe, Trial
from agr_jax.models.default.head import HeadScorer
from agr_jax.models.default.ngrams import ngram_logits
from agr_jax.models.default.pieces import Encoded

_TEXTS_FOR_TABLES = 400  # The share tables get this many texts, which brings the share to within a point.


def _rationales(fit: Fit, texts: Documents, count: int) -> tuple[Explainer, Encoded]:
    """The explainer with tables from these texts, and each target's rationales for the first `count`."""
    asked = [(texts, np.full(len(texts), target)) for target in range(len(fit.explainer.targets))]
    explainer, rankings = fitting.with_tables(fit.explainer, asked)
    masks = [
        mask
        for (_, targets), own in zip(asked, rankings, strict=True)
        for mask in explainer.share.masks(in_units(explainer.unit, texts, own), targets)[:count]
    ]
    return explainer, fit.parts.encoder.tokenizer([*texts][:count] * len(asked), masks)


def for_rationales(recipe: Recipe, trial: Trial, fit: Fit) -> Fit:
    """Turns the agent into the predictor, which is calibrated on the rationales of the held-out rows.

    A frozen encoder's head is first fitted again, on each text both whole and as its rationale. That gains
    nothing over a fine-tuned encoder, and several targets would need a row for each.
    """
    rows, encoder, count = trial.rows, trial.encoder, len(trial.rows.targets)
    _, of_folds = recipe.ngrams(rows, trial.folds)
    refits = count == 1 and not trial.is_tuned
    if not refits:  # Only the head without the dev rows was kept, so only they can be held out.
        size = len(rows.dev)
        held = {"sums": trial.sums[:size], "words": trial.words[:size]}
        held["logits"] = {name: own[:size] for name, own in trial.logits.items()}  # type: ignore[assignment]
        trial = trial._replace(folds=trial.folds[:1], **held)  # type: ignore[arg-type]
    every = np.union1d(trial.among, rows.dev) if refits else rows.dev
    more = np.random.default_rng(0).permutation(np.setdiff1d(rows.train, every))
    listed = rows.listed(np.r_[every, more[: max(0, _TEXTS_FOR_TABLES - len(every))]])
    texts = Documents([replace(each, fold=1) for each in listed])  # Fold 1 never saw a dev row.
    with recipe.working("Reading the rationales"):
        explainer, shown = _rationales(fit, texts, len(every))
        sums = encoder.sums(shown)
    if refits:
        by_row = np.zeros((len(rows.documents), sums.shape[1]), np.float32)
        by_row[every] = sums
        head, (whole, of_head) = recipe.head(rows, trial.among, trial.folds, by_row)
        trial = trial._replace(head=head, logits=trial.logits | {"head": whole})
        of_ngrams = ngram_logits(of_folds, shown.take(np.searchsorted(every, trial.held)), trial.fold_of_held)
    else:
        # Each class's logit comes from the rationale for its own target.
        owners = np.repeat(np.arange(count), [len(target.classes) for target in rows.targets])
        own = np.arange(len(every))[:, None] + len(every) * owners, np.arange(rows.size)
        documents = texts.take(np.tile(np.arange(len(every)), count))
        of_head = HeadScorer(encoder, trial.head, columns_of(rows.targets)).of_sums(documents, sums)[own]
        of_ngrams = ngram_logits(of_folds, shown, np.zeros(len(shown), int))[own]
    with recipe.working("Calibrating"):
        found = recipe.blended(trial, {"head": of_head, "ngrams": of_ngrams})
    return found._replace(explainer=found.explainer.with_tables(explainer.share.tables))
