"""Fitting the default model's n-grams, with a linear support vector machine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agr_jax.core.facts import columns_of
from agr_jax.inference.estimates import likeliest_weights
from agr_jax.models.default.fitting.lexicon import Lexicon
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.ngrams import BUCKETS, Ngrams, bucket_of, joined, known, presence, runs_of
from agr_jax.models.default.pieces import Encoded, Tokenizer
from agr_jax.models.players.linear_machine import fit_machine

_MOST_WEIGHTS = 4_000_000  # The rarest n-grams are dropped to keep n-grams times classes below this.
_MOST_TOKENS = 6_000_000  # The n-grams are fitted on a sample of about this many tokens.
_SHORT_PIECE = 2.2  # Below this mean of letters a piece, words are being spelled out and need 4-grams.
_TEXTS_OF_A_RUN = 3  # An n-gram in fewer texts gets no weight, or a rare name could be read from the model.
_ROWS_TO_TRUST = 15  # The SVM is overconfident on few rows, so with this many its weights are halved.
_USUAL_WEIGHTS = np.array([1.5, 1.0])  # With few held-out rows, the SVM and a lexicon are mixed about so.


def _longest(tokenizer: Tokenizer, texts: Sequence[np.ndarray]) -> int:
    letters = tokenizer.traits[1][np.concatenate(texts[:2000])]
    return 4 if letters.any() and letters[letters > 0].mean() < _SHORT_PIECE else 2


def _of_runs(scales: np.ndarray, encoded: Encoded, model: Ngrams) -> np.ndarray:
    """[A, G + 1]: each n-gram gets the largest of its pieces' [A, pieces] scales. A query's get 1."""
    ids, found = joined(encoded.texts), np.ones((len(scales), len(model.buckets)))
    scales = np.c_[scales, np.zeros(len(scales))]  # An edge, whose id is -1, finds this last column.
    for size, (_, starts, buckets) in enumerate(runs_of(ids, int(model.longest)), 1):
        places, firsts = np.unique(model.places(buckets), return_index=True)
        found[:, places] = scales[:, ids[starts[firsts, None] + np.arange(size)]].max(axis=2)
    return found


def _with_lexicon(
    model: Ngrams,
    lexicon: Lexicon,
    rows: Rows,
    folds: Sequence[np.ndarray],
    trials: Sequence[np.ndarray],
    inputs: Any,
) -> Ngrams:
    """Adds the lexicon to each trial's fit, as strongly as the held-out rows bear out.

    `inputs` has the known n-grams of each row, by its number.
    """
    weights, bias = np.zeros_like(model.weights), np.zeros_like(model.bias)
    for own, shift, trial in zip(weights, bias, trials, strict=True):
        own[model.places(bucket_of(0, lexicon.pieces))] = lexicon.weights(trial)
        scores = inputs[np.setdiff1d(trial, rows.parts)] @ own
        for columns in map(np.unique, columns_of(rows.targets)):
            factor = 1 / (np.sqrt(scores[:, columns].var(axis=0).mean()) + 1e-6)
            own[:, columns] *= factor
            shift[columns] = -factor * scores[:, columns].mean(axis=0)
    held, parts = np.concatenate(folds), []
    for slopes, shifts in ((model.weights, model.bias), (weights, bias)):
        parts.append(np.concatenate([inputs[fold] @ slopes[n] + shifts[n] for n, fold in enumerate(folds)]))
    for target, columns in enumerate(map(np.unique, columns_of(rows.targets))):
        given = rows.labels[held, target].clip(0), rows.weights[None, held, target]
        ((of_machine, of_lexicon),) = likeliest_weights(np.stack(parts)[..., columns], *given, _USUAL_WEIGHTS)
        for own in (weights, bias):
            own[..., columns] *= of_lexicon / of_machine
    return model._replace(weights=model.weights + weights, bias=model.bias + bias)


def fit_ngrams(
    rows: Rows, folds: Sequence[np.ndarray], tokenizer: Tokenizer, lexicon: Lexicon | None = None
) -> tuple[Ngrams, Ngrams]:
    """The fitted n-grams, and the same n-grams with every trial's fit. Fit n left fold n out.

    With a lexicon, the n-grams of pieces that tend to be marked are also freer to get a weight.
    """
    among = rows.sample(rows.train, rows.lengths, _MOST_TOKENS)
    every = np.r_[np.union1d(among, np.concatenate(folds)), rows.parts]
    encoded = tokenizer(rows.listed(every))
    longest = _longest(tokenizer, encoded.texts)
    inputs, trials = presence(encoded, longest), rows.trials(among, folds)
    # A part repeats the words of its whole text, so it does not count as another text that has them.
    seen = inputs[np.searchsorted(every, np.setdiff1d(np.concatenate(trials), rows.parts))].getnnz(axis=0)
    singles = [
        bucket_of(side, np.arange(len(tokenizer.splitter.spellings))) for side in range(1 + tokenizer.paired)
    ]
    common = np.flatnonzero(seen > 1)
    common = common[(seen[common] >= _TEXTS_OF_A_RUN) | np.isin(common, singles)]
    common = np.sort(common[np.argsort(-seen[common], kind="stable")[: _MOST_WEIGHTS // rows.size]])
    common = np.union1d(common, bucket_of(0, lexicon.pieces)) if lexicon else common
    weights = np.zeros((len(trials), len(common) + 1, rows.size), np.float32)
    model = Ngrams(
        np.append(common, BUCKETS).astype(np.int32), weights, weights[:, 0].copy(), np.array(longest)
    )
    inputs, is_single = known(inputs, model), np.isin(common, singles)
    factors = (
        _of_runs(lexicon.scales, encoded, model) if lexicon else np.ones((len(rows.targets), len(common)))
    )
    for slopes, bias, trial in zip(model.weights, model.bias, trials, strict=True):
        own = inputs[np.searchsorted(every, trial)][:, :-1]
        counts = own[~np.isin(trial, rows.parts)].getnnz(axis=0)
        if len(used := np.flatnonzero(counts >= np.where(is_single, 2, _TEXTS_OF_A_RUN))):
            given = zip(rows.labels[trial].T, rows.weights[trial].T, factors[:, used], strict=True)
            own, trust = own[:, used], len(trial) / (len(trial) + _ROWS_TO_TRUST)
            each = [fit_machine(own, *target, kinds=is_single[used]) for target in given]
            slopes[used], bias[:] = (
                trust * np.concatenate(part, axis=-1) for part in zip(*each, strict=True)
            )
    if lexicon:
        by_row = inputs[np.searchsorted(every, np.arange(len(rows.documents))).clip(max=len(every) - 1)]
        model = _with_lexicon(model, lexicon, rows, folds, trials, by_row)
    return model._replace(weights=rows.kept([*model.weights]), bias=rows.kept([*model.bias])), model
