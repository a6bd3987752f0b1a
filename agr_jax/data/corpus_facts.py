"""What a run records of its corpus."""

import numpy as np

from agr_jax.core.arrays import Sizes
from agr_jax.core.facts import DataFacts, Target, labels_of
from agr_jax.data.corpus import Corpus


def _counted(target: Target, labels: np.ndarray, weights: np.ndarray) -> Target:
    known = labels >= 0
    masses = [] if np.all(weights == 1) else np.bincount(labels[known], weights[known]).tolist()
    return target._replace(counts=np.bincount(labels[known]).tolist(), masses=masses)


def facts_of(corpus: Corpus, vectors_hash: str = "", marks_hash: str = "") -> DataFacts:
    """With the sizes of a model that has no word vectors and knows no environments."""
    labels, weights = (
        labels_of(corpus.train, corpus.targets),
        np.array([each.weight for each in corpus.train]),
    )
    targets = tuple(_counted(target, labels[:, a], weights) for a, target in enumerate(corpus.targets))
    classes = tuple(len(target.classes) for target in targets)
    sizes = Sizes(
        classes=max(classes),
        environments=1,
        vector_size=1,
        learned_words=0,
        task="multi_label" if corpus.multi_label else "single_label",
        paired=corpus.paired,
        targets=classes if targets[0].name else (),
    )
    origin = corpus.fingerprint, vectors_hash, corpus.sources, marks_hash, corpus.dev_was_replaced
    return DataFacts(
        corpus.name, corpus.synthetic, targets, sizes, *origin, corpus.groups_copies, corpus.corrected
    )
