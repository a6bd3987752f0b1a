"""A run's data: read once for all the runs that share it, and checked against a folder that resumes."""

import filecmp
import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from agr_jax.config import Config
from agr_jax.core.addresses import path_of
from agr_jax.core.cache import sha256
from agr_jax.core.errors import AgrError, as_typed
from agr_jax.core.facts import DataFacts
from agr_jax.core.redaction import Redaction
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.text.hub import ModelFiles
from agr_jax.core.text.vocabulary import VECTORS_FILE, WORDS_FILE, Vocabulary
from agr_jax.data.corpus import Corpus, load_corpus, redacted
from agr_jax.data.corrections import (
    listed_corrections,
    read_corrections,
    require_consistent,
    with_corrections,
)
from agr_jax.data.spec import DataSpec
from agr_jax.data.vector_files import locate
from agr_jax.data.vocabularies import build_vocabulary
from agr_jax.nn import encoder_class
from agr_jax.nn.base import Start
from agr_jax.store import upgrade
from agr_jax.store.checkpoints import ENCODER_FILE, foreign_file
from agr_jax.store.folder import FIRST_FILES, RunFolder
from agr_jax.training import dataset, devices
from agr_jax.training.for_data import with_sparsities

_RESTORE = "Restore them, or choose another --workdir."


def require_same_data(fingerprint: str, vectors_hash: str, folder: RunFolder, remedy: str = _RESTORE) -> None:
    if not folder.exists():
        return
    stored = folder.description().facts
    if fingerprint != stored.fingerprint or not upgrade.same_vectors(vectors_hash, stored.vectors_hash):
        what = "word vectors" if fingerprint == stored.fingerprint else "training or dev data"
        raise AgrError(f"The {what} differ from those that {folder.path} was trained on. {remedy}")


def require_same_marks(facts: DataFacts, folder: RunFolder) -> None:
    if folder.exists() and facts.marks_hash != folder.description().facts.marks_hash:
        raise AgrError(f"The training rationales differ from those that supervised {folder.path}. {_RESTORE}")


@dataclass
class Loader:
    """Keeps the last data set that it read, since the members of a sweep mostly share it."""

    given: Corpus | None = None  # from Python lists, in place of the data settings
    shares_judge: bool = True  # whether a judge may be kept in the cache folder, for other runs
    corrections: Any = None  # from Python, in place of --corrections_file
    _corpus: dict[Any, Corpus] = field(default_factory=dict)
    _vectors_hashes: dict[str, str] = field(default_factory=dict)
    _dataset: dict[Any, tuple[dataset.Dataset, Path]] = field(default_factory=dict)

    def load(self, config: Config, folder: RunFolder) -> dataset.Dataset:
        """The encoded data. A new folder also gets its vocabulary, as hard links if another folder has it."""
        corpus, vectors_hash = self.corpus(config, folder), self._vectors_hash(config.vectors, folder)
        require_same_data(corpus.fingerprint, vectors_hash, folder)
        sizes = config.max_length, config.dev_examples, config.embedding_size, config.encoder, config.window
        marks = config.supervise and (DataSpec.of(config), config.keep_overlap)
        key = corpus.fingerprint, corpus.groups_copies, vectors_hash, sizes, config.architecture, marks
        data, home = self._dataset.get(key, (None, folder.path))
        if data is None or (folder.exists() and not _same_start(home, folder.path)):
            vectors = vectors_hash if config.vectors.startswith("hf:") else config.vectors
            vocabulary = _own_vocabulary(folder, corpus, vectors)
            data = dataset.encoded(corpus, vocabulary, config, vectors_hash)
            data = dataset.supervised(data) if config.supervise else data
            if encoder_class(config).pretrained:
                data = data.starting_from(_own_start(folder, config), config)
            # It is cached only now that this folder's files are known to match.
            self._dataset = {key: (data, folder.path)}
        elif not folder.exists() and devices.is_writer():
            _link_or_save(data, home, folder)
        require_same_marks(data.facts, folder)
        facts = replace(data.facts, name=corpus.name, sources=corpus.sources)
        return replace(data, facts=with_sparsities(config, facts))

    def forget(self) -> None:
        self._dataset.clear()

    def corpus(self, config: Config, folder: RunFolder) -> Corpus:
        recorded = folder.description().facts if folder.exists() else None
        groups_copies = recorded.groups_copies if recorded else True
        reading = DataSpec.of(config), config.keep_overlap, groups_copies
        key = reading, config.ignore, config.redact, config.corrections_file
        if key not in self._corpus:
            self._corpus.clear()  # first, so that two corpora are never in memory
            corpus = self.given.divided(groups_copies) if self.given else load_corpus(*reading)
            corpus = redacted(self._corrected(corpus, config), Redaction.of(config))
            require_consistent([each for each in corpus.train if each.is_correction], config.corrections_file)
            self._corpus[key] = corpus
        return self._corpus[key].as_recorded(recorded.fingerprint if recorded else "")

    def _corrected(self, corpus: Corpus, config: Config) -> Corpus:
        if self.corrections is not None and config.corrections_file:
            raise AgrError("corrections= and corrections_file both give corrections. Give only one of them.")
        found = [] if self.corrections is None else listed_corrections(self.corrections, corpus)
        if config.corrections_file:
            found = read_corrections(config.corrections_file, DataSpec.of(config), corpus)
            # As a source, the file is on record, and no command will write over it.
            path = path_of(config.corrections_file)
            corpus = replace(corpus, sources=corpus.sources | {as_typed(path): sha256(path)})
        if found and config.method != DEFAULT_METHOD:
            raise AgrError(
                f"Only the default model can make corrections hold, and this is --method={config.method}. "
                "Give --method=agent, or add the rows to the training file."
            )
        return with_corrections(corpus, found) if found else corpus

    def _vectors_hash(self, vectors: str, folder: RunFolder) -> str:
        """A vector file's hash, or a Hub model's name and commit. A folder keeps its first commit."""
        if not vectors:
            return ""
        if vectors.startswith("hf:") and folder.exists():
            config, facts = folder.description().config, folder.description().facts
            if vectors in (config.vectors, facts.vectors_hash):
                return facts.vectors_hash
        if vectors not in self._vectors_hashes:
            self._vectors_hashes[vectors] = _identity(vectors)
        return self._vectors_hashes[vectors]


def _identity(vectors: str) -> str:
    if vectors.startswith("hf:"):
        return f"hf:{ModelFiles.of(vectors.removeprefix('hf:'))}"
    path, member = locate(vectors)
    return sha256(path) + (f"/{member}" if member else "")


def _own_vocabulary(folder: RunFolder, corpus: Corpus, vectors: str) -> Vocabulary:
    """The folder's vocabulary, or a new one, which overwrites any that a killed start left behind."""
    if folder.exists():
        stored, version = folder.read_vocabulary(), folder.description().version
        if name := upgrade.foreign_words(version, stored, vectors, partial(build_vocabulary, corpus)):
            raise foreign_file(folder.path / name)
        return stored
    vocabulary = build_vocabulary(corpus, vectors)
    if devices.is_writer():
        vocabulary.save(folder.path)
    return vocabulary


def _own_start(folder: RunFolder, config: Config) -> Start | None:
    encoder = encoder_class(config)
    if folder.exists():
        return encoder.started(folder.arrays("encoder").read())
    start = encoder.fetch(config)
    if start and devices.is_writer():
        folder.arrays("encoder").write(start.arrays())
    return start


def _same_start(one: Path, other: Path) -> bool:
    """Whether two folders have the same words, and the same pretrained model if any."""
    same, different, _ = filecmp.cmpfiles(one, other, [WORDS_FILE, ENCODER_FILE], shallow=False)
    same_model = ENCODER_FILE in same or not (one / ENCODER_FILE).exists()
    return WORDS_FILE in same and not different and same_model


def _link_or_save(data: dataset.Dataset, source: Path, target: RunFolder) -> None:
    lacking = {VECTORS_FILE: data.vocabulary.vectors is None, ENCODER_FILE: data.start is None}
    for name in FIRST_FILES:
        (target.path / name).unlink(missing_ok=True)
    try:
        for name in (name for name in FIRST_FILES if not lacking.get(name)):
            os.link(source / name, target.path / name)
    except OSError:  # another disk, one without hard links, or a source that has gone
        data.vocabulary.save(target.path)
        if data.start:
            target.arrays("encoder").write(data.start.arrays())
