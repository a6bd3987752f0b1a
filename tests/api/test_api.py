import json
import sys

import jax
import numpy as np
import pytest

import agr_jax
from agr_jax import AgrError, Config
from agr_jax.data.corpora import demo

# The tickets are synthetic.
TOPICS = {"refund": "billing", "password": "login", "parcel": "shipping"}
TEXTS = [f"ticket {number} is about my {word}" for number in range(30) for word in TOPICS]
LABELS = [*TOPICS.values()] * 30
SMALL = Config(method="fr", steps=40, agent_steps=100, hidden_size=16, embedding_size=16)


@pytest.fixture(scope="module")
def model(demo_run):
    return agr_jax.load(demo_run)


@pytest.fixture(scope="module")
def tickets(tmp_path_factory):
    """A folder trained from lists, and the model that training returned."""
    workdir = tmp_path_factory.mktemp("tickets")
    return workdir, agr_jax.train(SMALL, np.array(TEXTS), LABELS, workdir=workdir)


def test_training_from_lists_learns_the_labels(tickets):
    workdir, trained = tickets
    texts = [f"ticket 99 is about my {word}" for word in TOPICS]
    assert trained.classes == tuple(TOPICS.values())
    assert tuple(each.label for each in trained.explain(texts, sparsity=0.7)) == trained.classes
    assert agr_jax.load(workdir).explain(texts) == trained.explain(texts)


def test_a_run_from_lists_is_never_scored_on_the_demo_corpus(agr, tickets, tmp_path):
    refused = agr("evaluate", f"--workdir={tickets[0]}")
    assert (refused.code, refused.out) == (2, "")
    assert "Give --test_file" in refused.err
    (tmp_path / "test.csv").write_text("text,label\nabout my parcel,Shipping\n")
    scores = json.loads(
        agr("evaluate", f"--workdir={tickets[0]}", f"--test_file={tmp_path / 'test.csv'}").out
    )
    assert [each["examples"] for each in scores["classes"].values()] == [0, 0, 1]


def test_explain_takes_strings_tokens_and_blanks(model):
    tokens = demo.generate("test")[0].tokens
    raw, given, *blanks = model.explain(iter([" ".join(tokens), list(tokens), "", None, float("nan")]))
    assert raw == given
    assert raw.tokens == raw["tokens"] == list(tokens)
    assert [blank.mask for blank in blanks] == [[], [], []]
    assert model.explain([]) == []
    assert json.loads(json.dumps(raw)) == raw


def test_the_agent_is_a_pure_function_of_its_parameters_and_a_mask(model):
    examples = demo.generate("test")[:20]
    batch, agent = model.batch([example.tokens for example in examples]), model.agent
    logits = agent(batch)
    assert (
        np.mean([model.classes[i] == e.label for i, e in zip(logits.argmax(1), examples, strict=True)]) > 0.8
    )
    np.testing.assert_allclose(agent.apply(agent.params, batch, batch.valid), logits, atol=1e-5)
    assert not np.allclose(agent(batch, 0 * batch.valid), logits)
    zeroed = jax.tree.map(np.zeros_like, agent.params)
    assert not agent.apply(zeroed, batch, batch.valid).any()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, folder: model.explain("one text"), "list of texts"),
        (lambda model, folder: model.explain(["a", {"b": 3}]), r"texts\[1\]"),
        (lambda model, folder: model.explain(["a"], sparsity=1), "between 0 and 1"),
        (lambda model, folder: model.explain(["a"], calibrate="test"), "dev, input"),
        (lambda model, folder: agr_jax.load(folder), "not a run folder"),
        (lambda model, folder: agr_jax.train(SMALL, TEXTS, workdir=folder), "both texts and labels"),
        (lambda model, folder: agr_jax.train(TEXTS, LABELS, workdir=folder), "first argument"),
    ],
)
def test_a_mistake_names_its_cause(model, tmp_path, call, cause):
    with pytest.raises(AgrError, match=cause):
        call(model, tmp_path)


def test_tensorboard_gets_every_logged_figure(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator", reason="an extra")
    from tensorboard.util.tensor_util import make_ndarray

    agr_jax.train(SMALL.replace(tensorboard=True, eval_every=20), TEXTS, LABELS, workdir=tmp_path)
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    board = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for key in lines[-1].keys() - {"stage", "step", "time"}:
        logged = {line["step"]: line[key] for line in lines if line["stage"] == "joint"}
        shown = {
            event.step: float(make_ndarray(event.tensor_proto)) for event in board.Tensors(f"joint/{key}")
        }
        assert shown == pytest.approx(logged)


def test_tensorboard_without_its_extra_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(AgrError, match=r"needs tensorboard.*\[tensorboard\]"):
        agr_jax.train(SMALL.replace(tensorboard=True), TEXTS, LABELS, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
