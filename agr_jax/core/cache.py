"""The cache folder, hashing files, and writing files so that no reader sees half of one."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs


def cache_dir() -> Path:
    """$AGR_CACHE_DIR, else the user's cache folder. It may not exist yet, or be writable."""
    return Path(os.environ.get("AGR_CACHE_DIR") or platformdirs.user_cache_dir("agr_jax")).expanduser()


def sha256(path: Path) -> str:
    """The hash of a file, or of the names and contents of the files in a folder's subfolders."""
    if path.is_dir():
        files = sorted(file for file in path.glob("[!.]*/[!.]*") if file.is_file())
        listed = [(file.parent.name, file.name, sha256(file)) for file in files]
        return hashlib.sha256(ascii(listed).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once the block has ended without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
