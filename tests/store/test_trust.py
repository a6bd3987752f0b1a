"""A run touches no file of the user's, and trusts no file of a run folder blindly. All data is synthetic."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from agr_jax.core.cache import sha256
from agr_jax.store.checkpoints import Checkpoint
from agr_jax.store.folder import RunFolder

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture
def old(tmp_path, monkeypatch):
    """A run of format 1, with word vectors, beside its data."""
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "copy"))
    return Path("run")


@pytest.fixture
def new(demo_run, tmp_path):
    return shutil.copytree(demo_run, tmp_path / "run")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def reverse_words(run):
    edit(run / "vocabulary.json", words=json.loads((run / "vocabulary.json").read_text())["words"][::-1])


def refusal(agr, command, run, *flags):
    finished = agr(command, f"--workdir={run}", *(["--text=a"] if command == "explain" else flags))
    assert (finished.code, finished.out) == (2, "")
    return finished.err


@pytest.mark.parametrize("name", ["vectors.npy", "vocabulary.json", "judge.npz", "config.json", ".judge/a"])
def test_training_stops_at_a_file_that_it_did_not_write(agr, tmp_path, tiny, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert Path(name).parts[0] in refusal(agr, "train", tmp_path, *tiny())
    assert (tmp_path / name).read_text() == "mine"


def test_a_start_that_fails_or_is_killed_can_be_repeated(agr, tmp_path, tiny):
    (tmp_path / "a.csv").write_text("text,label\n" + "a,x\nb,y\n" * 2)
    flags = *tiny(), f"--train_file={tmp_path / 'a.csv'}", "--method=invrat"  # fails with its words written
    for left in ((), (".starting", "vocabulary.json", "vectors.npy")):
        for name in left:
            (tmp_path / name).touch()
        assert "environments" in refusal(agr, "train", tmp_path, *flags)
        assert {path.name for path in tmp_path.iterdir()} <= {"a.csv", ".lock"}


def test_resuming_and_reporting_leave_the_user_s_files(agr, new):
    names = ["vectors.npy", "evaluation.json", ".notes.partial", "checkpoints/my-tmp/a", "report.html"]
    for name in names:
        (new / name).parent.mkdir(exist_ok=True)
        (new / name).write_text('{"f1": 1}')
    assert agr("train", f"--workdir={new}", "--eval_every=7").code == 0
    assert "not a page that agr wrote" in refusal(agr, "report", new)
    assert {(new / name).read_text() for name in names} == {'{"f1": 1}'}


@pytest.mark.parametrize("command", ["explain", "evaluate", "train"])
def test_other_words_of_the_same_number_are_noticed(agr, new, command):
    reverse_words(new)
    assert "vocabulary.json does not belong to the weights" in refusal(agr, command, new)


def test_other_vectors_of_the_same_shape_are_noticed(agr, old):
    checkpoints = RunFolder(old).checkpoints
    name, saved = checkpoints.latest()
    checkpoints.save(name, Checkpoint(saved.arrays, saved.notes))  # as if it had trained on
    assert agr("explain", f"--workdir={old}", "--text=a").code == 0
    np.save(old / "vectors.npy", -np.load(old / "vectors.npy"))
    assert "vectors.npy does not belong to the weights" in refusal(agr, "explain", old)


def test_format_1_is_checked_by_its_sizes_and_on_resuming_by_its_data(agr, old):
    vectors = np.load(old / "vectors.npy")
    np.save(old / "vectors.npy", vectors[:, 1:])
    assert "vectors.npy does not belong" in refusal(agr, "explain", old)
    np.save(old / "vectors.npy", -vectors)
    assert "vectors.npy does not belong" in refusal(agr, "train", old)
    reverse_words(old)
    assert "vocabulary.json does not belong" in refusal(agr, "train", old)


@pytest.mark.parametrize("command", ["explain", "train"])
@pytest.mark.parametrize("change", [{"hidden_size": 9}, {"method": "fr"}, {"method": "rnp"}])
@pytest.mark.parametrize("run", ["old", "new"])
def test_an_edited_config_is_refused(agr, request, run, change, command):
    run = request.getfixturevalue(run)
    edit(run / "config.json", **change)
    assert "Restore" in refusal(agr, command, run)


@pytest.mark.parametrize("flag", ["train_file", "dev_file", "test_file"])
def test_a_report_reads_no_file_but_the_recorded_one(agr, old, flag):
    Path("private.csv").write_text("text,label\n" + "my secret,positive\nmy secret too,negative\n" * 9)
    edit(old / "config.json", **{flag: str(Path("private.csv").absolute())})
    for folder in (old, "."):  # the second is a sweep of that one run
        assert "its hash differs" in refusal(agr, "report", folder)
    assert "its hash differs" in refusal(agr, "evaluate", old)
    assert not list(Path().rglob("*.html"))


def test_a_report_follows_no_link_from_the_recorded_file(agr, old):
    Path("private").write_text("my secret")
    (old / "docs").symlink_to(Path.cwd())
    path = (old / "test.jsonl").absolute()
    path.write_text(json.dumps({"annotation_id": "1", "classification": "positive", "docids": ["private"]}))
    data = json.loads((old / "config.json").read_text())["data"] | {"sources": {str(path): sha256(path)}}
    edit(old / "config.json", test_file=str(path), data=data)
    assert "are links" in refusal(agr, "report", old)


def test_a_report_reads_a_changed_file_only_when_it_is_named(agr, old):
    with open("synthetic.csv", "a") as file:
        file.write("\n")
    assert "Give --test_file to read it anyway" in refusal(agr, "report", old)
    assert "has changed since training" in agr("evaluate", f"--workdir={old}").err


@pytest.mark.parametrize("change", [{"classes": [0, 1]}, {"sources": []}, {"class_counts": [0, 0]}])
def test_an_edited_record_of_the_data_is_refused(agr, old, change):
    edit(old / "config.json", data=json.loads((old / "config.json").read_text())["data"] | change)
    assert "config.json is damaged" in refusal(agr, "evaluate", old)
