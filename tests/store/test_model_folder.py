"""A saved model gives its run's records, and holds nothing else."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from huggingface_hub import HfApi, ModelCard

import agr_jax
from agr_jax.store import model_folder
from tests.core.text.test_hub import SECOND, served  # noqa: F401
from tests.store.as_it_was import assert_explains_as_it_did

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEXTS = ["The head is golden. I was charged twice!", "My parcel never arrived", ""]


@pytest.fixture(scope="module")
def saved_once(agent_run, tmp_path_factory):
    agr_jax.load(agent_run).save(folder := tmp_path_factory.mktemp("saved"))
    return folder


@pytest.fixture
def saved(saved_once, tmp_path):
    return shutil.copytree(saved_once, tmp_path / "model")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("name", ["1", "2_transformer", "2_tags", "3", "3_columns", "3_agent", "4_selecting"])
def test_it_gives_its_runs_records(name, tmp_path):
    model = agr_jax.load(FIXTURES / f"format_{name}" / "run")
    model.save(tmp_path / "first")
    pickle.loads(pickle.dumps(agr_jax.load(tmp_path / "first"))).save(tmp_path / "second")
    assert contents(tmp_path / "first") == contents(tmp_path / "second")
    assert agr_jax.load(tmp_path / "second").explain(TEXTS) == model.explain(TEXTS)


@pytest.mark.parametrize(
    "run, own_file", [("agent_run", "tokenizer.json"), ("ticket_run", "vocabulary.json")]
)
def test_it_has_no_path_and_no_phrase_and_every_command_reads_it(
    agr, request, run, own_file, tmp_path, monkeypatch
):
    run, saved = request.getfixturevalue(run), tmp_path / "model"
    monkeypatch.chdir(tmp_path)
    assert agr("export", f"--workdir={run}", f"--output={saved}").code == 0
    before = contents(saved)
    assert before.keys() == {"config.json", "model.safetensors", "README.md", own_file}
    assert b"never arrived" in (run.parent / "tickets.csv").read_bytes()
    for trace in (str(run.parents[1]), "never arrived", "optimizers"):
        assert not [name for name, content in before.items() if trace.encode() in content]
    with (run.parent / "tickets.csv").open("rb") as file:
        Path("new.csv").write_bytes(b"".join(file.readlines()[:20]))
    ours, theirs = (agr("explain", f"--workdir={each}", "--input_file=new.csv") for each in (saved, run))
    assert ours.out == theirs.out and ours.out.count("\n") == 19
    assert json.loads(agr("evaluate", f"--workdir={saved}", "--test_file=new.csv").out)["accuracy"] > 0.8
    assert "Give --test_file" in agr("evaluate", f"--workdir={saved}").err
    assert (
        agr("report", f"--workdir={saved}", "--input_file=new.csv").code == 0 and Path("report.html").exists()
    )
    assert agr("compare", saved, run, "--test_file=new.csv").code == 0
    assert "is a saved model" in agr("train", f"--workdir={saved}").err
    assert contents(saved) == before


def test_its_card_has_the_classes_as_text_and_the_scores(tiny_model, tmp_path):
    labels = ["<b>|a", "[x](y)"] * 10
    model = agr_jax.RationaleClassifier(encoder=tiny_model).fit(
        [f"{x} {n}" for n, x in enumerate(labels)], labels
    )
    model.model_.save(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.pipeline_tag == "text-classification" and not card.data.base_model
    assert "| \\<b\\>\\|a | 9 |" in card.text and "| All classes | 100.0 |" in card.text


def test_it_opens_from_the_hub(saved, served, tmp_path, agr):  # noqa: F811
    shutil.rmtree(tmp_path / SECOND)
    (tmp_path / SECOND).mkdir()
    HfApi(token=False).upload_folder(repo_id="a/b", folder_path=saved)
    assert agr_jax.load("hf:a/b").explain(TEXTS) == agr_jax.load(saved).explain(TEXTS)
    assert agr("explain", f"--workdir=hf:a/b@{SECOND}", "--text=a").code == 0
    with pytest.raises(agr_jax.AgrError, match="is a transformers model"):
        agr_jax.load("hf:a/b@v1")


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("model.safetensors", b"version https://git-lfs", "damaged: model.safetensors differs"),
        ("tokenizer.json", None, "damaged: tokenizer.json is missing"),
        ("config.json", b"{", "config.json is damaged"),
    ],
)
def test_damage_is_named(saved, name, content, message):
    (saved / name).write_bytes(content) if content else (saved / name).unlink()
    with pytest.raises(agr_jax.AgrError, match=message):
        agr_jax.load(saved)


def test_it_replaces_only_a_saved_model_that_was_left_alone(saved, agent_run):
    other = agr_jax.load(FIXTURES / "format_3" / "run")
    other.save(saved)
    assert agr_jax.load(saved).classes == other.classes and [*saved.parent.iterdir()] == [saved]
    for name, message in (("README.md", "was edited"), (".git", "has .git")):
        (saved / name).write_text("mine")
        before = contents(saved)
        with pytest.raises(agr_jax.AgrError, match=message):
            other.save(saved)
        assert contents(saved) == before
    for place, message in ((agent_run, "not of a saved model"), (saved / ".git", "is a file")):
        with pytest.raises(agr_jax.AgrError, match=message):
            other.save(place)


@pytest.mark.parametrize("failing", ["write", "rename"])
def test_a_save_that_fails_leaves_the_old_model(saved, monkeypatch, failing):
    def full(*_):
        raise OSError(28, "No space left on device")

    before, rename = contents(saved), Path.rename
    if failing == "write":
        monkeypatch.setattr(model_folder.os, "fsync", full)
    else:
        monkeypatch.setattr(
            Path, "rename", lambda self, to: (full if self.suffix == ".partial" else rename)(self, to)
        )
    with pytest.raises(agr_jax.AgrError, match="No space"):
        agr_jax.load(FIXTURES / "format_3" / "run").save(saved)
    assert contents(saved) == before and [*saved.parent.iterdir()] == [saved]


@pytest.mark.parametrize("name", ["3", "3_agent", "4_agent"])
def test_one_that_a_release_saved_explains_as_it_did(name):
    assert_explains_as_it_did(
        FIXTURES / "saved" / f"format_{name}", FIXTURES / f"format_{name}" / "expected.json"
    )
