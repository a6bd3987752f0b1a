import jax
import numpy as np
import pytest

from agr_jax.core.documents import Document
from agr_jax.core.text.texts import EncodedTexts
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.models.players.runner import _batches


def batches_of(lengths):
    documents = [Document(("a",) * length) for length in lengths]
    words = Vocabulary(["<pad>", "<unk>"], None, 2)
    return [*_batches(EncodedTexts.encode(documents, words, np.zeros((len(lengths), 1), int)))]


@pytest.mark.parametrize(
    ("backend", "texts", "lanes"),
    [("cpu", 1, [4]), ("cpu", 24, [4, 4]), ("cpu", 97, [32, 32]), ("gpu", 1, [16]), ("gpu", 999, [1024])],
)
def test_few_texts_get_a_small_batch(backend, texts, lanes, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert [batch.lanes.shape for _, batch in batches_of([10] * texts)] == [(count, 64) for count in lanes]


def test_every_text_is_read_once_and_each_of_its_tokens_has_a_slot():
    lengths = np.r_[np.random.default_rng(0).integers(300, size=200), 0, 700]
    found = batches_of(lengths)
    assert sorted(np.concatenate([rows for rows, _ in found])) == [*range(len(lengths))]
    assert {batch.lanes.shape[1] for _, batch in found} == {256, 512, 768}  # The short ones join the others.
    for rows, batch in found:
        assert batch.valid.sum(axis=1).tolist() == [*lengths[rows], *[0] * (len(batch.valid) - len(rows))]
        assert sorted(batch.lanes[batch.lanes >= 0]) == np.flatnonzero(batch.valid).tolist()
