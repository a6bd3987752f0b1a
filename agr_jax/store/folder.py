"""A run folder's files, apart from the checkpoints. docs/runs.md describes the format."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import jax
from flax import traverse_util

from agr_jax import __version__
from agr_jax.config import SETTINGS, Config
from agr_jax.core.cache import atomic_write
from agr_jax.core.errors import AgrError
from agr_jax.core.records import DataFacts, Params
from agr_jax.data.text.vocabulary import VECTORS_FILE, WORDS_FILE, Vocabulary
from agr_jax.encoders.transformer.pretrained import Pretrained
from agr_jax.methods import METHODS, Method, find
from agr_jax.settings.groups import NO_QUERY
from agr_jax.store.array_file import ArrayFile
from agr_jax.store.checkpoints import Checkpoints
from agr_jax.store.origin import ENCODER_FILE, NGRAMS_FILE, SECTIONS_FILE, Origin, foreign_file

log = logging.getLogger("agr_jax")

FORMAT_VERSION = 2
FIRST_FILES = (VECTORS_FILE, ENCODER_FILE, WORDS_FILE)  # written before config.json
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in str(path):
            raise AgrError(
                f"A run folder must be on a mounted disk, not at {path}. Mount it, or copy it later."
            )
        self.path = Path(path).expanduser().resolve()
        self.checkpoints = Checkpoints(self.path / "checkpoints", Origin(self.path))
        self._config, self._metrics = self.path / "config.json", self.path / "metrics.jsonl"
        self._evaluation, self._starting = self.path / "evaluation.json", self.path / ".starting"
        self.judge, self.baseline = ArrayFile(self.path / "judge.npz"), ArrayFile(self.path / "baseline.npz")
        self.ngrams, self.encoder = ArrayFile(self.path / NGRAMS_FILE), ArrayFile(self.path / ENCODER_FILE)
        self.query_baseline = ArrayFile(self.path / "query_baseline.npz")
        self.sections = ArrayFile(self.path / SECTIONS_FILE)
        self._array_files = [
            each.path for each in (self.judge, self.baseline, self.query_baseline, self.ngrams, self.sections)
        ]

    def exists(self) -> bool:
        return self._config.exists()

    def own_files(self) -> list[Path]:
        return [
            self._config,
            self._metrics,
            *self._array_files,
            *(self.path / name for name in FIRST_FILES),
        ]

    def require_unused(self) -> None:
        """For a folder with no config.json, whose files a new run would overwrite or adopt."""
        # Beside the mark, the vocabulary is ours, left by a start that was killed.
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
        """Around the steps that end by writing config.json. A start that fails takes its files back."""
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
        """Its sizes are checked here, which is all that format 1 allows. Checkpoints check its hashes."""
        vocabulary, sizes = Vocabulary.load(self.path), self.read_config()[1].sizes
        if vocabulary.vectors is None:
            name, fits = WORDS_FILE, len(vocabulary) == sizes.learned_words
        else:
            name, fits = (
                VECTORS_FILE,
                not sizes.learned_words and vocabulary.vectors.shape[1:] == (sizes.vector_size,),
            )
        if not fits:
            raise foreign_file(self.path / name)
        return vocabulary

    def read_pretrained(self) -> Pretrained:
        try:
            return Pretrained(**self.encoder.read())
        except (AgrError, TypeError):
            raise AgrError(
                f"{self.encoder.path} is missing or damaged. Restore it from a copy, or from another run "
                "of the same --encoder."
            ) from None

    def check_weights(self, params: Params, method: Method) -> None:
        """Refuses weights that are not those of the networks that config.json describes."""
        config, facts = self.read_config()
        wanted = jax.eval_shape(lambda: method.initial_params(config.for_method(method), facts.sizes))
        made, saved = (
            {name: leaf.shape for name, leaf in traverse_util.flatten_dict(tree, sep=".").items()}
            for tree in (wanted, params)
        )
        for name in (name for name in sorted(made | saved) if made.get(name) != saved.get(name)):
            raise AgrError(
                f"The weights in {self.path} do not fit its config.json: {name} is "
                f"{saved.get(name, 'absent')}, and the settings make it {made.get(name, 'absent')}. "
                "Restore the method, hidden_size and other settings that the run was trained with."
            )
        if not facts.classes_fit_sizes():
            raise AgrError(f"The classes in {self._config} do not fit the weights. Restore it.")

    def remove_unfinished(self) -> None:
        """What a process was writing when it was killed."""
        self.checkpoints.remove_unfinished()
        for path in self.path.glob(f".*.{'[0-9a-f]' * 32}.partial"):
            path.unlink()

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Held by the one process that writes. The system lets go of it when that process dies."""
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
            yield
        finally:
            lock.release()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Words a full disk, or a folder that cannot be written, for the user."""
        try:
            yield
        except OSError as error:
            raise AgrError(
                f"Could not use {error.filename or self.path}: {error.strerror or error}. The checkpoints "
                "are whole. Free some disk space or mend the path, then run the same command to resume."
            ) from None

    def write_config(self, config: Config, facts: DataFacts, method_source: str = "") -> None:
        """`method_source` says where a user's own method came from: package.module:NAME, or "python"."""
        versions = {"agr_jax": __version__} | {name: metadata.version(name) for name in _PACKAGES}
        record = {"format_version": FORMAT_VERSION, **config.as_dict(), "method_source": method_source}
        record |= {"data": facts.as_json(), "versions": versions}
        content = json.dumps(record, indent=2).encode() + b"\n"
        if self.exists() and self._config.read_bytes() == content:
            return
        if "calibrate" in (self.read_evaluation() or {}):  # a sweep's, and not one that the user saved
            self._evaluation.unlink()  # it may be of fewer steps, or of another test file
        with atomic_write(self._config) as file:
            file.write(content)

    def read_config(self) -> tuple[Config, DataFacts]:
        if not self.exists():
            raise AgrError(f"{self.path} is not a run folder: it has no config.json. Check --workdir.")
        try:
            record = json.loads(self._config.read_bytes())
            version = record["format_version"]
            if version <= FORMAT_VERSION:
                record.setdefault("query_column", NO_QUERY)  # before there were pairs, none was read
                # A setting that came later is as it was without it, whatever a preset makes it now.
                record.setdefault("balanced_epochs", False)
                if record.get("preset") and not record.get("method_source") and record["method"] in METHODS:
                    record["options"] = {**METHODS[record["method"]].options, **record.get("options", {})}
                config = Config(**{name: record[name] for name in SETTINGS if name in record})
                return config, DataFacts.from_json(record["data"])
        except (ValueError, KeyError, TypeError) as error:
            raise AgrError(
                f"{self._config} is damaged, or not a run's ({error!r}). "
                "Restore it, or choose another --workdir."
            ) from None
        raise AgrError(f"{self.path} has format {version}, newer than this agr_jax reads. Upgrade agr_jax.")

    def method(self, own: Method | None) -> Method:
        """The run's method, which is `own` unless it is built in. Nothing is imported."""
        name, source = self.read_config()[0].method, self.method_source()
        if own is None and (":" in source or name not in METHODS):
            flag = source if ":" in source else "package.module:NAME"
            raise AgrError(
                f"{self.path} was trained with {name!r:.60}, a method from outside the package, and a run "
                f"folder never imports code. Give --method={repr(flag)[1:-1]}, or method= in Python."
            )
        if own is None and source:
            log.warning(
                "%s was trained with a changed %s. Without method=, the built-in one is used.",
                self.path,
                name,
            )
        return find(name, own)

    def format_version(self) -> int:
        return int(json.loads(self._config.read_bytes())["format_version"])

    def method_source(self) -> str:
        return str(json.loads(self._config.read_bytes()).get("method_source", ""))

    def read_metrics(self) -> list[dict[str, Any]]:
        text = self._metrics.read_text("utf-8", errors="replace") if self._metrics.exists() else ""
        try:
            return [json.loads(line) for line in text.split("\n")[:-1]]  # a killed write has no line end
        except ValueError as error:
            raise AgrError(f"{self._metrics} is damaged ({error}). Mend or delete it.") from None

    def write_metrics(self, lines: list[dict[str, Any]]) -> None:
        with atomic_write(self._metrics) as file:
            file.writelines(json.dumps(line).encode() + b"\n" for line in lines)

    def read_evaluation(self) -> dict[str, Any] | None:
        """The scores that a sweep stored, unless they are missing or damaged."""
        try:
            scores = json.loads(self._evaluation.read_bytes())
        except (OSError, ValueError):
            return None
        return scores if isinstance(scores, dict) else None

    def write_evaluation(self, scores: Mapping[str, Any]) -> None:
        with atomic_write(self._evaluation) as file:
            file.write(
                json.dumps({**scores, "calibrate": scores.get("calibrate", "dev")}, indent=2).encode() + b"\n"
            )
