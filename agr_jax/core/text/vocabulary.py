"""Words to ids, and the vector of each id."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.core.cache import atomic_write
from agr_jax.core.errors import AgrError
from agr_jax.core.tokenizer import fold

PAD = 0
UNKNOWN = 1
RESERVED = ("<pad>", "<unk>")
WORDS_FILE = "vocabulary.json"
VECTORS_FILE = "vectors.npy"


class Vocabulary:
    """Id 0 is padding and id 1 is unknown. Train and dev texts encode to ids below `trained`.

    `vectors` is float32 [len(words), D], or None where embeddings are to be learned.
    """

    def __init__(self, words: Sequence[str], vectors: np.ndarray | None, trained: int) -> None:
        self.words = tuple(words)
        self.vectors = vectors
        self.trained = trained
        # The reserved names are left out, so that a text which says "<pad>" is not padding.
        self._ids = dict(islice(zip(self.words, range(len(words)), strict=True), len(RESERVED), None))

    def __len__(self) -> int:
        return len(self.words)

    def arguments(self) -> dict[str, Any]:
        """The arguments from which the constructor makes this vocabulary again."""
        return {"words": self.words, "vectors": self.vectors, "trained": self.trained}

    def encode(self, tokens: Iterable[str]) -> np.ndarray:
        """int32 ids: of the exact form, else of the lower-case form, else unknown."""
        find = self._ids.get
        return np.array([find(token) or find(fold(token), UNKNOWN) for token in tokens], np.int32)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.trained, self.words]).encode())
        if self.vectors is not None:
            digest.update(np.ascontiguousarray(self.vectors).data)
        return digest.hexdigest()

    def save(self, directory: str | Path) -> None:
        # The words are written last, so that their file proves that the vectors are whole.
        if self.vectors is None:
            Path(directory, VECTORS_FILE).unlink(missing_ok=True)
        else:
            with atomic_write(Path(directory, VECTORS_FILE)) as file:
                np.save(file, self.vectors, allow_pickle=False)
        index = {"trained": self.trained, "has_vectors": self.vectors is not None, "words": self.words}
        with atomic_write(Path(directory, WORDS_FILE)) as file:
            file.write(json.dumps(index).encode())

    @classmethod
    def load(cls, directory: str | Path) -> "Vocabulary":
        path = Path(directory, WORDS_FILE)
        try:
            index = json.loads(path.read_bytes())
            words, trained, vectors = index["words"], index["trained"], None
            if index["has_vectors"]:
                path = Path(directory, VECTORS_FILE)
                vectors = np.load(path, allow_pickle=False)
                if len(vectors) != len(words):
                    raise ValueError(f"{len(vectors)} vectors for {len(words)} words")
        except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
            cause = str(error).partition(". ")[0]  # The rest of NumPy's message advises allowing pickles.
            raise AgrError(
                f"{path} is missing or damaged ({cause}). Restore it from a copy, or train in a new folder."
            ) from None
        return cls(words, vectors, trained)


NO_WORDS = Vocabulary(RESERVED, None, len(RESERVED))  # for encoding texts whose word ids are not needed
