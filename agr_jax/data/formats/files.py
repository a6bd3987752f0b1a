"""Any file we read, as rows, as examples to train on and score, or as records to explain."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from agr_jax.core.errors import AgrError
from agr_jax.data.corpora import beer, eraser
from agr_jax.data.examples import Classes, Example, Record, Row, Targets, joined_offsets
from agr_jax.data.formats.cells import as_text
from agr_jax.data.formats.columns import Columns, choose_columns, sample_of
from agr_jax.data.formats.names import matching
from agr_jax.data.formats.recognition import (
    BEER_ANNOTATIONS,
    BEER_REVIEWS,
    ERASER_ANNOTATIONS,
    PLAIN,
    recognise,
)
from agr_jax.data.formats.rows import check_length, given_tokens, parse_row
from agr_jax.data.formats.streams import require_file
from agr_jax.data.formats.tables import Table
from agr_jax.data.notes import Notes, log
from agr_jax.data.several_labels import Places, with_labels
from agr_jax.data.spec import DataSpec
from agr_jax.data.text.tokenizer import tokenize
from agr_jax.settings.groups import NO_QUERY

_ROWS_SAMPLED = 1000


def input_file(path: str | Path, split: str = "test") -> Path:
    """The file that a flag names. An ERASER folder stands for one of its splits."""
    return require_file(eraser.split_in(path, split))


class Source:
    """One file, with its format and its columns. Each pass over `rows` fills `notes` anew."""

    def __init__(
        self,
        path: str | Path,
        spec: DataSpec,
        *,
        need_label: bool = False,
        to_explain: bool = False,
        split: str = "test",
    ) -> None:
        self.path, self._spec, self._to_explain = input_file(path, split), spec, to_explain
        self._content = recognise(self.path, spec, split, need_label)
        self.format = self._content.format
        self.is_beer = self.format in (BEER_REVIEWS, BEER_ANNOTATIONS)
        self.table = self._content if isinstance(self._content, Table) else None
        self.notes = self._new_notes()
        self.names: list[str] = []
        self.columns = self._choose_columns(self.table, need_label) if self.table else None

    def _new_notes(self) -> Notes:
        return Notes(self.path, self.table.unit if self.table else "line")

    def _choose_columns(self, table: Table, need_label: bool) -> Columns:
        # Objects may each have keys of their own, so all of them are looked at.
        rows = islice(table.read(self.notes, ()), _ROWS_SAMPLED if table.names else None)
        sample = sample_of(table.names or (), (cells for _, cells in rows))
        self.names = list(sample) or ["text"]
        if not sample or table.format == PLAIN:
            return Columns(("text",))
        line = table.header.line if table.header else None
        try:
            return choose_columns(sample, self._spec, need_label, self._to_explain, named=line != 0)
        except AgrError as error:
            raise AgrError(f"{self.path}{f', {table.unit} {line}' if line else ''}: {error}") from None

    @property
    def rows(self) -> Iterator[Row]:
        notes = self.notes = self._new_notes()
        if not isinstance(self._content, Table):
            for row in self._content.read(notes):
                ignored = self._spec.query_column == NO_QUERY and row.example.query is not None
                yield row._replace(example=replace(row.example, query=None)) if ignored else row
            return
        columns = self.columns
        assert columns
        needed = [*columns.text, *([columns.label] if columns.label and not self._to_explain else [])]
        for line, cells in self._content.read(notes, needed):
            try:
                row = parse_row(line, cells, columns, notes, self._to_explain)
            except AgrError as error:
                raise AgrError(f"{self.path}, {notes.unit} {line}: {error}") from None
            yield row

    def announce(self) -> None:
        """Says how the file is read, so that a wrong guess is seen."""
        if columns := self.columns:
            unlabelled = "" if columns.label or columns.labels or self._to_explain else "; no labels"
            log.info("%s (%s): %s%s.", self.path, self.format, columns, unlabelled)
        else:
            log.info("%s: %s.", self.path, self.format)

    def examples(self, classes: Classes | None = None, drop_unlabelled: bool = False) -> list[Example]:
        """The usable examples, with labels spelled as in `classes`. The others are counted in `notes`."""
        if self.is_beer and self._spec.aspect.split(",")[0] not in beer.SCORES:
            raise AgrError(
                f"{self.path} scores several aspects. Train with --aspect={'|'.join(beer.SCORES)}."
            )
        examples, lines, given = [], [], []
        for line, example, *_, cell in self.rows:
            if not example.tokens:
                self.notes.add("skipped: no text", line)
            elif self.is_beer and not example.is_labelled:
                self.notes.add("skipped: a score between 0.4 and 0.6", line)
            elif self.format == BEER_ANNOTATIONS and example.labels is None and not example.is_marked:
                self.notes.add("skipped: no sentence is marked for this aspect", line)
            else:
                examples.append(example)
                lines.append(line)
                given.append(cell if self.table else example.labels or example.label)
        multi_label, name = self._spec.multi_label, self.columns and self.columns.label
        if name and isinstance(classes, Targets) and not classes.multi_label and matching([*classes], name):
            given = [{name: cell} for cell in given]
        if self.columns and self.columns.labels and not self._spec.label_column:  # found by their 0s and 1s
            multi_label = multi_label is not False
            given = given if classes is None or isinstance(classes, Targets) else [None] * len(given)
        examples = with_labels(
            examples, given, Places(self.path, lines, self.notes.unit), classes, multi_label
        )
        if not drop_unlabelled:
            return examples
        for line in (line for line, example in zip(lines, examples, strict=True) if not example.is_labelled):
            self.notes.add("skipped: no label", line)
        return [example for example in examples if example.is_labelled]

    def with_varying_queries(self, examples: list[Example]) -> list[Example]:
        """`with_queries`, for all of this file's examples."""
        kept = with_queries(examples, self._spec, varying=True)
        if self.columns and kept is not examples:
            self.columns = self.columns._replace(query=None)
        return kept

    def records(self) -> Iterator[Record]:
        """One for each row, empty texts included."""
        for line, example, cells, text, offsets, documents, _ in self.rows:
            if text is None:
                text, offsets = " ".join(example.tokens), joined_offsets(example.tokens)
            columns = {name: as_text(value) for name, value in cells.items()}
            yield Record(text, example.tokens, offsets, example, columns, line, documents)
        self.notes.report()


def with_queries(examples: list[Example], spec: DataSpec, varying: bool = False) -> list[Example]:
    """Without them if they are turned off; with `varying`, also if all are the same and no flag asks."""
    queries = {example.query for example in examples}
    if queries != {None} and (
        spec.query_column == NO_QUERY or (varying and not spec.query_column and len(queries) < 2)
    ):
        return [replace(example, query=None) for example in examples]
    # In ERASER's layout, some rows may have none.
    return (
        [replace(e, query=e.query or "") for e in examples]
        if None in queries and len(queries) > 1
        else examples
    )


def follows_links(path: Path, spec: DataSpec) -> bool:
    """Whether its texts are ERASER's documents behind links, which may lead anywhere on this machine."""
    return recognise(path, spec, "test", False).format == ERASER_ANNOTATIONS and eraser.has_links_beside(path)


def require_examples(source: Source, examples: Sequence[Example]) -> None:
    if not examples:
        cause = "; ".join(source.notes.summary()) or "it is empty, or has only a header"
        raise AgrError(f"{source.path} has no examples: {cause}. Give a file with a text in each row.")


def read_inputs(path: str | Path, spec: DataSpec | None = None) -> Iterator[Record]:
    """One record for each row of a file, empty texts included. A file of lines takes constant memory."""
    source = Source(path, spec or DataSpec(), to_explain=True)
    source.announce()
    return source.records()


def record_from_text(text_or_tokens: str | Iterable[str], query: str | None = None) -> Record:
    """Raw text is tokenised; a list of tokens is kept as given."""
    if isinstance(text_or_tokens, str):
        text = str(text_or_tokens)
        tokens, offsets = tokenize(text)
    else:
        tokens = given_tokens(text_or_tokens)
        text, offsets = " ".join(tokens), joined_offsets(tokens)
    check_length(tokens)
    return Record(
        text,
        tokens,
        offsets,
        Example(tokens, query=query),
        {"text": text} | ({} if query is None else {"query": query}),
    )
