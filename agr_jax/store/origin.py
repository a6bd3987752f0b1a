"""Ties a checkpoint's weights to the method and to the files that they were trained with."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from agr_jax.core.cache import sha256
from agr_jax.core.errors import AgrError
from agr_jax.core.text.vocabulary import VECTORS_FILE, WORDS_FILE

ENCODER_FILE = "encoder.npz"
_OPTIONAL_FILES = ("ngrams.npz", ENCODER_FILE, "sections.npz")


def foreign_file(path: Path) -> AgrError:
    return AgrError(
        f"{path} does not belong to the weights in that folder. Restore the one that the run was trained "
        "with, or train in a new folder."
    )


class Origin:
    """A run's method and file hashes. Each checkpoint records them, so that a foreign file is noticed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def to_record(self) -> dict[str, str]:
        """The method and the hashes by file name. It is empty for a judge's folder, which has neither."""
        if not (self._folder / "config.json").exists() or not (self._folder / WORDS_FILE).exists():
            return {}
        has_vectors = json.loads((self._folder / WORDS_FILE).read_bytes())["has_vectors"]
        names = [WORDS_FILE, VECTORS_FILE] if has_vectors else [WORDS_FILE]
        names += [name for name in _OPTIONAL_FILES if (self._folder / name).exists()]
        return {"method": self._method()} | {name: sha256(self._folder / name) for name in names}

    def check(self, recorded: Mapping[str, str]) -> None:
        """Compares the folder with a record, which format 1 lacks. A missing file is reported elsewhere."""
        for path in (self._folder / name for name in (WORDS_FILE, VECTORS_FILE, *_OPTIONAL_FILES)):
            if path.name in recorded and path.is_file() and sha256(path) != recorded[path.name]:
                raise foreign_file(path)
        if recorded and (self._folder / "config.json").exists() and self._method() != recorded["method"]:
            raise AgrError(
                f"{self._folder / 'config.json'} names the method {self._method()!r:.60}, but the weights "
                f"were trained with {recorded['method']!r:.60}. Restore it, or train in a new folder."
            )

    def _method(self) -> str:
        return str(json.loads((self._folder / "config.json").read_bytes()).get("method"))
