"""Vectors of any size and scale, brought to those of GloVe's 100-dimension vectors."""

import numpy as np

DIMENSIONS = 100
LENGTH = 5.5  # typical of glove.6B.100d, for which the default settings were chosen
FITTED_WORDS = 20_000


def project(vectors: np.ndarray) -> np.ndarray:
    """Unit length, centred, on the principal axes of the first rows (the frequent words), then LENGTH."""
    unit = _unit(vectors.astype(np.float32))
    unit -= unit[:FITTED_WORDS].mean(axis=0)
    fitted = unit[:FITTED_WORDS].astype(np.float64)
    axes = np.linalg.eigh(fitted.T @ fitted)[1][:, ::-1][:, :DIMENSIONS]
    # An eigenvector's sign is arbitrary, and differs between LAPACK builds.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return LENGTH * _unit(unit @ axes.astype(np.float32))


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)  # zero stays zero
    return vectors
