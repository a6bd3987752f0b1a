"""Reads any supported file as rows, as examples to train on and score, or as documents to explain."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from agr_jax.core.addresses import path_of
from agr_jax.core.documents import Classes, Document, Targets
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.settings.groups import NO_QUERY
from agr_jax.core.wording import matching
from agr_jax.data.corpora import beer, eraser
from agr_jax.data.formats import plain_text
from agr_jax.data.formats.cells import Verbatim, as_text, first_item, is_blank, is_character_span, with_nested
from agr_jax.data.formats.columns import (
    Columns,
    Sample,
    choose_columns,
    doubt_of_label,
    doubt_of_text,
    sample_of,
)
from agr_jax.data.formats.names import TEXT, exact
from agr_jax.data.formats.recognition import BEER_ANNOTATIONS, BEER_REVIEWS, ERASER_ANNOTATIONS, recognise
from agr_jax.data.formats.rows import parse_row
from agr_jax.data.formats.tables import Cells, Notes, Row, Table
from agr_jax.data.labels import Places, are_floats, without_zeros
from agr_jax.data.several_labels import with_labels
from agr_jax.data.spec import DataSpec

_ROWS_SAMPLED = 1000  # The columns of a table are chosen from this many of its first rows.
_ROLES = ("text", "label", "rationale", "query", "environment")


def input_file(path: str | Path, split: str = "test") -> Path:
    """Returns the file or the folder of classes that a flag names, or an ERASER folder's file of `split`."""
    return plain_text.require_source(eraser.split_in(path, split))


class Source:
    """One file, with its format and its columns. Each pass over `rows` fills `notes` anew.

    With `at_once`, the columns of JSON objects are chosen from the first rows alone, as a table's are.
    """

    def __init__(
        self,
        path: str | Path,
        spec: DataSpec,
        *,
        need_label: bool = False,
        to_explain: bool = False,
        split: str = "test",
        at_once: bool = False,
    ) -> None:
        self.path, self._spec, self._to_explain = input_file(path, split), spec, to_explain
        self._content = recognise(self.path, spec, split, need_label)
        self.format = self._content.format
        self.is_beer = self.format in (BEER_REVIEWS, BEER_ANNOTATIONS)
        self.table = self._content if isinstance(self._content, Table) else None
        self.notes, self._at_once = self._new_notes(), at_once
        self.names: list[str] = []
        self._sample: Sample = {}
        self._fits: Counter[int] = Counter()
        self.columns = self._choose_columns(self.table, need_label) if self.table else None
        if to_explain:
            self._check_text(is_trained=bool(spec.train_file))
        if any(is_character_span(first_item(cell)) for cell in self._sampled("rationale")):
            # A first pass fills `_fits`, which learns how this file's spans count characters.
            deque(islice(self.rows, _ROWS_SAMPLED), 0)

    def _new_notes(self) -> Notes:
        return Notes(self.path, self.table.unit if self.table else "line")

    def _cells(self, notes: Notes, needed: Sequence[str] = ()) -> Cells:
        assert self.table
        flags = (getattr(self._spec, f"{role}_column") for role in _ROLES)
        dotted = [name.strip() for flag in flags for name in flag.split(",") if "." in name]
        return ((line, with_nested(cells, dotted)) for line, cells in self.table.read(notes, needed))

    def _choose_columns(self, table: Table, need_label: bool) -> Columns:
        def sampled(text: Sequence[str] = ()) -> Sample:
            # JSON objects may each have other keys, so every one of them is sampled.
            most = _ROWS_SAMPLED if table.names or self._at_once else None
            rows = islice(self._cells(self._new_notes()), most)
            return sample_of(table.names or (), (cells for _, cells in rows), text)

        sample, spec = sampled(), self._spec
        self.names = list(sample) or ["text"]
        if not sample or table.format == plain_text.FORMAT:
            return Columns(("text",))
        line = table.header.line if table.header else None
        try:
            text = choose_columns(sample, spec, False, True, named=line != 0).text
            with_text = sampled(text)
            self._sample = sample = with_text if any(with_text.values()) else sample
            columns = choose_columns(sample, spec, need_label, self._to_explain, named=line != 0)
        except AgrError as error:
            raise AgrError(f"{self.path}{f', {table.unit} {line}' if line else ''}: {error}") from None
        return columns._replace(class_names=table.class_names)

    def _sampled(self, role: str) -> Sequence[Any]:
        return self._sample.get(getattr(self.columns, role, ""), ())

    def _check_text(self, is_trained: bool) -> None:
        """Refuses a doubtful guess of the text column. After training, or for `text`, it only warns."""
        if self.columns and self._sample and not self._spec.text_column:
            doubt = doubt_of_text(self._sample, self.columns)
            if doubt and not (is_trained or exact(self.columns.text, TEXT[:2])):
                raise AgrError(f"{self.path}: {doubt}")
            if doubt:
                log.warning("%s: %s", self.path, doubt)

    def _for_classes(self, columns: Columns, classes: Classes | None) -> Columns:
        """Names the class of Prodigy's rejected rows, and keeps class numbers if the run trained on those."""
        if columns.answer and columns.label not in (None, columns.answer, "accept"):
            asked = {as_text(cells.get(str(columns.label))) for _, cells in self._cells(self._new_notes())}
            if len(asked := asked - {""}) == 1 and (classes is None or f"not {min(asked)}" in classes):
                columns = columns._replace(rejected_as=f"not {min(asked)}")
        known = [*(classes or ())]
        if isinstance(classes, Targets) and not classes.multi_label:
            known = [name for own in classes.values() for name in own]
        numbered = {
            column: [str(number) for number in range(len(names))]
            for column, names in columns.class_names.items()
            if known and {*known}.isdisjoint(names)
        }
        return columns._replace(class_names={**columns.class_names, **numbered})

    @property
    def rows(self) -> Iterator[Row]:
        notes = self.notes = self._new_notes()
        if not isinstance(self._content, Table):
            for row in self._content.read(notes):
                ignored = self._spec.query_column == NO_QUERY and row.document.query is not None
                yield row._replace(document=replace(row.document, query=None)) if ignored else row
            return
        columns = self.columns
        assert columns
        needed = [*columns.text, *([columns.label] if columns.label and not self._to_explain else [])]
        for line, cells in self._cells(notes, needed):
            try:
                row = parse_row(line, cells, columns, notes, self._to_explain, self._fits)
            except AgrError as error:
                raise AgrError(f"{self.path}, {notes.unit} {line}: {error}") from None
            yield row

    def announce(self) -> None:
        """Logs the file's format and columns, so that the user can see a wrong guess."""
        if columns := self.columns:
            unlabelled = "" if columns.label or columns.labels or self._to_explain else "; no labels"
            log.info("%s (%s): %s%s.", self.path, self.format, columns, unlabelled)
        else:
            log.info("%s: %s.", self.path, self.format)

    def examples(self, classes: Classes | None = None, drop_unlabelled: bool = False) -> list[Document]:
        """Returns the usable examples, labelled as in `classes`. The rest are counted in `notes`."""
        if self.is_beer and self._spec.aspect.split(",")[0] not in beer.SCORES:
            raise AgrError(
                f"{self.path} scores several aspects. Train with --aspect={'|'.join(beer.SCORES)}."
            )
        self.columns = self.columns and self._for_classes(self.columns, classes)
        self._check_text(is_trained=classes is not None)
        is_guess = classes is None and not self._spec.label_column
        if is_guess and self.columns and (doubt := doubt_of_label(self._sample, self.columns)):
            raise AgrError(f"{self.path}: {doubt}")
        name = self.columns.label if self.columns else None
        verbatim = {} if isinstance(classes, Targets) else {each: Verbatim(each) for each in classes or ()}
        examples, given = [], []
        for example, cells, cell in self.rows:
            if isinstance(cell, list | dict):
                cell = verbatim.get(str(cells.get(name or "")), cell)
            line = example.line
            if not example.tokens:
                self.notes.add("skipped: no text", line)
            elif self.is_beer and not example.is_labelled:
                self.notes.add("skipped: a score between 0.4 and 0.6", line)
            elif self.format == BEER_ANNOTATIONS and example.labels is None and not example.is_marked:
                self.notes.add("skipped: no sentence is marked for this aspect", line)
            else:
                examples.append(example)
                given.append(cell if self.table else example.labels or example.label)
        multi_label = self._spec.multi_label
        by_column = not self.table or bool(self.columns and self.columns.labels and self._spec.label_column)
        if name and isinstance(classes, Targets) and not classes.multi_label and matching([*classes], name):
            given = [{name: cell} for cell in given]
        if self.columns and self.columns.labels and not self._spec.label_column:  # guessed 0/1 columns
            multi_label = multi_label is not False
            if not (classes is None or isinstance(classes, Targets) or {*classes} <= {*self.columns.labels}):
                given = [None] * len(given)
        trained_on = self.path == path_of(self._spec.train_file).absolute()
        places = Places(self.path, [each.line for each in examples], self.notes.unit, trained_on)
        examples = with_labels(examples, given, places, classes, multi_label, by_column)
        if not drop_unlabelled:
            return examples
        for example in examples:
            if not example.is_labelled:
                self.notes.add("skipped: no label", example.line)
        return [example for example in examples if example.is_labelled]

    def with_varying_queries(self, examples: list[Document]) -> list[Document]:
        """Drops the queries of this file's examples if all are the same, and then forgets their column."""
        kept = with_queries(examples, self._spec, varying=True)
        if self.columns and kept is not examples:
            self.columns = self.columns._replace(query=None)
        return kept

    def documents(self) -> Iterator[Document]:
        """Yields a document with its cells for every row, even one whose text is empty."""
        is_numeric = are_floats(map(str, self._sampled("label")))
        for document, cells, _ in self.rows:
            if is_numeric and document.label and are_floats([document.label]):
                document = replace(document, label=without_zeros(document.label))
            yield replace(document, cells={name: as_text(value) for name, value in cells.items()})
        self.notes.report()


def with_queries(examples: list[Document], spec: DataSpec, varying: bool = False) -> list[Document]:
    """Drops the queries under --query_column=none, and with `varying` also if unasked for and all equal."""
    queries = {example.query for example in examples}
    if queries != {None} and (
        spec.query_column == NO_QUERY or (varying and not spec.query_column and len(queries) < 2)
    ):
        return [replace(example, query=None) for example in examples]
    # In ERASER's layout only some rows may have a query. The others get an empty one.
    is_mixed = None in queries and len(queries) > 1
    return [replace(each, query=each.query or "") for each in examples] if is_mixed else examples


def follows_links(path: Path, spec: DataSpec) -> bool:
    """Whether the file is ERASER's and has documents behind symbolic links, which may lead anywhere."""
    return recognise(path, spec, "test", False).format == ERASER_ANNOTATIONS and eraser.has_links_beside(path)


def require_examples(source: Source, examples: Sequence[Document]) -> None:
    if not examples:
        cause = "; ".join(source.notes.summary()) or "it is empty, or has only a header"
        lacks, needs = ("labels", "a label") if "no label" in cause else ("examples", "a text")
        raise AgrError(f"{source.path} has no {lacks}: {cause}. Give a file with {needs} in each row.")


def read_inputs(path: str | Path, spec: DataSpec | None = None) -> Iterator[Document]:
    """Yields a document for every row, even an empty one. A file of lines is read in constant memory."""
    source = Source(path, spec or DataSpec(), to_explain=True)
    source.announce()
    return source.documents()


def has_label(row: Row, source: Source, columns: Sequence[str] | None = None) -> bool:
    """Whether the row has a label in any of the `columns`. By default, any of its labels counts."""
    if source.columns is None:  # A published corpus has no columns to choose.
        return row.document.is_labelled and columns in (None, ["label"])
    cells = row.given if isinstance(row.given, dict) else {source.columns.label: row.given}
    is_whole = columns is None or source.columns.label in columns
    return any(not is_blank(cell) for name, cell in cells.items() if is_whole or name in (columns or ()))


def labelled_in(path: Path, spec: DataSpec, blank_counts: bool = False) -> list[Document]:
    """The texts of a file that have a label. Multi-label training reads a blank cell as one: none."""
    source = Source(path, spec, to_explain=True)
    return [
        row.document
        for row in source.rows
        if has_label(row, source) or (blank_counts and row.given is not None)
    ]
