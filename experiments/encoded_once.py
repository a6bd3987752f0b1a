"""Lets an experiment fit many models on the same texts, and encode each text once."""

import hashlib
from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import jax
import numpy as np

from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.pieces import Encoded

_sums = SentenceEncoder.sums
KNOWN: dict[bytes, dict[bytes, np.ndarray]] = defaultdict(dict)  # by the encoder's weights, and then by text


def _remembered(encoder: SentenceEncoder, encoded: Encoded) -> np.ndarray:
    assert encoded.queries is None
    known = KNOWN[hashlib.sha256(np.asarray(jax.tree.leaves(encoder.weights["layers"])[0])).digest()]
    keys = [ids.tobytes() for ids in encoded.texts]
    new = np.flatnonzero([key not in known for key in keys])
    known.update(zip((keys[row] for row in new), _sums(encoder, encoded.take(new)), strict=True))
    return np.array([known[key] for key in keys], np.float32)


def encoded_once() -> AbstractContextManager[Any]:
    """Within it, the default model's answers are the same, but its times mean nothing."""
    return mock.patch.object(SentenceEncoder, "sums", _remembered)
