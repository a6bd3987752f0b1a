"""Turns a file's bytes into lines for every reader, and handles compression, encodings and size limits."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from agr_jax.core.addresses import fetched
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.data import limits

ZIP = "a zip archive"
TAR = "a tar archive"
PARQUET = "a Parquet file"

_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_SIGNATURES = {
    rb"PK\x03\x04": ZIP,
    rb"(?s).{257}ustar(\0|  \0)": TAR,
    rb"PAR1[\0-\x08\x15]": PARQUET,
    rb"\xd0\xcf\x11\xe0": "an Excel workbook in the old .xls format, or one with a password",
    rb"ARROW1\0|FEA1\0|\xff\xff\xff\xff": "a Feather or Arrow file",
    rb"%PDF-": "a PDF",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a pickle",
}
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a byte it cannot decode
_UTF8_AS_CP1252 = re.compile("Ã[\xa1-\xbf]|â€")  # how UTF-8 looks when it is read as Windows-1252
_BLOCK = 2**16  # bytes that are read at once
_PASSAGE = 2**10  # bytes. The search for text beyond ASCII takes this many, and the rest of the line.
_EVIDENCE = 2**17  # bytes of such passages, from which the encoding is guessed
_TIE = 0.01  # Encodings whose confidence in chardet is this near to the best count as tied.


def require_file(path: str | Path) -> Path:
    """The absolute path of a file that can be read more than once."""
    path = fetched(path).absolute()
    if not path.exists():
        raise AgrError(f"{path}: no such file. Check the path.")
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise AgrError(f"{path} is {kind}. Give the path of an ordinary file.")
    return path


def find_file(*paths: Path) -> Path | None:
    """The first of `paths` that exists, plain or gzipped."""
    candidates = (path.with_name(path.name + suffix) for path in paths for suffix in ("", ".gz"))
    return next((path for path in map(fetched, candidates) if path.is_file()), None)


class _Unpacked(io.RawIOBase):
    """A decompressed stream that stops at the limit."""

    def __init__(self, stream: Any, path: Path) -> None:
        self._stream, self._path = stream, path

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        limits.check_unpacked_size(self._stream.tell(), self._path)
        return count


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed if it is gzip, bz2 or xz, whatever its name."""
    try:
        with path.open("rb") as file:
            unpack = next((each for mark, each in _COMPRESSIONS.items() if re.match(mark, file.peek())), None)
            yield io.BufferedReader(_Unpacked(unpack(file), path), _BLOCK) if unpack else file
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if cause := getattr(error, "strerror", None):
            raise AgrError(f"{path} cannot be read: {cause}. Check the path and permissions.") from None
        raise AgrError(f"{path} is damaged or cut short ({error}). Copy or download it again.") from None
    except MemoryError:
        raise AgrError(f"{path} unpacks to more than fits in memory. Give a smaller file.") from None


def binary_kind(path: Path) -> str | None:
    """Names the file's format in words if its first bytes show that it is not text, and else gives None."""
    with open_bytes(path) as file:
        start = file.read(512)
    return next((kind for mark, kind in _SIGNATURES.items() if re.match(mark, start)), None)


def encoding_of(path: Path) -> str:
    status = require_file(path).stat()
    return _encoding(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=32)
def _encoding(path: Path, size: int, modified: int) -> str:
    """Detects the encoding. `size` and `modified` only key the cache, so that a file is scanned once."""
    if kind := binary_kind(path):
        raise AgrError(f"{path} is {kind}, not text. Save it as CSV, JSON Lines, .xlsx or Parquet.")
    evidence = _beyond_ascii(path)
    # A file that is mostly valid UTF-8 is read as UTF-8, since a code page would garble the valid part.
    as_utf8 = evidence.decode(errors="surrogateescape")
    if "\0" not in as_utf8 and 2 * len(_ESCAPED_BYTE.findall(as_utf8)) <= sum(c > "\x7f" for c in as_utf8):
        return "utf-8"
    import chardet

    guesses = chardet.detect_all(evidence, ignore_threshold=True, prefer_superset=True, compat_names=False)
    # A lone `£` fits many code pages about as well, and Windows-1252 is by far the commonest.
    tied = [each["encoding"] for each in guesses if each["confidence"] > guesses[0]["confidence"] - _TIE]
    found = "cp1252" if "cp1252" in tied else tied[0] or "cp1252"
    if not found.startswith("utf"):
        name = re.sub(r"cp(?=125)", "Windows-", found)
        log.warning(
            "%s is not UTF-8, and is read as %s. If letters look wrong, save it as UTF-8.", path, name
        )
    return found


def _beyond_ascii(path: Path) -> bytes:
    """Returns the first passages beyond ASCII. It reads on to the end, so that a size limit is hit early."""
    passages, unbroken = b"", 0
    with open_bytes(path) as file:
        while unbroken <= limits.MAX_BYTES_AT_ONCE and (block := file.read(_PASSAGE) + file.readline(_BLOCK)):
            if len(passages) < _EVIDENCE and (b"\0" in block or not block.isascii()):
                passages += block
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
    return passages


def numbered_lines(stream: IO[str], name: str | Path, limit: int | None = None) -> Iterator[tuple[int, str]]:
    """Yields each line with its number, from 1. A line over the limit is refused before all of it is read."""
    most = limit or limits.MAX_LINE_CHARACTERS
    for number, line in enumerate(iter(lambda: stream.readline(most + 1), ""), 1):
        if len(line) > most:
            raise AgrError(
                f"{name}, line {number}: longer than the limit of {most:,} characters. "
                "Split the text up, and put one example on each line."
            )
        yield number, line


@contextmanager
def open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    encoding = encoding_of(path)
    with open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
        except UnicodeError as error:
            raise AgrError(f"{path} is not {encoding} text ({error}). Save the file as UTF-8.") from None


def read_lines(path: Path, limit: int | None = None) -> Iterator[tuple[int, str]]:
    with open_text(path) as stream:
        encoding = stream.encoding
        for number, line in numbered_lines(stream, path, limit):
            if "\0" in line:
                raise AgrError(f"{path}, line {number}: a NUL byte, which text never has. Remove it.")
            if not line.isascii() and (
                _ESCAPED_BYTE.search(line) or (encoding == "cp1252" and _UTF8_AS_CP1252.search(line))
            ):
                raise AgrError(
                    f"{path}, line {number}: bytes that are not {encoding} text. Save the file as UTF-8."
                )
            # Files joined end to end carry a byte-order mark at each seam.
            yield number, line.removeprefix("\ufeff")
