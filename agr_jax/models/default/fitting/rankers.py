"""The last steps of fitting the default model: what ranks the words, and a predictor for its rationales."""

from dataclasses import replace

import numpy as np

from agr_jax.core.facts import columns_of
from agr_jax.core.masks import mask_of
from agr_jax.inference import fitting
from agr_jax.inference.decoders import in_units
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.methods.agr import AgrSettings
from agr_jax.models.default.fitting.guidance import guided
from agr_jax.models.default.fitting.lessons import Lessons, Marks, closed_form, lessons_of, trust
from agr_jax.models.default.fitting.recipe import Fit, Recipe, Trial
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.generator import GeneratorWeights
from agr_jax.models.default.head import HeadScorer
from agr_jax.models.default.marker import Marker
from agr_jax.models.default.pieces import Encoded

# These four budgets count the tokens that the encoder reads.
_OF_LESSONS = 50_000  # The generator learns from this many, times the root of the number of targets.
_SHARE_OF_LESSONS = 0.25  # Where it only helps the evidence, it learns from at most this share of all.
_OF_MARKS = 60_000  # Under --supervise, the Marker is fitted on this many.
_OF_TABLES = 15_000  # The share tables are fitted on this many.
_WHOLLY_MARKED = 0.9  # A text counts as marked whole if people marked this share of its tokens.


def with_ranker(recipe: Recipe, trial: Trial) -> Fit:
    """The finished model. The trial's fit is the agent, which teaches the ranker."""
    config, selects_first = recipe.config, recipe.config.decode == "share"
    with recipe.working("Calibrating"):
        fit = recipe.blended(trial)
    marks = _marks(recipe.rows) if config.supervise else {}
    if marks and not selects_first:
        with recipe.working("Learning from the marks"):
            fit = fit.with_arrays(marker=_marker(recipe, fit, marks).weights)
            return _with_tables(recipe, fit, trial.rows.dev, _OF_TABLES)
    budget = _OF_LESSONS * len(recipe.rows.targets) ** 0.5
    budget = budget if selects_first else min(budget, _SHARE_OF_LESSONS * recipe.costs.sum())
    with recipe.working("Teaching the generator"):
        lessons = lessons_of(fit.explainer, recipe.rows, recipe.costs, budget, config.seed, marks)
        generator = _generator(recipe, fit.explainer, lessons, selects_first and not marks)._asdict()
        fit = fit.with_arrays(generator=generator)
    if not selects_first:
        return _with_tables(recipe, fit, trial.rows.train, min(budget, _OF_TABLES))
    return _for_rationales(recipe, trial, fit)


def _generator(recipe: Recipe, agent: Explainer, lessons: Lessons, is_guided: bool) -> GeneratorWeights:
    linear, settings = closed_form(lessons, len(agent.targets)), AgrSettings.of(recipe.config)
    if is_guided and settings.guidance:
        return guided(agent, lessons, linear, settings, recipe.config.seed)
    return GeneratorWeights(trust(lessons) * linear, linear[:, :0], linear[0, :0], linear[:0])


def _marks(rows: Rows) -> Marks:
    """People's marks in the training rows. Texts marked almost whole serve only if all are so."""
    marks = {}
    for row in rows.train.tolist():
        for target, (name, *_) in enumerate(rows.targets if rows.documents[row].is_marked else ()):
            spans = rows.documents[row].of_target(name).rationale
            if spans and rows.labels[row, target] >= 0:
                marks[row, target] = mask_of(spans, rows.lengths[row])
    return {key: mask for key, mask in marks.items() if mask.mean() < _WHOLLY_MARKED} or marks


def _marker(recipe: Recipe, fit: Fit, marks: Marks) -> Marker:
    rows, explainer, keys = recipe.rows, fit.explainer, np.random.default_rng(0).permutation([*marks])
    places, targets = keys[: 1 + np.searchsorted(recipe.costs[keys[:, 0]].cumsum(), _OF_MARKS)].T
    documents = Documents(rows.listed(places))
    logits = explainer.logits(documents)[np.arange(len(places)), targets]
    evidence, _ = explainer.evidence(documents, targets, logits, rows.labels[places, targets])
    masks = [marks[key] for key in zip(places, targets, strict=True)]
    return Marker.fit(fit.parts.encoder, documents, evidence, masks)


def _with_tables(recipe: Recipe, fit: Fit, among: np.ndarray, budget: float) -> Fit:
    """Adds the share tables, from a sample of those rows. All targets use one, as they have one scale."""
    rows, order = recipe.rows, np.random.default_rng(0).permutation(among)
    places = order[: max(3, np.searchsorted(recipe.costs[order].cumsum(), budget))]
    known = rows.labels[places] >= (1 if recipe.facts.multi_label else 0)
    targets = np.argmax(known * (1 + np.random.default_rng(0).random(known.shape)), axis=1)
    explainer, _ = fitting.with_tables(fit.explainer, [(Documents(rows.listed(places)), targets)])
    return fit._replace(explainer=explainer)


def _rationales(fit: Fit, documents: Documents, targets: np.ndarray) -> tuple[Explainer, Encoded]:
    """The explainer with its share tables fitted on these texts, and the pieces of their rationales."""
    explainer, (rankings,) = fitting.with_tables(fit.explainer, [(documents, targets)])
    masks = explainer.share.masks(in_units(explainer.unit, documents, rankings), targets)
    return explainer, fit.parts.encoder.tokenizer(documents, masks)


def _for_rationales(recipe: Recipe, trial: Trial, fit: Fit) -> Fit:
    """Turns the agent into the predictor, which is calibrated on the rationales of the held-out rows.

    A frozen encoder's head is first fitted again, on each text both whole and as its rationale. That gains
    nothing over a fine-tuned encoder, and several targets would need a row for each.
    """
    rows, encoder, count = trial.rows, trial.encoder, len(trial.rows.targets)
    _, of_folds = recipe.ngrams(rows, trial.folds)
    refits = count == 1 and not trial.is_tuned
    if not refits:  # Only the head without the dev rows was kept, so only they can be held out.
        size = len(rows.dev)
        held = {"sums": trial.sums[:size], "logits": {name: x[:size] for name, x in trial.logits.items()}}
        trial = trial._replace(folds=trial.folds[:1], **held)  # type: ignore[arg-type]
    every = np.union1d(trial.among, rows.dev) if refits else rows.dev
    places, targets = np.indices((len(every), count)).reshape(2, -1)
    documents = Documents([replace(each, fold=1) for each in rows.listed(every)]).take(places)
    with recipe.working("Reading the rationales"):
        explainer, shown = _rationales(fit, documents, targets)
        sums = encoder.sums(shown)
    if refits:
        by_row = np.zeros((len(rows.documents), sums.shape[1]), np.float32)
        by_row[every] = sums
        head, (whole, of_head) = recipe.head(rows, trial.among, trial.folds, by_row)
        trial = trial._replace(head=head, logits=trial.logits | {"head": whole})
        of_ngrams = of_folds(shown.take(np.searchsorted(every, trial.held)), trial.fold_of_held)
    else:
        # Each class's logit comes from the rationale for its own target.
        owners = np.repeat(np.arange(count), [len(target.classes) for target in rows.targets])
        own = np.arange(0, len(places), count)[:, None] + owners, np.arange(rows.size)
        of_head = HeadScorer(encoder, trial.head, columns_of(rows.targets)).of_sums(documents, sums)[own]
        of_ngrams = of_folds(shown, 0 * places)[own]
    with recipe.working("Calibrating"):
        found = recipe.blended(trial, {"head": of_head, "ngrams": of_ngrams})
    found = found._replace(explainer=found.explainer.with_tables(explainer.share.tables))
    return found.with_arrays(generator=fit.parts.arrays["generator"])
