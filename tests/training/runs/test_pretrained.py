"""Whole runs with a pretrained encoder."""

import json
import os
import pickle
import shutil
import socket

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import agr_jax
from agr_jax.methods import METHODS
from agr_jax.nn import with_encoder
from agr_jax.nn.transformer import defaults
from tests.nn.models import write_model
from tests.training.runs import helpers

SMALL = {
    "steps": 6,
    "agent_steps": 6,
    "eval_every": 2,
    "max_length": 12,
    "dev_examples": 32,
    "frozen_layers": 1,
}
TEXTS = ["The head is golden and very thick.", "", "unpronounceable " * 40]


@pytest.fixture(scope="module")
def flags(tiny):
    return lambda encoder, **changes: tiny(**SMALL | changes, encoder=encoder)


@pytest.fixture(scope="module")
def run(agr, flags, tmp_path_factory):
    """Its model is gone."""
    folder = tmp_path_factory.mktemp("pretrained")
    finished = agr("train", f"--workdir={folder / 'run'}", *flags(write_model(folder / "model")))
    assert finished.code == 0, finished.err
    shutil.rmtree(folder / "model")
    return folder / "run"


@pytest.mark.slow
def test_the_folder_stands_alone_and_explains_in_our_words(agr, run, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    model = agr_jax.load(moved)
    results = model.explain(TEXTS)
    assert [len(each.mask) for each in results] == [8, 0, 40]
    assert results[0].tokens == ["The", "head", "is", "golden", "and", "very", "thick", "."]
    masks = [each.mask for each in results]
    others = [
        [word if shown else "zzzzzzz" for word, shown in zip(e.tokens, e.mask, strict=True)] for e in results
    ]
    assert model.predict_proba(others, masks).max(axis=1) == pytest.approx(
        [e.probability for e in results], abs=1e-5
    )
    assert agr("report", f"--workdir={moved}", "--max_texts=3").code == 0
    page = (moved / "report.html").read_text("utf-8")
    assert "Guidance steps" in page and "--encoder=hf:model<" in page and str(run.parent) not in page


@pytest.mark.slow
def test_it_reads_raw_text_as_the_models_tokenizer_does(run):
    raw, tokens = agr_jax.load(run).explain(["It isn't golden", ["It", "is", "n't", "golden"]])
    assert raw.tokens == tokens.tokens and raw["scores"] != tokens["scores"]


@pytest.mark.slow
def test_the_agent_can_be_mapped_and_differentiated(run):
    model = agr_jax.load(run)
    agent, batch = model.agent, model.batch(TEXTS[:1])
    slopes = jax.vmap(jax.grad(lambda mask: agent(batch, mask)[0, 0]))(
        np.stack([batch.valid, 0 * batch.valid])
    )
    assert np.all(slopes[0, 0, :8]) and not slopes[0, 0, 8:].any() and not slopes[1].any()


@pytest.mark.slow
def test_frozen_weights_are_stored_once_and_the_judge_is_a_gru(run):
    assert "agent_encoder.recurrent" in np.load(run / "judge.npz")
    checkpoints = helpers.RunFolder(run).checkpoints
    assert [path.name for path in checkpoints.directory.glob("*frozen")] == ["01-joint-frozen"]
    shutil.copytree(checkpoints.directory, without := run.parent / "without" / "checkpoints")
    shutil.rmtree(without / "01-joint-frozen")
    with pytest.raises(agr_jax.AgrError, match="damaged"):
        helpers.RunFolder(without.parent).checkpoints.latest()
    arrays = helpers.saved(run).arrays
    assert arrays["frozen.agent_encoder.tuned.up.kernel"].shape == (2, 32, 48)
    assert not any("embeddings" in key for key in arrays)


@pytest.mark.slow
def test_resuming_is_exact_and_needs_no_model(agr, flags, run, tmp_path):
    encoder, workdir = write_model(tmp_path / "model"), f"--workdir={tmp_path / 'run'}"
    for stage in ("agent", "joint"):
        with helpers.signal_at(stage, 2):
            assert agr("train", workdir, *flags(encoder)).code == 143
        shutil.rmtree(tmp_path / "model", ignore_errors=True)
    assert agr("train", workdir).code == 0
    helpers.assert_same_run(tmp_path / "run", run)


@pytest.mark.slow
def test_another_models_file_is_noticed(agr, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    arrays = dict(np.load(copy / "encoder.npz"))
    np.savez(
        copy / "encoder.npz", **arrays | {"weights.layers.up.bias": arrays["weights.layers.up.bias"] + 1}
    )
    assert "encoder.npz does not belong" in agr("explain", f"--workdir={copy}", "--text=a").err
    (copy / "encoder.npz").unlink()
    assert "encoder.npz is missing" in agr("explain", f"--workdir={copy}", "--text=a").err


@pytest.mark.slow
def test_a_vmapped_sweep_shares_the_model_and_matches_one_run(agr, flags, run, tiny_model, tmp_path):
    finished = agr("sweep", f"--workdir={tmp_path}", "--seeds=0,1", "--parallel=vmap", *flags(tiny_model))
    assert finished.code == 0, finished.err
    assert os.path.samefile(tmp_path / "seed=0" / "encoder.npz", tmp_path / "seed=1" / "encoder.npz")
    helpers.assert_same_to_rounding(tmp_path / "seed=0", run)


@pytest.mark.slow
def test_an_agent_comes_only_from_the_same_model(agr, flags, run, tiny_model, tmp_path):
    taking = f"--agent_from={run}", "--steps=1"
    assert agr("train", f"--workdir={tmp_path / 'same'}", *flags(tiny_model), *taking).code == 0
    other, file = write_model(tmp_path / "other"), tmp_path / "other" / "model.safetensors"
    save_file({name: 2 * array for name, array in load_file(file).items()}, file)
    assert "another encoder" in agr("train", f"--workdir={tmp_path / 'run'}", *flags(other), *taking).err


@pytest.mark.slow
def test_the_estimator_learns_and_pickles(tiny_model):
    texts = [f"the head {number} is {word}" for number in range(40) for word in ("golden", "murky")]
    settings = {
        "method": "plmr",
        "steps": 150,
        "agent_steps": 4,
        "batch_size": 16,
        "hidden_size": 16,
        "sparsity": 0.3,
    }
    fitted = agr_jax.RationaleClassifier(
        encoder=tiny_model, learning_rate=0.01, encoder_learning_rate=0.003, **settings
    )
    restored = pickle.loads(pickle.dumps(fitted.fit(texts, [1, 0] * 40)))
    assert restored.predict_proba(texts[:2], [[1] * 5] * 2).argmax(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("changes", "flag", "cause"),
    [
        ({"model_type": "gpt2"}, "", "model_type 'gpt2', an architecture"),
        ({"position_embedding_type": "relative_key"}, "", "position_embedding_type"),
        ({"num_hidden_layers": 4}, "", "has no layer.3"),
        ({"intermediate_size": 64}, "", "is (48,), not (64,)"),
        ({"hidden_size": None}, "", "config.json cannot be read"),
        ({}, "--frozen_layers=4", "Give 3 or less"),
        ({}, "--window=65", "Give 64 or less"),
    ],
)
def test_a_model_that_cannot_be_read_is_refused(agr, tmp_path, changes, flag, cause):
    encoder = write_model(tmp_path / "model", **changes)
    finished = agr("train", f"--workdir={tmp_path / 'run'}", f"--encoder={encoder}", *filter(None, [flag]))
    assert finished.code == 2 and cause in finished.err, finished.err
    assert not any((tmp_path / "run").glob("[a-z]*"))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_or_damaged_file_is_named(agr, tmp_path, name):
    arguments = "train", f"--workdir={tmp_path / 'run'}", f"--encoder={write_model(tmp_path / 'model')}"
    (tmp_path / "model" / name).write_text("[1")
    assert name in (damaged := agr(*arguments)).err and damaged.code == 2
    (tmp_path / "model" / name).unlink()
    assert f"{name}: no such file" in agr(*arguments).err


@pytest.mark.slow
def test_without_a_network_the_message_says_so(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path / "hub")}
        with helpers.started(
            "-m",
            "agr_jax",
            "train",
            f"--workdir={tmp_path / 'run'}",
            "--encoder=hf:a/b",
            **hub,
            NO_PROXY="127.0.0.1",
        ) as child:
            log = helpers.ended(child, 2)
    assert "Cannot get config.json of hf:a/b" in log and "Traceback" not in log
    assert not (tmp_path / "run").exists()


def test_its_flags_are_refused_for_the_gru(agr, tmp_path):
    assert "for a pretrained encoder" in agr("train", f"--workdir={tmp_path}", "--frozen_layers=2").err


def test_long_texts_freeze_the_lower_layers_and_read_fewer_dev_rows(tiny_model):
    config = with_encoder(agr_jax.Config(encoder=tiny_model, sparsity=0.2))
    short, long = (
        defaults.of_data(config, METHODS["agr"].token_budget, np.full(10_000, length), False)
        for length in (12, 200)
    )
    assert (short.frozen_layers, short.dev_examples) == (0, 1500)
    assert long.frozen_layers == 2 and long.dev_examples == 500 and long.batch_size < short.batch_size
    assert json.loads(json.dumps(long.as_dict()))["architecture"]["layers"] == 3
