"""The last steps of fitting the default model: its agent teaches what will rank the words."""

from dataclasses import replace
from typing import Any

import numpy as np

from agr_jax.core.facts import columns_of
from agr_jax.core.text.texts import EncodedTexts
from agr_jax.core.text.vocabulary import NO_WORDS
from agr_jax.inference import fitting
from agr_jax.inference.decoders import in_units
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.inquiry import Inquiry
from agr_jax.inference.protocol import Documents
from agr_jax.methods.agr import AgrSettings
from agr_jax.models.default.fitting.guidance import guided
from agr_jax.models.default.fitting.lessons import Lessons, closed_form, lessons_of, trust
from agr_jax.models.default.fitting.marks import Marks, all_marks, partial_marks
from agr_jax.models.default.fitting.recipe import Fit, Recipe, Trial, fold_numbers
from agr_jax.models.default.generator import GeneratorWeights
from agr_jax.models.default.head import HeadScorer
from agr_jax.models.default.marker import Marker
from agr_jax.models.default.pieces import Encoded
from agr_jax.models.players.sections import Sections

_OF_LESSONS = 50_000  # The generator learns from this many tokens, times the root of the number of targets.
_SHARE_OF_LESSONS = 0.1  # Where it only helps the evidence, this share of all tokens keeps a small fit quick.
_OF_MARKS = 60_000  # Under --supervise, the Marker is fitted on this many tokens.
_OF_TABLES = 15_000  # A model that reads everything fits its share tables on this many tokens.
_SHARE_OF_TABLES = 0.05  # With a generator, it takes at most this share of all tokens for them.
_FEWEST_FOR_TABLES = 16  # They get this many texts in any case, since the share depends on the lengths.
_TEXTS_FOR_TABLES = 400  # A model that selects first gives them this many, to get the share within a point.


def with_ranker(recipe: Recipe, trial: Trial) -> Fit:
    """The finished model. The trial's fit is the agent, which teaches the ranker."""
    with recipe.working("Calibrating"):
        fit = recipe.blended(trial)
    if recipe.config.decode == "share":
        return selecting_first(recipe, trial, fit, lessons_for(recipe, fit))
    if marks := _marks(recipe):
        with recipe.working("Learning from the marks"):
            fit = fit.with_arrays(marker=_marker(recipe, fit, marks).weights)
            return _with_tables(recipe, fit, trial.rows.dev, _OF_TABLES)
    lessons = lessons_for(recipe, fit, _SHARE_OF_LESSONS * recipe.costs.sum())
    fit = fit.with_arrays(generator=_closed(lessons, len(fit.explainer.targets))._asdict())
    return _with_tables(recipe, fit, trial.rows.train, min(_SHARE_OF_TABLES * recipe.costs.sum(), _OF_TABLES))


def lessons_for(recipe: Recipe, agent: Fit, most: float = np.inf) -> Lessons:
    """The generator's lessons, of `most` tokens at most."""
    budget = min(most, _OF_LESSONS * len(recipe.rows.targets) ** 0.5)
    with recipe.working("Finding which words matter to the agent"):
        return lessons_of(
            agent.explainer, recipe.rows, recipe.costs, budget, recipe.config.seed, _marks(recipe)
        )


def _closed(lessons: Lessons, targets: int) -> GeneratorWeights:
    linear = trust(lessons) * closed_form(lessons, targets)
    return GeneratorWeights(linear, linear[:, :0], linear[0, :0], linear[:0])


def selecting_first(recipe: Recipe, trial: Trial, agent: Fit, lessons: Lessons) -> Fit:
    """The model whose label comes from its rationale alone. Under --supervise, only the marks teach it."""
    config, settings = recipe.config, AgrSettings.of(recipe.config)
    weights, arrays = _closed(lessons, len(recipe.rows.targets)), {}
    if settings.guidance and not config.supervise:
        with recipe.working("Teaching the generator"):
            weights = guided(agent.explainer, lessons, weights.linear, settings, config.seed)
    if config.competition and not config.supervise:
        with recipe.working("Finding which parts of the texts speak of which target"):
            arrays["sections"] = _sections(recipe)
    arrays["generator"] = weights._asdict()
    return _for_rationales(recipe, trial, agent.with_arrays(**arrays)).with_arrays(**arrays)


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


def _for_rationales(recipe: Recipe, trial: Trial, fit: Fit) -> Fit:
    """Turns the agent into the predictor, which is calibrated on the rationales of the held-out rows.

    A frozen encoder's head is first fitted again, on each text both whole and as its rationale. That gains
    nothing over a fine-tuned encoder, and several targets would need a row for each.
    """
    rows, encoder, count = trial.rows, trial.encoder, len(trial.rows.targets)
    refits = count == 1 and not trial.is_tuned
    if not refits:  # Only the head without the dev rows was kept, so only they can be held out.
        trial = trial.on_dev()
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
        trial = trial._replace(head=head, of_head=whole)
        of_held = shown.take(np.searchsorted(every, trial.held))
        of_ngrams = trial.ngrams.logits(of_held, fold_numbers(trial.folds))
    else:
        # Each class's logit comes from the rationale for its own target.
        owners = np.repeat(np.arange(count), [*map(len, rows.columns)])
        own = np.arange(len(every))[:, None] + len(every) * owners, np.arange(rows.size)
        documents = texts.take(np.tile(np.arange(len(every)), count))
        of_head = HeadScorer(encoder, trial.head, columns_of(rows.targets)).of_sums(documents, sums)[own]
        of_ngrams = trial.ngrams.logits(shown, np.zeros(len(shown), int))[own]
    with recipe.working("Calibrating"):
        found = recipe.blended(trial, {"head": of_head, "ngrams": of_ngrams})
    return found._replace(explainer=found.explainer.with_tables(explainer.share.tables))


def _sections(recipe: Recipe) -> dict[str, Any]:
    rows, config = recipe.rows, recipe.config
    documents, labels = rows.listed(rows.train), rows.labels[rows.train]
    texts = EncodedTexts.encode(documents, NO_WORDS, labels, max_length=config.max_length)
    found = Sections.fit(texts, rows.targets, NO_WORDS, config.section_steps)
    return {name: value for name, value in found._asdict().items() if value is not None}


def _marks(recipe: Recipe) -> Marks:
    """Under --supervise, the training rows' marks. Texts marked almost whole serve only if all are so."""
    if not recipe.config.supervise:
        return {}
    rows = recipe.rows
    return partial_marks(rows) or {key: mask for key, mask in all_marks(rows).items() if mask.any()}


def _marker(recipe: Recipe, fit: Fit, marks: Marks) -> Marker:
    rows, explainer, keys = recipe.rows, fit.explainer, np.random.default_rng(0).permutation([*marks])
    places, targets = keys[: 1 + np.searchsorted(recipe.costs[keys[:, 0]].cumsum(), _OF_MARKS)].T
    documents = Documents(rows.listed(places))
    logits = explainer.logits(documents)[np.arange(len(places)), targets]
    evidence = Inquiry(explainer, documents, targets, logits, rows.labels[places, targets]).evidence
    masks = [marks[key] for key in zip(places, targets, strict=True)]
    return Marker.fit(fit.parts.encoder, documents, evidence, masks)


def _with_tables(recipe: Recipe, fit: Fit, among: np.ndarray, budget: float) -> Fit:
    """Adds the share tables, from a sample of those rows. All targets use one, as they have one scale."""
    rows, order = recipe.rows, np.random.default_rng(0).permutation(among)
    places = order[: max(_FEWEST_FOR_TABLES, np.searchsorted(recipe.costs[order].cumsum(), budget))]
    known = rows.labels[places] >= (1 if recipe.facts.multi_label else 0)
    targets = np.argmax(known * (1 + np.random.default_rng(0).random(known.shape)), axis=1)
    explainer, _ = fitting.with_tables(fit.explainer, [(Documents(rows.listed(places)), targets)])
    return fit._replace(explainer=explainer)
