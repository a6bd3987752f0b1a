import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import agr_jax
from agr_jax import AgrError, suggest
from agr_jax.api.model import Rationalizer
from agr_jax.core.facts import Target
from agr_jax.inference import suggesting
from agr_jax.inference.explainer import Explainer
from agr_jax.models.default.encoder import SentenceEncoder
from tests.inference.stand_ins import POLARITY, word_scorer
from tests.training.runs.tickets import write_tickets

FIXTURES = Path(__file__).parents[1] / "fixtures"


def made_up(count, seed=0):
    """Texts of random letters, none of which is near another."""
    letters = np.random.default_rng(seed).choice([*"abcdefghijklmnopqrstuvwxyz"], (count, 3, 6))
    return [" ".join(map("".join, words)) for words in letters]


def stand_in(*weights, **fields):
    targets = [Target(f"t{n}", ["no", "yes"]) for n in range(len(weights))] if weights[1:] else [POLARITY]
    return Rationalizer(Explainer.of(word_scorer(*weights), targets, **fields))


@pytest.mark.parametrize("at_once", [4000, 50])
def test_the_picks_cover_each_cluster_and_the_largest_first(at_once, monkeypatch):
    monkeypatch.setattr(suggesting, "_AT_ONCE", at_once)
    clusters = np.repeat(np.arange(6), [10, 10, 30, 10, 10, 10])
    vectors = np.eye(16)[clusters] + np.random.default_rng(0).normal(0, 0.05, (80, 16))
    picks = suggesting.covering(vectors, 12)
    assert {*clusters[picks]} == {*range(6)} and clusters[picks[0]] == 2
    assert sorted(suggesting.covering(vectors, 80)) == [*range(80)]
    assert 2 not in clusters[suggesting.covering(np.vstack([vectors, vectors[25]]), 4, known=1)]


def test_a_model_s_doubts_are_picked_and_spread_over_the_topics():
    topics = ["parcel courier late", "invoice charge wrong", "password login locked"]
    doubted = [f"{topic} {text}" for topic in topics for text in made_up(6, len(topic) + ord(topic[0]))]
    texts = [f"good {text}" for text in made_up(75)] + doubted
    picks = suggest(texts, 3, model=stand_in({"good": 5}))
    assert sorted(texts[pick].split()[0] for pick in picks) == ["invoice", "parcel", "password"]


def test_the_most_doubtful_target_counts_and_a_label_turns_at_its_threshold():
    texts = ["first second one", "first only there", "second alone here"]
    model = stand_in({"first": 4, "second": 1}, {"second": 4})
    assert suggest(texts, 1, model=model) == [1]
    explainer = replace(model._explainer, multi_label=True)
    shifts = explainer.calibration.shifts + np.array([-1.1, 2])
    explainer = replace(explainer, calibration=explainer.calibration._replace(shifts=shifts))
    assert suggest(texts, 1, model=Rationalizer(explainer)) == [2]


@pytest.mark.parametrize("with_model", [False, True])
def test_copies_texts_with_no_word_and_labelled_rows_are_skipped(with_model, tiny_model, caplog):
    first, second, third = (" ".join(made_up(3, seed)) for seed in range(3))
    texts = ["", None, "?!", first, first.upper() + "!", f"{first} x", second, third, third]
    how = {"model": stand_in({})} if with_model else {"encoder": tiny_model}
    with caplog.at_level(logging.WARNING, "agr_jax"):
        assert sorted(suggest(texts, 100, **how)) == [3, 6, 7]
    assert "100 rows asked for, and 3 found" in caplog.text
    assert suggest(texts, 2, labelled=[4, 8], **how) == [6]
    assert suggest(pd.Series(texts), 2, labelled=pd.Series(texts) != second, **how) == [6]
    assert suggest(texts[:3], 2, **how) == suggest([], 2, **how) == suggest(texts, 0, **how) == []


def test_without_a_model_it_is_deterministic_and_reads_only_a_sample(tiny_model, monkeypatch):
    read, sums = [], SentenceEncoder.sums
    monkeypatch.setattr(suggesting, "_SAMPLE", 60)
    monkeypatch.setattr(SentenceEncoder, "sums", lambda self, x: (read.append(len(x)), sums(self, x))[1])
    picks = [suggest(made_up(300), 3, encoder=tiny_model) for _ in range(2)]
    assert picks[0] == picks[1] and len({*picks[0]}) == 3 and read == [60, 60]


@pytest.mark.parametrize("run", ["format_4_agent", "format_4_selecting", "format_3_agent"])
def test_the_default_model_reads_no_more_than_it_does_to_predict(run, monkeypatch):
    texts, model = [*made_up(40), "mail me at a@example.com"], agr_jax.load(FIXTURES / run / "run")
    model.predict(texts)  # This fills the cache of single words.
    sizes, read = [], SentenceEncoder.read
    monkeypatch.setattr(
        SentenceEncoder, "read", lambda self, x, *more: (sizes.append(len(x)), read(self, x, *more))[1]
    )
    model.predict(texts)
    once = sum(sizes)
    assert len({*suggest(texts, 5, model=model)}) == 5 and sum(sizes) == 2 * once > 0


@pytest.mark.parametrize("run", ["format_4", "format_3_tags", "format_3_columns"])
def test_trained_players_need_no_pretrained_encoder(run, monkeypatch):
    monkeypatch.delattr(SentenceEncoder, "read")
    assert len({*suggest(made_up(30), 4, model=agr_jax.load(FIXTURES / run / "run"))}) == 4


def test_the_rows_of_a_run_s_file_are_not_asked_again(agent_run, tmp_path, caplog):
    texts, model = (
        [row["Description"] for row in write_tickets(tmp_path / "again.csv", 50, 0)],
        agr_jax.load(agent_run),
    )
    assert suggest([*texts, "something new"], 5, model=model) == [50]
    model.save(tmp_path / "saved")
    with caplog.at_level(logging.WARNING, "agr_jax"):
        assert len(suggest(texts, 5, model=agr_jax.load(tmp_path / "saved"))) == 5
    assert "tickets.csv may be suggested again" in caplog.text


def test_an_estimator_fits_on_classes_of_one_row_and_its_dev_rows_are_known(tiny_model):
    texts, estimator = made_up(12), agr_jax.RationaleClassifier(encoder=tiny_model)
    with pytest.raises(AgrError, match="not fitted"):
        suggest(texts, 2, model=estimator)
    estimator.fit(texts[:8], [*"abcdefgg"], corrections={texts[0]: "a"})
    picks = suggest(texts, 12, model=estimator)
    assert len(picks) == 10 and 0 not in picks
    assert sorted(suggest(texts, 12, model=estimator, labelled=range(8))) == [8, 9, 10, 11]


def test_pairs_differ_by_their_queries(tiny_model):
    texts, queries, model = (
        ["the same page"] * 3,
        ["who wrote it", "when was that", "who wrote it"],
        stand_in({}, paired=True),
    )
    assert sorted(suggest(texts, 3, model=model, queries=queries)) == [0, 1]
    assert sorted(suggest(texts, 3, encoder=tiny_model, queries=queries)) == [0, 1]
    with pytest.raises(AgrError, match="needs its query"):
        suggest(texts, 1, model=model)


def test_any_classifier_serves():
    def by_word(texts):
        return [[0.5, 0.5] if "unsure" in text else [0.9, 0.1] for text in texts]

    assert suggest([*made_up(4), "quite unsure"], 1, model=by_word) == [4]
    assert suggest(made_up(2), 1, model=lambda _, asked: by_word(asked), queries=["sure", "unsure"]) == [1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"count": -1}, "count is -1"),
        ({"count": 0.5}, "count is 0.5"),
        ({"texts": "one text"}, "one string"),
        ({"model": "runs/tickets"}, "agr_jax.load"),
        ({"model": 3}, "not a classifier"),
        ({"labelled": ["a"]}, "no position"),
        ({"labelled": [2]}, "no position"),
        ({"encoder": "gru"}, "no pretrained model"),
        ({"encoder": "hf:x", "model": stand_in({})}, "its own encoder"),
        ({"queries": "why", "model": stand_in({})}, "without queries"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(AgrError, match=message):
        suggest(**{"texts": ["a", "b"], "count": 1} | given)
