"""--ignore: in training and ever after, a text is read as if those words had not been written."""

import json
import pickle

import numpy as np
import pytest

import agr_jax
from agr_jax.core.documents import Document
from agr_jax.core.redaction import Redaction
from experiments.default import planted
from tests.evaluation.audit.test_audit import tickets

IGNORE = ["Zorvex", "sent from, me"]
PLAIN = ["my parcel is late. Refund it!", "password", ""]
ADDED = ["ZORVEX my parcel zorvex is late. Refund it! Sent zorvex from, me", "password zorvex", "zorvex"]


def test_phrases_match_whole_tokens_and_spans_move():
    hidden = Redaction(["b c", "E"]).seen(Document(tuple("abcdebf"), rationale=((2, 6),), query="e x"))
    assert (hidden.tokens, hidden.rationale, hidden.query) == (tuple("adbf"), ((1, 3),), "x")
    assert Redaction(["art"]).seen(Document.of("party Art")).text == "party"
    assert agr_jax.Config(ignore='zorvex, "sent from, me",') == agr_jax.Config(
        ignore=["sent from, me", "zorvex"]
    )
    with pytest.raises(agr_jax.AgrError, match="must be words"):
        agr_jax.Config(ignore=[1])


@pytest.mark.parametrize(
    "way", ["agent", *(pytest.param(way, marks=pytest.mark.slow) for way in ("players", "share"))]
)
def test_the_words_are_never_seen(way, tiny_model, tiny_settings, tmp_path):
    texts, labels = tickets(150)
    settings = {"encoder": tiny_model} if way == "agent" else tiny_settings | {"steps": 5, "agent_steps": 20}
    config = agr_jax.Config(**settings, sparsity=0.3 if way == "share" else None)
    dev = {"dev_texts": tickets(180)[0][150:], "dev_labels": labels[:30]}
    clean = agr_jax.train(config, texts, labels, workdir=tmp_path / "clean", **dev)
    dirty = planted.with_word(texts, labels, "login")
    trained = agr_jax.train(config.replace(ignore=IGNORE), dirty, labels, workdir=tmp_path / "run", **dev)
    trained.save(tmp_path / "saved")
    for model in (pickle.loads(pickle.dumps(trained)), agr_jax.load(tmp_path / "saved")):
        np.testing.assert_array_equal(model.predict_proba(ADDED), clean.predict_proba(PLAIN))
    for ours, theirs in zip(trained.explain(ADDED), clean.explain(PLAIN), strict=True):
        kept = np.array(
            [x.lower() not in ("zorvex", "sent", "from", ",", "me") for x in ours["tokens"]], bool
        )
        for key in {"mask", "evidence"} & ours.keys():
            assert np.array(ours[key])[kept].tolist() == theirs[key] and not np.array(ours[key])[~kept].any()
        assert [ours.get(key) for key in ("abstain", "familiarity")] == [
            theirs.get(key) for key in ("abstain", "familiarity")
        ]
    masks = [[1] * len(Document.of(text).tokens) for text in ADDED]
    np.testing.assert_array_equal(
        trained.predict_proba(ADDED, masks), clean.predict_proba(PLAIN, [[1] * 8, [1], []])
    )
    np.testing.assert_array_equal(trained.agent(trained.batch(ADDED)), clean.agent(clean.batch(PLAIN)))
    assert trained.evaluate(dirty, labels)["accuracy"] == clean.evaluate(texts, labels)["accuracy"]
    trained.report(tmp_path / "report.html", ADDED)
    assert "zorvex" not in json.dumps(trained._stored[0].vocabulary.get("words", ()))
    for file in (file for file in tmp_path.glob("[rs]*/**/*") if file.is_file()):
        assert b"zorvex" not in file.read_bytes().lower(), file
    if way == "agent":
        with pytest.raises(agr_jax.AgrError, match="it has --ignore"):
            trained.save(tmp_path / "onnx", "onnx")
        later = agr_jax.train(
            agr_jax.Config(agent_from=tmp_path / "saved"), dirty, labels, workdir=tmp_path / "later"
        )
        assert later.config.ignore == trained.config.ignore
        more = agr_jax.Config(agent_from=tmp_path / "saved", ignore="parcel")
        for _ in ("trained", "resumed"):
            later = agr_jax.train(more, dirty, labels, workdir=tmp_path / "more")
        np.testing.assert_array_equal(*later.predict_proba(["zorvex late parcel", "late"]))


def test_the_flag_cannot_change_or_empty_a_class(agr, tiny_model, tmp_path):
    (tmp_path / "rows.csv").write_text(
        "text,label\n" + "".join(f"{x} {n},{x}\n" for n in "abc" for x in "xy")
    )
    flags = (
        "train",
        f"--workdir={tmp_path / 'run'}",
        f"--train_file={tmp_path / 'rows.csv'}",
        f"--encoder={tiny_model}",
    )
    assert "leaves no training text of the class 'x'" in agr(*flags, "--ignore=x,a,b,c").err
    assert "No training text has a word of --ignore" in agr(*flags, "--ignore=q").err
    assert "differs from --ignore" in agr(*flags, "--ignore=a").err
