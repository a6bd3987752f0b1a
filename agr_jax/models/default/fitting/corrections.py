"""The last step of a fit with corrections: the smallest change of the weights that makes them all hold.

The change is a kernel regression over the head's features and the n-grams. It is asked to lift each
correction, and to leave a sample of the other training texts as they are. So texts move as far as they
resemble a correction, and no text or vector has to be stored.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from agr_jax.core.log import log
from agr_jax.inference.evidence import log_odds, log_odds_directions
from agr_jax.inference.protocol import Documents
from agr_jax.models.default.fitting.recipe import Fit, Recipe
from agr_jax.models.default.head import bent, head_features

# A higher lead takes more neighbours along, and moves more other texts. So many corrections get less each.
_LEAD = 6.5  # A correction is lifted to these log-odds, over the root of the number of corrections.
_LEADS = (0.3, 3.0)  # The lead stays within these limits.
_STILL_TOKENS = 50_000  # The texts that should not move are a sample of this many tokens.
_STILL_TEXTS = 1500  # They are also at most this many.
_GIVE = 0.3  # This ridge lets those texts move a little. A text's product with itself is about 5.
_EXACT = 1e-3  # This is the ridge of a correction, which must move as it is asked to.
_ROUNDS = 60  # The head is not linear, so the lift is found in rounds, which usually end within ten.


def _lifts(fit: Fit, documents: Documents, labels: np.ndarray, target: int) -> tuple[np.ndarray, ...]:
    """What to add to one target's weights in the head and the n-grams. Only corrections have `labels`."""
    explainer: Any = fit.explainer
    head, ngrams = (explainer.scorer.parts[name] for name in ("head", "ngrams"))
    of_head, of_ngrams = (explainer.scorer.weights[name][0, target] for name in ("head", "ngrams"))
    masks, count = documents.whole(), len(labels)
    if not explainer.reads_whole:
        masks = explainer.by_share(documents, np.full(len(documents), target)).masks
    encoded, columns = head.encoder.tokenizer(documents, masks), np.unique(head.columns[target])
    features = np.hstack(head_features(head.head.centre, head.head.projections(), head.encoder.sums(encoded)))
    runs = ngrams.model.inputs(encoded)[:, :-1]
    dense, sparse = of_head * (features @ features.T), of_ngrams * (runs @ runs.T).toarray()
    scale = (of_head**2 + of_ngrams**2) / 2
    ridges = scale * np.where(np.arange(len(documents)) < count, _EXACT, _GIVE)
    answers = linalg.solve(of_head * dense + of_ngrams * sparse + np.diag(ridges), np.eye(len(ridges), count))
    scores = (features[:count] @ head.head.weights[0] + head.head.bias[0])[:, columns]
    logits = explainer.logits(documents.take(np.arange(count)), masks[:count])[:, target, : len(columns)]
    rest = logits + explainer.calibration.shifts_for(0, target, len(columns))
    rest, duals = rest - of_head * bent(scores, head.head.bend), np.zeros((len(documents), len(columns)))
    wanted = np.clip(_LEAD / count**0.5, *_LEADS)
    for _ in range(_ROUNDS):
        logits = of_head * bent(scores + dense[:count] @ duals, head.head.bend)
        logits += rest + of_ngrams * sparse[:count] @ duals
        if (lacking := (wanted - log_odds(logits, labels, None)).clip(0)).max() < wanted / 10:
            break
        duals += answers @ (lacking[:, None] / 3 * log_odds_directions(logits, labels, None))
    return of_head * features.T @ duals, of_ngrams * runs.T @ duals


def corrected(recipe: Recipe, fit: Fit) -> Fit:
    """The fit with every correction holding. It warns of any that the model cannot tell from another."""
    rows = recipe.rows
    if not len(places := rows.corrections):
        return fit
    others = np.random.default_rng(0).permutation(np.setdiff1d(rows.train, places))[:_STILL_TEXTS]
    others = others[recipe.costs[others].cumsum() <= _STILL_TOKENS]
    weights = {name: fit.parts.arrays[name]["weights"].astype(np.float32) for name in ("head", "ngrams")}
    with recipe.working("Making the corrections hold"):
        every = Documents([replace(each, fold=0) for each in rows.listed(np.r_[places, others])])
        for target, labels in enumerate(rows.labels[places].T):
            if (given := labels >= 0).any():
                asked = every.take(np.flatnonzero(np.r_[given, others >= 0]))
                lifts = _lifts(fit, asked, labels[given], target)
                for own, lift in zip(weights.values(), lifts, strict=True):
                    own[:, : len(lift), rows.columns[target]] += lift
        arrays = fit.parts.arrays
        fit = fit.with_arrays(**{n: arrays[n] | {"weights": np.float16(own)} for n, own in weights.items()})
        results = zip(fit.explainer.predicted(rows.listed(places)), rows.labels[places], strict=True)
        failed = [each.document.line for each, own in results if np.any((each.choices != own) & (own >= 0))]
    if failed:
        log.warning(
            "The corrections on lines %s do not hold: the model reads the same words in each as in one "
            "with another label. Word them apart, or raise --sparsity.",
            ", ".join(map(str, failed[:20])),
        )
    return fit
