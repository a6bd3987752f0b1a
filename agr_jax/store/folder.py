"""A run folder's files, apart from the checkpoints. docs/runs.md describes the format."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from agr_jax import __version__
from agr_jax.core.addresses import address_of, path_of
from agr_jax.core.cache import atomic_write, cache_dir
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.text.vocabulary import VECTORS_FILE, WORDS_FILE, Vocabulary
from agr_jax.store.array_file import ArrayFile
from agr_jax.store.checkpoints import ENCODER_FILE, Checkpoints, foreign_file
from agr_jax.store.description import CONFIG_FILE, Description, damaged
from agr_jax.store.mirror import Mirror

_ARRAYS = ("judge", "baseline", "query_baseline", "ngrams", "sections", "agent", "tuning")  # .npz files
FIRST_FILES = (VECTORS_FILE, ENCODER_FILE, WORDS_FILE)  # A new run writes these before config.json.
MODEL_FILES = ("model.safetensors", "tokenizer.json", "README.md")  # the files of a model folder
_SMALL_FILES = (CONFIG_FILE, "metrics.jsonl", "evaluation.json")  # fetched from a store on opening
# config.json records the versions of these packages.
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def _is_of_a_folder(name: str) -> bool:
    """Whether a run or a saved model can have a file of this name. No such name leads out of the folder."""
    within = r"(checkpoints/\d+-\w+-(\d{9}|frozen)|tensorboard)(/[\w=,.-]*\w)+"
    plain = (*_SMALL_FILES, *FIRST_FILES, *MODEL_FILES, *(f"{each}.npz" for each in _ARRAYS))
    return name in plain or bool(re.fullmatch(within, name))


class RunFolder:
    """A run folder. For a gs:// or s3:// address, `path` is a copy that `fetch` or `locked` completes."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if isinstance(path, str) and path.startswith("hf:"):
            raise AgrError(f"{path} is on the Hub, where no run can be. Name a folder.")
        self._place(path_of(path).resolve())
        self.address = address_of(self.path)
        self._writer: Mirror | None = None
        self.fetch(_SMALL_FILES)

    def _place(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)
        self._config, self._metrics, self._evaluation = (path / name for name in _SMALL_FILES)
        self._starting = path / ".starting"
        self._array_files = [self.arrays(name).path for name in _ARRAYS]
        self._described: Description | None = None

    def fetch(self, only: Collection[str] = ()) -> None:
        """Brings the local copy of a folder on an object store up to date, unless this process writes it."""
        if self.address and not self._writer:
            Mirror(self.address, self.path, _is_of_a_folder).fetch(only)
            self._described = None

    def arrays(self, name: str) -> ArrayFile:
        return ArrayFile(self.path / f"{name}.npz")

    def exists(self) -> bool:
        return self._config.exists()

    def own_files(self) -> list[Path]:
        others = (self.path / name for name in (*FIRST_FILES, *MODEL_FILES))
        return [self._config, self._metrics, *self._array_files, *others]

    def require_unused(self) -> None:
        """Refuses a folder that has no config.json, but has files that a new run would overwrite or adopt."""
        # If `.starting` exists, the first files were left by a start that was killed, and may be replaced.
        words = () if self._starting.exists() else FIRST_FILES
        others = (self.path / name for name in (*words, ".judge"))
        for path in (self._metrics, self.checkpoints.directory, *self._array_files, *others):
            is_empty_log = path == self._metrics and path.is_file() and not path.stat().st_size
            if os.path.lexists(path) and not is_empty_log and (not path.is_dir() or any(path.iterdir())):
                raise AgrError(
                    f"{self.path} has {path.name} but no config.json, and a run would write over it. "
                    "Choose another --workdir, or move the file. If it is a run's, restore config.json."
                )

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Wraps the steps that end by writing config.json. If they fail, their files are deleted."""
        if not self.exists():
            self.require_unused()
            self._starting.touch()
        try:
            yield
        finally:
            if self._starting.exists():
                for name in () if self.exists() else FIRST_FILES:
                    (self.path / name).unlink(missing_ok=True)
                self._starting.unlink()

    def read_vocabulary(self) -> Vocabulary:
        """Reads the vocabulary and checks its size. Checkpoints after format 1 also check its hashes."""
        vocabulary, sizes = Vocabulary.load(self.path), self.description().facts.sizes
        if vocabulary.vectors is None:
            name, fits = WORDS_FILE, len(vocabulary) == sizes.learned_words
        else:
            name = VECTORS_FILE
            fits = not sizes.learned_words and vocabulary.vectors.shape[1:] == (sizes.vector_size,)
        if not fits:
            raise foreign_file(self.path / name)
        return vocabulary

    def remove_unfinished(self) -> None:
        """Deletes whatever a process was writing when it was killed."""
        self.checkpoints.remove_unfinished()
        for path in self.path.glob(f".*.{'[0-9a-f]' * 32}.partial"):
            path.unlink()

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Holds the lock of the one process that may write. The system frees it if that process dies."""
        read_at = self.path
        self._place(path_of(self.address, cache_dir() / "stores") if self.address else self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            if not wait:
                raise AgrError(
                    f"Another process is training in {self.path} and holds its lock. "
                    "Wait for it to end, or choose another --workdir."
                ) from None
            log.info("Waiting for the process that is training in %s.", self.path)
            lock.acquire()
        try:
            if self.address:
                (mirror := Mirror(self.address, self.path, _is_of_a_folder)).take()
                self._writer = mirror
            yield
        finally:
            if self._writer:
                self._writer.leave()
                self._writer = None
                self._place(read_at)
            lock.release()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wraps a write: an OSError becomes an AgrError, and the result is uploaded to any object store."""
        try:
            yield
            if self._writer and self.exists():
                self._writer.send()
        except OSError as error:
            raise AgrError(
                f"Could not use {error.filename or self.path}: {error.strerror or error}. The checkpoints "
                "are whole. Free some disk space or mend the path, then run the same command to resume."
            ) from None

    def write_description(self, described: Description) -> None:
        versions = {"agr_jax": __version__} | {name: metadata.version(name) for name in _PACKAGES}
        recorded = described.as_json() | {"versions": versions}
        content = json.dumps(recorded, indent=2).encode() + b"\n"
        self._described = Description.from_json(recorded, self.path)
        if self.exists() and self._config.read_bytes() == content:
            return
        if "calibrate" in (self.read_evaluation() or {}):  # A sweep wrote it, and not the user.
            self._evaluation.unlink()  # Its scores may be of fewer steps, or of another test file.
        with atomic_write(self._config) as file:
            file.write(content)

    def description(self) -> Description:
        """Returns what config.json says. The file is read only once."""
        if self._described is None:
            if not self.exists():
                raise AgrError(f"{self.path} is not a run folder: it has no config.json. Check --workdir.")
            try:
                recorded = json.loads(self._config.read_bytes())
            except ValueError as error:
                raise damaged(self.path, error) from None
            self._described = Description.from_json(recorded, self.path)
        return self._described

    def read_metrics(self) -> list[dict[str, Any]]:
        text = self._metrics.read_text("utf-8", errors="replace") if self._metrics.exists() else ""
        try:
            # What follows the last line break is dropped, since a killed write may have cut it short.
            return [json.loads(line) for line in text.split("\n")[:-1]]
        except ValueError as error:
            raise AgrError(f"{self._metrics} is damaged ({error}). Mend or delete it.") from None

    def write_metrics(self, lines: list[dict[str, Any]]) -> None:
        with atomic_write(self._metrics) as file:
            file.writelines(json.dumps(line).encode() + b"\n" for line in lines)

    def write_tensorboard(self, line: Mapping[str, Any]) -> None:
        """Copies a line of metrics.jsonl for TensorBoard, which is an extra."""
        from tensorboard.summary import Writer

        writer = Writer(str(self.path / "tensorboard"))
        for key in line.keys() - {"stage", "step", "time", "targets"}:
            writer.add_scalar(f"{line['stage']}/{key}", line[key], line["step"], wall_time=line["time"])
        writer.close()

    def read_evaluation(self) -> dict[str, Any] | None:
        """Returns the scores that a sweep stored, or None if they are missing or damaged."""
        try:
            scores = json.loads(self._evaluation.read_bytes())
        except (OSError, ValueError):
            return None
        return scores if isinstance(scores, dict) else None

    def write_evaluation(self, scores: Mapping[str, Any]) -> None:
        content = json.dumps({**scores, "calibrate": scores.get("calibrate", "dev")}, indent=2)
        with atomic_write(self._evaluation) as file:
            file.write(content.encode() + b"\n")
