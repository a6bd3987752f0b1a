"""--output and --format, for the commands that write a row for each text."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from absl import flags as absl_flags

from agr_jax.cli.shared_flags import check_output
from agr_jax.cli.writers import lines, tables
from agr_jax.core.addresses import require_local
from agr_jax.core.cache import atomic_write
from agr_jax.core.errors import AgrError
from agr_jax.core.extras import require_extra
from agr_jax.data.formats.files import Source
from agr_jax.inference.explainer import Explainer
from agr_jax.store.folder import RunFolder

_BINARY_WRITERS = {"xlsx": tables.write_workbook, "parquet": tables.write_parquet}
_EXTRAS = {"xlsx": ("excel", "openpyxl"), "parquet": ("parquet", "pyarrow")}
_FORMATS = ("text", "jsonl", "csv", "eraser", "xlsx", "parquet", "doccano", "label_studio")


def define(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("output", "", "A file to write. Its ending may stand in for --format.", flags)
    text = (
        "text is for people. csv, xlsx and parquet add our columns to yours. eraser is for ERASER's scorer. "
        "doccano and label_studio are for people to correct in those tools."
    )
    absl_flags.DEFINE_enum("format", "text", _FORMATS, text, flag_values=flags)


def own_columns(source: Source) -> Sequence[str]:
    return source.names or next((list(row.cells) for row in source.rows), [])


class Output(NamedTuple):
    path: Path | None  # None for the standard output
    format: str

    @classmethod
    def of(cls, flags: absl_flags.FlagValues) -> Self:
        require_local(flags.output, "--output")
        ending = Path(flags.output).suffix.lower().removeprefix(".")
        chosen = ending if ending in _FORMATS and not flags["format"].present else flags.format
        if chosen in _EXTRAS:
            require_extra(_EXTRAS[chosen][0], f"--format={chosen}", _EXTRAS[chosen][1])
            if not flags.output and sys.stdout.isatty():
                raise AgrError(f"--format={chosen} is not for a terminal. Name a file with --output.")
        return cls(Path(flags.output).expanduser() if flags.output else None, chosen)

    @property
    def is_table(self) -> bool:
        return self.format == "csv" or self.format in _BINARY_WRITERS

    @property
    def is_terminal(self) -> bool:
        return not self.path and sys.stdout.isatty()

    def check(self, inputs: Sequence[Path], explainer: Explainer | None) -> None:
        """Refuses to replace an input, or a file of the run."""
        history = explainer.history if explainer else None
        of_run: list[Any] = [*history.facts.sources, *RunFolder(history.path).own_files()] if history else []
        if self.path:
            check_output(self.path, [*inputs, *of_run])

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Bytes for a workbook or Parquet, else text. A file appears only once it is whole."""
        if self.path:
            with atomic_write(self.path) as file:
                # Excel needs the BOM. A pipe gets none.
                encoding = "utf-8-sig" if self.format == "csv" else "utf-8"
                text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")
                yield file if self.format in _BINARY_WRITERS else text
                text.detach()
        elif self.format in _BINARY_WRITERS:
            yield sys.stdout.buffer
        else:
            if self.format == "csv" and isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
            yield sys.stdout

    def write(
        self,
        rows: Iterable[Any],
        layout: lines.RowLayout,
        columns: Sequence[str],
        source: Source | None = None,
    ) -> None:
        """A table starts with the user's `columns`. Give the `source` if `rows` are all of its, in order."""
        cells = ((row.document, layout.cells(row)) for row in rows)
        with self._opened() as out:
            if self.format == "csv":
                lines.write_csv(cells, out, columns, layout.columns)
            elif self.is_table:
                _BINARY_WRITERS[self.format](cells, out, columns, source, layout.columns)
            else:
                layout.writers[self.format](rows, out)
