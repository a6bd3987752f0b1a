"""The words that tell of one label column and not of the others, and how near each token is to them.

The texts here are whole and end to end (`Texts.packed`), and their ids are rows of a [words, A] table.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from agr_jax.core.tokenizer import fold, is_word, split_tokens
from agr_jax.text.texts import Texts
from agr_jax.text.vocabulary import UNKNOWN, Vocabulary

_RIDGE = 100.0  # rows. With few, the other labels are only partly adjusted for
_BY_CHANCE, _OF_A_NAME = 2.0, 60.0  # in squared standard errors
_NAME_SHARE = 0.5  # of the strongest cue, at least. Or with many rows "clean" would go to the price
_STEM = 5  # letters
_DECAY, _REACH = 0.9, 64  # for each token; tokens
_PRIOR_USES = 30


def _scaled(table: np.ndarray) -> np.ndarray:
    return table / table.max(axis=0).clip(1e-9)  # type: ignore[no-any-return]


def _adjusted(texts: Texts, words: int, class_counts: Sequence[int]) -> np.ndarray:
    """The squared z of a word's presence with what the other labels and the length leave of each label."""
    places = np.repeat(np.arange(len(texts)), texts.lengths), texts.tokens
    present = sparse.csr_matrix((np.ones(len(texts.tokens), bool), places), (len(texts), words))
    rates = np.asarray(present.mean(axis=0)).T
    each = [label[:, None] == np.arange(n) for label, n in zip(texts.labels.T, class_counts, strict=True)]
    # Scaled so that the ridge does not touch it.
    columns = np.hstack([*each, 100 * np.log1p(texts.lengths)[:, None]])
    owners, found = np.repeat(np.arange(len(each) + 1), [*class_counts, 1]), []
    for target, is_known in enumerate(texts.labels.T >= 0):
        rows = columns[is_known]
        rows -= rows.sum(axis=0) / max(len(rows), 1)
        own, others = rows[:, owners == target], rows[:, owners != target]
        left = own - others @ np.linalg.solve(
            others.T @ others + _RIDGE * np.eye(others.shape[1]), others.T @ own
        )
        variance = (rates * (1 - rates) + 1 / len(texts)) * (left**2).sum(axis=0)
        found.append(((present[is_known].T @ left) ** 2 / variance.clip(1e-9)).max(axis=1))
    return np.stack(found, axis=1)


def like_names(words: Sequence[str], names: Sequence[str], vocabulary: Vocabulary) -> np.ndarray:
    """[words, A], up to 1: for a word of a column's name or one of its stem, and by their vectors if any.

    A word that every name has, as in food_score and staff_score, does not count.
    """
    parts = [{fold(x) for x in split_tokens(name.replace("_", " ")) if is_word(x)} for name in names]
    stems, found = np.array([word[:_STEM] for word in words]), np.zeros((len(words), len(names)))
    ids = vocabulary.encode(words)
    for target, own in enumerate(parts):
        for part in own - set.intersection(*parts):
            likeness = stems == part[:_STEM]
            if vocabulary.vectors is not None and (at := vocabulary.encode([part])[0]) != UNKNOWN:
                vectors = vocabulary.vectors[[at, *ids]] - vocabulary.vectors[ids].mean(axis=0)
                vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
                likeness = np.maximum(likeness, (ids != UNKNOWN) * (vectors[1:] @ vectors[0]).clip(0) ** 4)
            found[:, target] = np.maximum(found[:, target], likeness)
    return found


def _from_before(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """found[t] = values[t] + kept[t] · found[t − 1], as far back as _REACH."""
    found, kept = values.copy(), kept.copy()
    for step in 2 ** np.arange(_REACH.bit_length() - 1):
        found[step:] += kept[step:] * found[:-step]
        kept[step:] *= kept[:-step]
    return found


def nearness(texts: Texts, cues: np.ndarray) -> np.ndarray:
    """[tokens, A]: the sum of the cues in each token's sentence, each less with its distance."""
    kept = np.float32(_DECAY) * ~texts.breaks.astype(bool)
    kept[(texts.starts + texts.lengths - 1)[texts.lengths > 0]] = 0
    return np.stack(
        [
            _from_before(own, np.roll(kept, 1)) + _from_before(own[::-1], kept[::-1])[::-1] - own
            for own in (column[texts.tokens] for column in cues.T.astype(np.float32))
        ],
        axis=1,
    )


def fit(texts: Texts, class_counts: Sequence[int], named: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two tables up to 1: the cues, and the words that keep them company, as "staff" does "rude"."""
    cues = (_adjusted(texts, len(named), class_counts) - _BY_CHANCE).clip(0)
    cues[0] = 0  # all rare words
    cues = _scaled(cues + named * np.maximum(_OF_A_NAME, _NAME_SHARE * cues.max(axis=0)))
    cues = _scaled(cues**2 / cues.sum(axis=1, keepdims=True).clip(1e-9))  # a shared word is shared out
    near = (nearness(texts, cues) - cues[texts.tokens]).clip(0)
    sums = [np.bincount(texts.tokens, own / max(own.mean(), 1e-9), len(cues)) for own in near.T]
    uses = np.bincount(texts.tokens, minlength=len(cues))[:, None]
    return cues, _scaled(((np.stack(sums, axis=1) - uses) / (uses + _PRIOR_USES)).clip(0) ** 2)
