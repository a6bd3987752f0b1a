"""Reads texts that stand in no table: one a line, fastText's lines, or a folder of files for each class."""

import re
from collections.abc import Sequence
from pathlib import Path

from agr_jax.core.addresses import address_of, path_of
from agr_jax.core.errors import AgrError
from agr_jax.data import limits
from agr_jax.data.formats.streams import read_lines, require_file
from agr_jax.data.formats.tables import Cells, Notes, Table

FORMAT = "plain text, one text a line"

# For fastText, a word that starts with `__label__` is a label. Its own scripts leave a comma after the label.
_LABEL = re.compile(r"(?<![^\s,])__label__([^\s,]+)(?:\s?,)?\s*")
_GLUED = re.compile(r"[;|]?__label__")  # separates labels that have no space between them

# Operating systems and editors leave these in a folder, and they are skipped.
_LITTER = re.compile(r"\..*|.*~|__MACOSX|Thumbs\.db|desktop\.ini")
# A file with one of these suffixes holds many rows, and must not pass for one text.
_TABLE = re.compile(r".*\.(csv|tsv|tab|jsonl?|ndjson|xlsx?|parquet)(\.(gz|bz2|xz))?", re.IGNORECASE)


def open_lines(path: Path) -> Table:
    def read(notes: Notes, needed: Sequence[str]) -> Cells:
        return ((number, {"text": line.rstrip("\r\n")}) for number, line in read_lines(path))

    return Table(FORMAT, read, ("text",))


def is_fasttext(lines: Sequence[str], has_header: bool) -> bool:
    """Whether a line starts with a label, or most lines have one. A plain text may merely mention one."""
    if lines and _LABEL.match(lines[0].strip()):
        return True
    labelled = [*filter(_LABEL.search, lines)]
    return not has_header and (any(map(_LABEL.match, lines)) or 2 * len(labelled) > len(lines))


def open_fasttext(path: Path) -> Table:
    def read(notes: Notes, needed: Sequence[str]) -> Cells:
        for number, line in read_lines(path):
            if line.strip():
                labels = [label for word in _LABEL.findall(line) for label in _GLUED.split(word)]
                text = _LABEL.sub("", line).partition(" __comment__")[0].strip()  # doccano appends these.
                yield number, {"label": labels[0] if len(labels) == 1 else labels or None, "text": text}

    return Table("fastText lines", read, ("label", "text"))


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not _LITTER.fullmatch(path.name))


def _text_files(folder: Path) -> list[Path]:
    """Lists the files in the classes' folders. A file beside those folders, such as a README, is skipped."""
    files = [path for own in _entries(folder) if own.is_dir() for path in _entries(own)]
    stray = next((path for path in files if not path.is_file() or _TABLE.fullmatch(path.name)), None)
    if stray or not files:
        cause = f", in which {stray.relative_to(folder)} is not one text" if stray else ""
        raise AgrError(
            f"{folder} is a folder{cause}. Give a file, or a folder that has a folder for each class, "
            "with a file for each text."
        )
    return files


def require_source(where: str | Path) -> Path:
    """Like `require_file`, but also accepts a folder that has a folder for each class."""
    path = path_of(where).absolute()
    return path if path.is_dir() and not address_of(path) and _text_files(path) else require_file(where)


def open_class_folders(folder: Path) -> Table:
    """Opens a folder for each class, with a file for each text, as scikit-learn and Keras read it."""
    files = _text_files(folder)

    def read(notes: Notes, needed: Sequence[str]) -> Cells:
        for number, path in enumerate(files, 1):
            limits.check_unpacked_size(path.stat().st_size, path, limits.MAX_LINE_CHARACTERS)
            text, label = "".join(line for _, line in read_lines(path)).strip(), path.parent.name
            yield number, {"id": f"{label}/{path.name}", "text": text, "label": label}

    return Table("a folder for each class", read, ("id", "text", "label"), unit="file")
