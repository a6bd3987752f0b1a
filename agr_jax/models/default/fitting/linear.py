"""Fitting the default model's n-grams, with a linear support vector machine."""

from collections.abc import Sequence

import numpy as np

from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.ngrams import BUCKETS, Ngrams, bucket_of, joined, known, presence, runs_of
from agr_jax.models.default.pieces import Encoded, Tokenizer
from agr_jax.models.players.linear_machine import fit_machine

_MOST_WEIGHTS = 4_000_000  # The rarest n-grams are dropped to keep n-grams times classes below this.
_MOST_TOKENS = 6_000_000  # The n-grams are fitted on a sample of about this many tokens.
_SHORT_PIECE = 2.2  # Below this mean of letters a piece, words are being spelled out and need 4-grams.
_TEXTS_OF_A_RUN = 3  # An n-gram in fewer texts gets no weight, or a rare name could be read from the model.
_ROWS_TO_TRUST = 15  # The SVM is overconfident on few rows, so with this many its weights are halved.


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


def fit_ngrams(
    rows: Rows, folds: Sequence[np.ndarray], tokenizer: Tokenizer, scales: np.ndarray | None = None
) -> tuple[Ngrams, Ngrams]:
    """The fitted n-grams, and the same n-grams with a fit for each fold, which left that fold out.

    Where [A, pieces] `scales` are high, a piece's n-grams are freer to get a weight.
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
    model = Ngrams(np.append(common, BUCKETS).astype(np.int32), np.zeros(0), np.zeros(0), np.array(longest))
    inputs, is_single = known(inputs, model)[:, :-1], np.isin(common, singles)
    factors = (
        np.ones((len(rows.targets), len(common))) if scales is None else _of_runs(scales, encoded, model)
    )
    weights, bias = [], []
    for trial in trials:
        own = inputs[np.searchsorted(every, trial)]
        counts = own[~np.isin(trial, rows.parts)].getnnz(axis=0)
        used = np.flatnonzero(counts >= np.where(is_single, 2, _TEXTS_OF_A_RUN))
        weights.append(np.zeros((len(model.buckets), rows.size), np.float32))
        bias.append(np.zeros(rows.size, np.float32))
        if len(used):
            own, given = (
                own[:, used],
                zip(rows.labels[trial].T, rows.weights[trial].T, factors[:, used], strict=True),
            )
            each = [fit_machine(own, *target, kinds=is_single[used]) for target in given]
            weights[-1][used], bias[-1][:] = (
                np.concatenate(part, axis=-1) for part in zip(*each, strict=True)
            )
            for own in (weights[-1], bias[-1]):
                own *= len(trial) / (len(trial) + _ROWS_TO_TRUST)
    kept = model._replace(weights=rows.kept(weights), bias=rows.kept(bias))
    return kept, model._replace(weights=np.stack(weights[: len(folds)]), bias=np.stack(bias[: len(folds)]))
