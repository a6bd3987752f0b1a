"""Fitting the default model's n-grams, with a linear support vector machine."""

from collections.abc import Sequence

import numpy as np

from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.fitting.lexicon import Lexicon
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.ngrams import BUCKETS, Ngrams, bucket_of, of_both_sides
from agr_jax.models.default.pieces import Tokenizer
from agr_jax.models.ngrams import commonest, fit_machines

_MOST_WEIGHTS = 4_000_000  # The rarest n-grams are dropped to keep n-grams times classes below this.
_MOST_TOKENS = 6_000_000  # The n-grams are fitted on a sample of about this many tokens.
_SHORT_PIECE = 2.2  # Below this mean of letters a piece, words are being spelled out and need 4-grams.
_TEXTS_OF_A_RUN = 3  # An n-gram in fewer texts gets no weight, or a rare name could be read from the model.
_ROWS_TO_TRUST = 15  # The SVM is overconfident on few rows, so with this many its weights are halved.


def _longest(tokenizer: Tokenizer, texts: Sequence[np.ndarray]) -> int:
    letters = tokenizer.traits[1][np.concatenate(texts[:2000])]
    return 4 if letters.any() and letters[letters > 0].mean() < _SHORT_PIECE else 2


def fit_ngrams(rows: Rows, folds: Sequence[np.ndarray], encoder: SentenceEncoder) -> Ngrams:
    """The n-grams, with a fit for each trial. Fit n left fold n out.

    Marks add a lexicon, and leave the n-grams of pieces that tend to be marked freer to get a weight.
    """
    tokenizer, lexicon = encoder.tokenizer, Lexicon(rows, encoder) if len(rows.parts) else None
    among = rows.sample(rows.train, rows.lengths, _MOST_TOKENS)
    every, trials = np.r_[np.union1d(among, np.concatenate(folds)), rows.parts], rows.trials(among, folds)
    encoded = tokenizer(rows.listed(every))
    longest, pieces = _longest(tokenizer, encoded.texts), np.arange(len(tokenizer.splitter.spellings))
    singles = [bucket_of(side, pieces) for side in range(1 + tokenizer.paired)]
    inputs = of_both_sides(encoded, longest)
    # A part repeats the words of its whole text, so it does not count as another text that has them.
    seen = inputs[np.searchsorted(every, np.setdiff1d(np.concatenate(trials), rows.parts))].getnnz(axis=0)
    common = np.flatnonzero(seen > 1)
    common = common[(seen[common] >= _TEXTS_OF_A_RUN) | np.isin(common, singles)]
    common = commonest(seen, common, _MOST_WEIGHTS // rows.size)
    common = np.union1d(common, bucket_of(0, lexicon.pieces)) if lexicon else common
    buckets, is_single = np.append(common, BUCKETS).astype(np.int32), np.isin(common, singles)
    zeros = np.zeros((len(trials), len(buckets), rows.size), np.float32)
    model = Ngrams(buckets, zeros, zeros[:, 0].copy(), np.array(longest))
    inputs = model.known(inputs)
    factors = lexicon.factors(encoded, model) if lexicon else np.ones((1, len(common)))
    for fit, trial in enumerate(trials):
        own = inputs[np.searchsorted(every, trial)][:, :-1]
        counts = own[~np.isin(trial, rows.parts)].getnnz(axis=0)
        if len(used := np.flatnonzero(counts >= np.where(is_single, 2, _TEXTS_OF_A_RUN))):
            own, trust = own[:, used], len(trial) / (len(trial) + _ROWS_TO_TRUST)
            given = rows.labels[trial], rows.weights[trial]
            weights, bias = fit_machines(own, *given, is_single[used], factors[:, used])
            model.weights[fit, used], model.bias[fit] = trust * weights, trust * bias
    if not lexicon:
        return model
    by_row = inputs[np.searchsorted(every, np.arange(len(rows.documents))).clip(max=len(every) - 1)]
    return lexicon.added_to(model, folds, trials, by_row)
