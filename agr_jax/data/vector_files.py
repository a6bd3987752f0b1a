"""Word-vector files in the text formats of GloVe, word2vec and fastText, parsed once and cached."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice, takewhile
from pathlib import Path
from statistics import mode
from typing import IO

import numpy as np

from agr_jax.core.addresses import fetched
from agr_jax.core.cache import atomic_write, cache_dir
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import counted
from agr_jax.data.formats.streams import check_unpacked_size, numbered_lines, open_bytes, require_file

_HEADER = re.compile(r"(\d{1,9}) (\d{1,9})")  # word2vec's first line: the words and the dimensions
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_LINES_AT_ONCE = 4096  # NumPy parses this many lines in one call.
_CACHE_FORMAT = 1  # It is part of the cache's key, so raising it makes every file be parsed again.


def read_vectors(name: str) -> tuple[list[str], np.ndarray]:
    """Returns the words and their [words, D] vectors. `name` is a file, or `archive.zip/member.txt`."""
    path, member = locate(name)
    status = path.stat()
    key = repr((_CACHE_FORMAT, str(path.resolve()), member, status.st_size, status.st_mtime_ns))
    entry = cache_dir() / "vectors" / hashlib.sha256(key.encode()).hexdigest()[:32]
    with suppress(OSError, ValueError, KeyError):  # If the entry is absent or damaged, the file is parsed.
        return _cached(entry)
    log.info("Reading the vectors in %s; later runs take them from the cache.", path)
    try:
        # The numbers go straight to disk, so that a file of two million words need not fit in memory.
        with atomic_write(entry.with_suffix(".f32")) as file:
            words, dimensions = _convert(path, member, file)
        with atomic_write(entry.with_suffix(".json")) as file:
            file.write(json.dumps({"dimensions": dimensions, "words": words}).encode())
        return _cached(entry)
    except OSError as error:
        log.warning("Cannot cache the vectors (%s). Set AGR_CACHE_DIR to a folder you can write to.", error)
    buffer = io.BytesIO()
    words, dimensions = _convert(path, member, buffer)
    return words, np.frombuffer(buffer.getbuffer(), "<f4").reshape(-1, dimensions)


def locate(name: str) -> tuple[Path, str]:
    """Returns the file, and the member that `name` gives inside a zip archive, or else ""."""
    archive, separator, member = name.partition(".zip/")
    if separator and fetched(archive + ".zip").is_file():
        return require_file(archive + ".zip"), member
    return require_file(name), ""


def _cached(entry: Path) -> tuple[list[str], np.ndarray]:
    index = json.loads(entry.with_suffix(".json").read_bytes())
    shape = (len(index["words"]), index["dimensions"])
    return index["words"], np.memmap(entry.with_suffix(".f32"), "<f4", "r", shape=shape)


@contextmanager
def _open(path: Path, member: str) -> Iterator[IO[bytes]]:
    with open_bytes(path) as file:
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        if not is_zip:
            yield file
            return
        with zipfile.ZipFile(file) as archive:
            names = [n for n in archive.namelist() if n.endswith((".txt", ".vec")) and "__MACOSX" not in n]
            # glove.6B.zip holds four sizes, of which the paper uses 100.
            chosen = [n for n in names if (n == member if member else len(names) == 1 or ".100d." in n)]
            if len(chosen) != 1:
                raise AgrError(
                    f"{path} holds {', '.join(names) or 'no .txt or .vec file'}. "
                    f"Name the one to read, as in --vectors={path}/NAME."
                )
            check_unpacked_size(archive.getinfo(chosen[0]).file_size, path)
            log.info("Taking %s from %s.", chosen[0], path.name)
            yield archive.open(chosen[0])


def _convert(path: Path, member: str, output: IO[bytes]) -> tuple[list[str], int]:
    """Writes the numbers to `output` as raw float32, and returns the words and the dimension."""
    words: list[str] = []
    for chunk, values in _chunks(path, member):
        words += chunk
        output.write(values.astype("<f4").tobytes())
    return words, values.shape[1]


def _chunks(path: Path, member: str) -> Iterator[tuple[list[str], np.ndarray]]:
    with _open(path, member) as file:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        # Bad bytes are replaced, because word2vec cuts long words in the middle of a character.
        stream = io.TextIOWrapper(file, encoding, "replace")
        lines = (
            (number, line.rstrip().replace("\t", " "))
            for number, line in numbered_lines(stream, path)
            if not line.isspace()
        )
        start = list(islice(lines, 20))
        header = _HEADER.fullmatch(start[0][1]) if start else None
        start = start[1:] if header else start
        if not start:
            raise AgrError(f"{path} holds no vectors. Give a file with a word and its numbers on each line.")
        dimensions = int(header[2]) if header else mode(_count_numbers(line) for _, line in start)
        count, rest = 0, chain(start, lines)
        while chunk := list(islice(rest, _LINES_AT_ONCE)):
            count += len(chunk)
            yield _parse(chunk, dimensions, path)
    if header and count != int(header[1]):
        words = counted(count, "word")
        log.warning("%s has %s where its header says %s. Was it cut short?", path, words, header[1])


def _count_numbers(line: str) -> int:
    return len(list(takewhile(_NUMBER.fullmatch, reversed(line.split(" ")[1:]))))


def _parse(chunk: list[tuple[int, str]], dimensions: int, path: Path) -> tuple[list[str], np.ndarray]:
    try:
        pairs = [_split(line, dimensions) for _, line in chunk]
        values = np.loadtxt([numbers for _, numbers in pairs], np.float32, comments=None, ndmin=2)
        if values.shape == (len(chunk), dimensions) and np.isfinite(values).all():
            return [word for word, _ in pairs], values
    except ValueError:
        pass
    if len(chunk) > 1:
        for line in chunk:  # Each line is parsed alone, so that the error names the bad one.
            _parse([line], dimensions, path)
    raise AgrError(
        f"{path}, line {chunk[0][0]}: expected a word and {dimensions or 'its'} finite numbers. "
        "Give a whole file in the text format of GloVe, word2vec or fastText, not a binary one."
    )


def _split(line: str, dimensions: int) -> tuple[str, str]:
    extra = line.count(" ") - dimensions  # A word may hold spaces, as glove.840B's `. . .` does.
    if extra < 0 or not dimensions:
        raise ValueError("too few numbers")
    *key, numbers = line.split(" ", extra + 1)
    if extra and "." in key[-1] and _NUMBER.fullmatch(key[-1]):
        raise ValueError("too many numbers")
    return " ".join(key), numbers
