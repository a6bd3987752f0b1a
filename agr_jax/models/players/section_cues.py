"""Finds cues, the words that tell of one label column and not of the others, and each token's nearness.

The texts here lie end to end (`Texts.packed`), and their token ids are rows of a [words, A] table.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from agr_jax.core.text.texts import EncodedTexts
from agr_jax.core.text.vocabulary import UNKNOWN, Vocabulary
from agr_jax.core.tokenizer import fold, is_word, split_tokens

_RIDGE = 100.0  # The ridge penalty, in rows. With few rows, the other labels are only partly adjusted for.
_BY_CHANCE = 2.0  # This much of a word's z² is put down to chance, and subtracted.
_OF_A_NAME = 60.0  # A word of a column's name gains this much z², which decides where the rows are few.
_NAME_SHARE = 0.5  # Or it gains this share of the strongest cue, so that names still count with many rows.
_STEM = 5  # A word matches a column's name if this many of their first letters agree.
_DECAY = 0.9  # A cue's effect is multiplied by this for each token of distance.
_REACH = 64  # tokens beyond which a cue has no effect
_PRIOR_USES = 30  # This is added to a word's count, so that a rare word near a cue scores little.


def _scaled(table: np.ndarray) -> np.ndarray:
    return table / table.max(axis=0).clip(1e-9)  # type: ignore[no-any-return]


def _adjusted(texts: EncodedTexts, words: int, class_counts: Sequence[int]) -> np.ndarray:
    """Returns [words, A] z² of each word with each label, adjusted for the other labels and the length."""
    places = np.repeat(np.arange(len(texts)), texts.lengths), texts.tokens
    present = sparse.csr_matrix((np.ones(len(texts.tokens), bool), places), (len(texts), words))
    rates = np.asarray(present.mean(axis=0)).T
    each = [label[:, None] == np.arange(n) for label, n in zip(texts.labels.T, class_counts, strict=True)]
    # The length's column is scaled up, so that the ridge penalty hardly shrinks it.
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
    """Returns each word's [words, A] likeness to each column's name, from 0 to 1, by stem or by vector.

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


def nearness(texts: EncodedTexts, cues: np.ndarray) -> np.ndarray:
    """Returns [tokens, A]: the sum of the cues in each token's sentence, each decayed by its distance."""
    kept = np.float32(_DECAY) * ~texts.breaks.astype(bool)
    kept[(texts.starts + texts.lengths - 1)[texts.lengths > 0]] = 0
    return np.stack(
        [
            _from_before(own, np.roll(kept, 1)) + _from_before(own[::-1], kept[::-1])[::-1] - own
            for own in (column[texts.tokens] for column in cues.T.astype(np.float32))
        ],
        axis=1,
    )


def fit(texts: EncodedTexts, class_counts: Sequence[int], named: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns [words, A] scores up to 1 for the cues, and for words near cues, as "staff" is to "rude"."""
    cues = (_adjusted(texts, len(named), class_counts) - _BY_CHANCE).clip(0)
    cues[0] = 0  # Row 0 stands for all rare words, which are no cue.
    cues = _scaled(cues + named * np.maximum(_OF_A_NAME, _NAME_SHARE * cues.max(axis=0)))
    cues = _scaled(cues**2 / cues.sum(axis=1, keepdims=True).clip(1e-9))  # Targets split a cue they share.
    near = (nearness(texts, cues) - cues[texts.tokens]).clip(0)
    sums = [np.bincount(texts.tokens, own / max(own.mean(), 1e-9), len(cues)) for own in near.T]
    uses = np.bincount(texts.tokens, minlength=len(cues))[:, None]
    return cues, _scaled(((np.stack(sums, axis=1) - uses) / (uses + _PRIOR_USES)).clip(0) ** 2)
