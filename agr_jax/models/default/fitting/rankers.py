"""The last steps of fitting the default model: its agent teaches what will rank the words."""

from typing import Any

import numpy as np

from agr_jax.core.text.texts import EncodedTexts
from agr_jax.core.text.vocabulary import NO_WORDS
from agr_jax.inference import fitting
from agr_jax.inference.inquiry import Inquiry
from agr_jax.inference.protocol import Documents
from agr_jax.methods.agr import AgrSettings
from agr_jax.models.default.fitting.guidance import guided
from agr_jax.models.default.fitting.lessons import Lessons, closed_form, lessons_of, trust
from agr_jax.models.default.fitting.marks import Marks, all_marks, partial_marks
from agr_jax.models.default.fitting.predictor import for_rationales
from agr_jax.models.default.fitting.recipe import Fit, Recipe, Trial
from agr_jax.models.default.generator import GeneratorWeights
from agr_jax.models.default.marker import Marker
from agr_jax.models.players.sections import Sections

_OF_LESSONS = 50_000  # The generator learns from this many tokens, times the root of the number of targets.
_SHARE_OF_LESSONS = 0.1  # Where it only helps the evidence, this share of all tokens keeps a small fit quick.
_OF_MARKS = 60_000  # Under --supervise, the Marker is fitted on this many tokens.
_OF_TABLES = 15_000  # A model that reads everything fits its share tables on this many tokens.
_SHARE_OF_TABLES = 0.05  # With a generator, it takes at most this share of all tokens for them.
_FEWEST_FOR_TABLES = 16  # They get this many texts in any case, since the share depends on the lengths.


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
    return for_rationales(recipe, trial, agent.with_arrays(**arrays)).with_arrays(**arrays)


def _sections(recipe: Recipe) -> dict[str, Any]:
    rows, config = recipe.rows, recipe.config
    texts = EncodedTexts.encode(
        rows.listed(rows.train), NO_WORDS, rows.labels[rows.train], None, config.max_length
    )
    found = Sections.fit(texts, rows.targets, NO_WORDS, config.section_steps)
    return {name: value for name, value in found._asdict().items() if value is not None}


def _marks(recipe: Recipe) -> Marks:
    """Under --supervise, the training rows' marks. Texts marked almost whole serve only if all are so."""
    if not recipe.config.supervise:
        return {}
    return partial_marks(recipe.rows) or {
        key: mask for key, mask in all_marks(recipe.rows).items() if mask.any()
    }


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
