"""Projects vectors of any size and scale to the size and scale of GloVe's 100-dimension vectors."""

import numpy as np

DIMENSIONS = 100  # as in the paper's vectors, glove.6B.100d
LENGTH = 5.5  # the typical length of those vectors, for which the default settings were chosen
FITTED_WORDS = 20_000  # The principal axes are fitted on this many of the first rows, the frequent words.


def project(vectors: np.ndarray) -> np.ndarray:
    """Normalises and centres the vectors, keeps their principal components, and scales them to LENGTH."""
    unit = _unit(vectors.astype(np.float32))
    unit -= unit[:FITTED_WORDS].mean(axis=0)
    fitted = unit[:FITTED_WORDS].astype(np.float64)
    axes = np.linalg.eigh(fitted.T @ fitted)[1][:, ::-1][:, :DIMENSIONS]
    # An eigenvector's sign differs between LAPACK builds, so its largest entry is made positive.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return LENGTH * _unit(unit @ axes.astype(np.float32))


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)  # A zero vector stays zero.
    return vectors
