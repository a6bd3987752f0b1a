"""Hotel reviews by Wang et al. (2010), with the rationales that Bao et al. (2018) collected."""

from collections.abc import Iterator
from pathlib import Path

from agr_jax.core.documents import POLARITY, Document, Spans
from agr_jax.core.errors import AgrError
from agr_jax.core.tokenizer import interned
from agr_jax.core.wording import counted
from agr_jax.data.formats.rationales import spans_of_flags
from agr_jax.data.formats.streams import read_lines
from agr_jax.data.formats.tables import Notes, Row

ASPECTS = ("location", "service", "cleanliness")
HEADER = ["task", "label", "text"]

_LABELS = {"0": POLARITY[0], "1": POLARITY[1], "0.0": POLARITY[0], "1.0": POLARITY[1]}


def candidates(aspect: str, split: str) -> list[str]:
    """Lists where a split may lie: as `agr prepare` lays it out, or as the original archive unpacks."""
    # The original archive really does name its annotated test set `target/*.train`.
    ours, theirs, suffix = ("annotations/", "target", "train") if split == "test" else ("", "oracle", split)
    name = f"hotel_{aspect.capitalize()}.{suffix}"
    return [ours + name, f"{theirs}/{name}", f"data/{theirs}/{name}"]


def read_rows(path: Path, notes: Notes) -> Iterator[Row]:
    """Reads a tab-separated file with no quoting. An annotated row's id is its number, counted from 1."""
    lines = ((n, line.rstrip("\r\n").split("\t")) for n, line in read_lines(path) if line.strip())
    first, header = next(lines, (1, []))
    if header[:3] != HEADER:
        raise AgrError(f"{path}, line {first}: expected the header task, label, text. Download it again.")
    for row, (line, values) in enumerate(lines, 1):
        cells = dict(zip(header, values, strict=False))
        if len(values) != len(header) or cells["label"] not in _LABELS:
            raise AgrError(
                f"{path}, line {line}: expected {len(header)} cells between tabs, the second 0 or 1. "
                "Download the file again."
            )
        label = _LABELS[cells["label"]]
        if "rationale" in cells:
            tokens, spans = _annotated(cells["text"], cells["rationale"].split(), line, notes)
            yield Row(Document(tokens, label, spans, id=str(row), line=line), cells)
        else:
            yield Row(Document(interned(cells["text"].split()), label, line=line), cells)


def read_examples(path: Path) -> list[Document]:
    notes, examples = Notes(path), []
    for example, _, _ in read_rows(path, notes):
        if example.tokens:
            examples.append(example)
        else:
            notes.add("skipped: no text", example.line)
    notes.report()
    if not examples:
        raise AgrError(f"{path} has no examples. Run `agr prepare hotel` again.")
    return examples


def _annotated(text: str, flags: list[str], line: int, notes: Notes) -> tuple[tuple[str, ...], Spans]:
    tokens = text.split()
    if len(flags) != len(tokens) and len(flags) == len(text.split(" ")):
        # A blank token, such as a no-break space, has a flag of its own.
        pairs = [pair for pair in zip(text.split(" "), flags, strict=True) if pair[0].strip()]
        tokens, flags = [token for token, _ in pairs], [flag for _, flag in pairs]
    if flags[len(tokens) :] == ["0"]:
        notes.add("with one trailing 0 too many in the rationale, which is dropped", line)
        flags.pop()
    if len(flags) != len(tokens) or not set(flags) <= {"0", "1"}:
        raise AgrError(
            f"{notes.path}, line {line}: the rationale has {counted(len(flags), 'flag')} for "
            f"{counted(len(tokens), 'token')}. Give one 0 or 1 for each token."
        )
    return interned(tokens), spans_of_flags(flag == "1" for flag in flags)
