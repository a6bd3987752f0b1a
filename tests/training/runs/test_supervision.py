import json

import numpy as np
import pytest

import agr_jax
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.data.vocabularies import build_vocabulary
from agr_jax.training import dataset

# Synthetic. People are made to mark the day, which tells nothing of the label.
ROWS = [
    (f"on {day} ticket {number} is about my {word}", word, f"on {day}")
    for number in range(20)
    for word in ("refund", "parcel")
    for day in ("monday", "friday", "sunday")
]
TEXTS, LABELS, MARKS = map(list, zip(*ROWS, strict=True))
FEW = [mark if row < 8 else None for row, mark in enumerate(MARKS)]


def train(workdir, rationales, **settings):
    config = agr_jax.Config(
        steps=150, agent_steps=20, hidden_size=8, embedding_size=8, method="fr", **settings
    )
    return agr_jax.train(config, TEXTS, LABELS, workdir=workdir, rationales=rationales)


@pytest.mark.slow
def test_a_few_marked_rows_teach_and_only_when_asked(tmp_path):
    taught = train(tmp_path / "taught", FEW, supervise=3.0).evaluate(TEXTS, LABELS, MARKS)
    shown, blind = (train(tmp_path / str(n), marks) for n, marks in enumerate((FEW, None)))
    plain = shown.evaluate(TEXTS, LABELS, MARKS)
    assert taught["supervised"] and taught["recall"] > 0.9 and taught["accuracy"] == 1
    assert "supervised" not in plain and plain["recall"] < 0.5
    assert json.dumps(shown.explain(TEXTS)) == json.dumps(blind.explain(TEXTS))
    with pytest.raises(agr_jax.AgrError, match="rationales differ"):
        train(tmp_path / "taught", MARKS, supervise=3.0)


def test_without_a_marked_row_it_is_refused(tmp_path):
    with pytest.raises(agr_jax.AgrError, match="no training row has one"):
        train(tmp_path, None, supervise=1.0)


def supervised(corpus):
    return dataset.supervised(
        dataset.encoded(corpus, build_vocabulary(corpus), agr_jax.Config(max_length=16), "")
    )


def test_the_rationale_of_a_scored_text_is_never_shown():
    data = supervised(
        corpus_from_lists(TEXTS, LABELS, TEXTS[:6], LABELS[:6], rationales=FEW, keep_overlap=True)
    )
    assert np.flatnonzero(data.train.marks[data.train.starts] >= 0).tolist() == [6, 7]
    assert not any(example.is_marked for example in data.dev_examples)
    assert data.sampling_weights(True)[6:8].sum() / data.sampling_weights(True).sum() == pytest.approx(1 / 16)
    assert np.ptp(data.sampling_weights(False)) == 0
