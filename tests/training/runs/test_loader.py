"""The data of a run folder: shared by links, and checked on resuming. All texts here are synthetic."""

import zipfile

import pytest

from agr_jax import AgrError, Config
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.store.checkpoints import Checkpoint
from agr_jax.store.description import Description
from agr_jax.store.folder import RunFolder
from agr_jax.training.runs.launch import checked
from agr_jax.training.runs.loader import Loader

VECTORS = "good 1 0\nbad 0 1\nbeer 1 1\nwine 2 2\n"


@pytest.fixture
def config(tmp_path):
    def config(noun="beer", **settings):
        path = tmp_path / f"{noun}.csv"
        rows = [f"{word} {noun} {row},{word}\n" for row in range(20) for word in ("good", "bad")]
        path.write_text("text,label\n" + "".join(rows))
        return checked(Config(train_file=path, method="agr", **settings))

    return config


@pytest.fixture
def vectors(tmp_path):
    (tmp_path / "vectors.txt").write_text(VECTORS)
    return tmp_path / "vectors.txt"


@pytest.fixture
def start(tmp_path):
    def start(name, config, loader=None, killed=False):
        folder = RunFolder(tmp_path / name)
        folder.path.mkdir(exist_ok=True)
        data = (loader or Loader()).load(config, folder)
        if not killed:
            folder.write_description(Description(folder.path, config, data.facts))
        assert Vocabulary.load(folder.path).fingerprint == data.vocabulary.fingerprint
        return data

    return start


def test_runs_on_the_same_data_share_it_and_link_their_vectors(start, config, vectors, tmp_path):
    loader = Loader()
    one, other = (start(name, config(vectors=vectors), loader) for name in "ab")
    assert one.train is other.train
    assert (tmp_path / "a/vectors.npy").samefile(tmp_path / "b/vectors.npy")


@pytest.mark.parametrize("left", ["vocabulary.json", "vectors.npy", ""])
@pytest.mark.parametrize("with_vectors", [True, False])
def test_files_from_a_killed_start_are_replaced(start, config, vectors, tmp_path, left, with_vectors):
    loader = Loader()
    start("kept", config("wine", vectors=vectors), loader)
    kept = Vocabulary.load(tmp_path / "kept").fingerprint
    for name in "ab":
        start(name, config("wine", vectors=vectors), loader, killed=True)
        for path in list((tmp_path / name).iterdir()):
            if left not in path.name:
                path.unlink()
    loader = Loader()
    for name in "ab":
        data = start(name, config(vectors=vectors if with_vectors else ""), loader)
        assert "beer" in data.vocabulary.words[: data.vocabulary.trained]
        assert (tmp_path / name / "vectors.npy").exists() == with_vectors
    assert Vocabulary.load(tmp_path / "kept").fingerprint == kept  # not written through a link


def test_changed_data_is_refused_and_lends_no_vocabulary_to_the_next_run(start, config):
    start("old", config("wine"))
    loader = Loader()
    with pytest.raises(AgrError, match="training or dev data differ"):
        start("old", config("beer"), loader)
    assert "beer" in start("new", config("beer"), loader).vocabulary.words


def test_files_may_move_but_not_change(start, config, vectors, tmp_path):
    first = config(vectors=vectors)
    start("run", first)
    moved = first.replace(
        train_file=(tmp_path / "beer.csv").rename(tmp_path / "moved.csv"),
        vectors=vectors.rename(tmp_path / "moved.txt"),
    )
    start("run", moved)
    (tmp_path / "moved.txt").write_text(VECTORS.replace("2", "3"))
    with pytest.raises(AgrError, match="word vectors differ"):
        start("run", moved)


def test_vectors_named_inside_a_zip(start, config, tmp_path):
    with zipfile.ZipFile(tmp_path / "v.zip", "w") as archive:
        archive.writestr("a.txt", VECTORS)
        archive.writestr("b.txt", VECTORS.replace("2", "3"))
    assert start("run", config(vectors=f"{tmp_path}/v.zip/a.txt")).facts.sizes.vector_size == 2
    with pytest.raises(AgrError, match="word vectors differ"):
        start("run", config(vectors=f"{tmp_path}/v.zip/b.txt"))


def test_keep_overlap(start, config, tmp_path):
    (tmp_path / "test.csv").write_text("text,label\n" + "".join(f"good beer {n},good\n" for n in range(9)))
    loader, asked = Loader(), config(test_file=tmp_path / "test.csv")
    assert len(start("removed", asked, loader).train) < 36
    assert len(start("kept", asked.replace(keep_overlap=True), loader).train) == 36


def test_the_checkpoints_kept_are_the_last_two_and_those_named(tmp_path):
    checkpoints = RunFolder(tmp_path).checkpoints
    names = [f"00-joint-{step:09d}" for step in range(4)]
    for name in names:
        checkpoints.save(name, Checkpoint({}, {}), keep={names[0]})
    assert checkpoints.names() == [names[0], *names[2:]]
