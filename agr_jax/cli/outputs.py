"""--output and --format, for the commands that write a row for each text."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self, TextIO

from agr_jax.cli.flags import Flag, Flags
from agr_jax.cli.writers.tables import TABLE_WRITERS, OutputTable
from agr_jax.core.addresses import require_local
from agr_jax.core.cache import atomic_write
from agr_jax.core.errors import AgrError
from agr_jax.core.extras import require_extra
from agr_jax.inference.explainer import Explainer
from agr_jax.store.folder import RunFolder

_BINARY = {"xlsx": ("excel", "openpyxl"), "parquet": ("parquet", "pyarrow")}  # with each one's extra, module
_FORMATS = ("text", "jsonl", "csv", "eraser", "xlsx", "parquet", "doccano", "label_studio")
_FORMAT_HELP = (
    "text is for people. csv, xlsx and parquet add our columns to yours. eraser is for ERASER's scorer. "
    "doccano and label_studio are for people to correct in those tools."
)
OUTPUT = [
    Flag("output", "", "A file to write. Its ending may stand in for --format."),
    Flag("format", "text", _FORMAT_HELP, _FORMATS),
]

Writers = dict[str, Callable[[Any, TextIO], None]]  # a command's, for each format that is no table


class Output(NamedTuple):
    path: Path | None  # None for the standard output
    format: str

    @classmethod
    def of(cls, flags: Flags) -> Self:
        require_local(flags.output, "--output")
        ending = Path(flags.output).suffix.lower().removeprefix(".")
        chosen = ending if ending in _FORMATS and "format" not in flags.given else flags.format
        if chosen in _BINARY:
            require_extra(_BINARY[chosen][0], f"--format={chosen}", _BINARY[chosen][1])
            if not flags.output and sys.stdout.isatty():
                raise AgrError(f"--format={chosen} is not for a terminal. Name a file with --output.")
        return cls(Path(flags.output).expanduser() if flags.output else None, chosen)

    def check(self, inputs: Sequence[str | Path], explainer: Explainer | None = None) -> None:
        """Refuses to replace an input, or a file of the run."""
        if not (self.path and self.path.exists()):
            return
        if not self.path.is_file():
            raise AgrError(f"--output={self.path} is not an ordinary file. Name one.")
        if explainer and (history := explainer.history):
            inputs = [*inputs, *history.facts.sources, *RunFolder(history.path).own_files()]
        places = self.path, self.path.resolve().parent.parent  # The input may be a folder of classes.
        if any(os.path.exists(path) and place.samefile(path) for path in inputs for place in places):
            raise AgrError(
                f"--output={self.path} would replace the input, or the run's data. Name another file."
            )

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Bytes for a workbook or Parquet, else text. A file appears only once it is whole."""
        if self.path:
            with atomic_write(self.path) as file:
                # Excel needs the BOM. A pipe gets none.
                encoding = "utf-8-sig" if self.format == "csv" else "utf-8"
                text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")
                yield file if self.format in _BINARY else text
                text.detach()
        elif self.format in _BINARY:
            yield sys.stdout.buffer
        else:
            if self.format == "csv" and isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
            yield sys.stdout

    def write(self, rows: Iterable[Any], table: OutputTable, writers: Writers) -> None:
        with self._opened() as out:
            if self.format in TABLE_WRITERS:
                TABLE_WRITERS[self.format](table, rows, out)
            else:
                writers[self.format](rows, out)
