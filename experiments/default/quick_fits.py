"""For experiments that fit many default models on the same texts, and ask only for labels."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import jax
import numpy as np

from agr_jax.config import Config
from agr_jax.core.redaction import Redaction
from agr_jax.data.corpus import Corpus
from agr_jax.inference.explainer import Explainer
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.pieces import Encoded
from agr_jax.training import runtime
from agr_jax.training.runs.default_run import DefaultRun
from agr_jax.training.runs.launch import opened
from agr_jax.training.runs.loader import Loader

_sums = SentenceEncoder.sums
KNOWN: dict[bytes, dict[bytes, np.ndarray]] = defaultdict(dict)  # by the encoder's weights, and then by text


def _remembered(encoder: SentenceEncoder, encoded: Encoded) -> np.ndarray:
    assert encoded.queries is None
    known = KNOWN[hashlib.sha256(jax.tree.leaves(encoder.weights["layers"])[0].tobytes()).digest()]
    keys = [ids.tobytes() for ids in encoded.texts]
    new = np.flatnonzero([key not in known for key in keys])
    known.update(zip((keys[row] for row in new), _sums(encoder, encoded.take(new)), strict=True))
    return np.array([known[key] for key in keys], np.float32)


@contextmanager
def encoded_once() -> Iterator[None]:
    """Within it, the default model's answers are the same, but its times mean nothing."""
    runtime.configure()
    with mock.patch.object(SentenceEncoder, "sums", _remembered):
        yield


def classifier(corpus: Corpus, **settings: Any) -> Explainer:
    """The default model without its ranker, on which its labels and its abstention do not depend."""
    config = Config(**settings)
    with tempfile.TemporaryDirectory() as folder, opened(folder, config, None, Loader(corpus)) as run:
        assert isinstance(run, DefaultRun)
        recipe, trial = run.fitted_agent()
        return replace(recipe.blended(trial).explainer, redaction=Redaction.of(recipe.config))
