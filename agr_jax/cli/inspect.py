"""Show what the reader makes of a file: a summary, or each example as a line of JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from agr_jax.cli.data_flags import LABELLED_FILE, labelled_file
from agr_jax.cli.flags import Flag, Flags
from agr_jax.core.documents import YES, Document, Targets
from agr_jax.core.text.vocabulary import UNKNOWN
from agr_jax.core.wording import agreeing, counted, listing, printable
from agr_jax.data.formats.files import Source
from agr_jax.data.formats.json_lines import example_line
from agr_jax.data.formats.streams import binary_kind, encoding_of
from agr_jax.data.labels import classes_of, sorted_classes
from agr_jax.data.vocabularies import count_tokens, coverage, with_vectors

_KINDS = "A table (CSV, TSV, JSON, Excel, Parquet), lines of text, a folder for each class"
POSITIONAL = Flag("file", None, f"{_KINDS}, or a file of Beer, Hotel or ERASER.")
FLAGS = [
    *LABELLED_FILE,
    Flag("format", "text", "A summary, or every example as a line.", ("text", "jsonl")),
    Flag("vectors", "", "A word-vector file or hf:<model>, to report its coverage."),
]


def run(flags: Flags) -> None:
    spec, source, examples = labelled_file(flags)
    if flags.format == "jsonl":
        for example in examples:
            print(example_line(example))
        source.announce()
        source.notes.report()
        return
    for name, value in _summary(source, examples, spec.aspect, flags.vectors):
        print(f"{name:<13}{printable(value)}")


def _summary(
    source: Source, examples: Sequence[Document], aspect: str, vectors: str
) -> Iterator[tuple[str, str]]:
    yield "file", str(source.path)
    yield "format", source.format + (f", aspect {aspect}" if source.is_beer else "")
    if columns := source.columns:
        if source.path.is_file() and not binary_kind(source.path):
            yield "encoding", encoding_of(source.path)
        yield "columns", str(columns)
    repeats = len(examples) - len({(example.tokens, example.query) for example in examples})
    repeated = f", of which {counted(repeats, 'repeats', 'repeat')} an earlier text" if repeats else ""
    yield "examples", f"{len(examples):,}{repeated}"
    yield from _labels(examples)
    lengths = np.array([len(example.tokens) for example in examples])
    low, middle, high, top = np.percentile(lengths, [0, 50, 95, 100], method="nearest")
    longest = counted(top, "token")
    yield "lengths", f"shortest {low:,}, median {middle:,}, 95th percentile {high:,}, longest {longest}"
    yield "rationales", _rationales(examples)
    yield "vectors", _coverage(examples, vectors) if vectors else "give --vectors to see their coverage"
    for index, sentence in enumerate(source.notes.summary() or ["no row was skipped"]):
        yield "" if index else "rows", sentence


def _labels(examples: Sequence[Document]) -> Iterator[tuple[str, str]]:
    targets = classes_of(examples)
    if not isinstance(targets, Targets):
        yield from _classes(examples)
    elif targets.multi_label:
        yield "labels", f"{len(targets)}, of which a text may have any"
        for name in targets:
            count = sum(example.label_of(name) == YES for example in examples)
            yield "", f"{count:>9,}  {count / len(examples):6.1%}  {name}"
    else:
        for name in targets:
            yield "target", name
            yield from _classes([example.of_target(name) for example in examples])


def _classes(examples: Sequence[Document]) -> Iterator[tuple[str, str]]:
    counts = Counter(example.label for example in examples)
    classes = sorted_classes(filter(None, counts))
    remedy = ": training needs two or more (is --label_column right?)" if len(classes) < 2 else ""
    yield "classes", f"{len(classes)}{remedy}"
    for name in classes:
        yield "", f"{counts[name]:>9,}  {counts[name] / len(examples):6.1%}  {name}"
    if classes and counts[None]:
        yield "", f"{counts[None]:>9,}  with no label, which training skips"


def _rationales(examples: Sequence[Document]) -> str:
    apart = [[*map(example.of_target, example.rationales or ())] or [example] for example in examples]
    marked = [example for each in apart for example in each if example.rationale is not None]
    if not marked:
        return "none"
    selected = sum(end - start for example in marked for start, end in example.rationale or ())
    share = selected / sum(len(example.tokens) for example in marked)
    count = sum(example.is_marked for example in examples)
    return f"in {counted(count, 'example')}, marking {share:.1%} of {agreeing(count, 'its', 'their')} tokens"


def _coverage(examples: Sequence[Document], vectors: str) -> str:
    counts = count_tokens(examples)
    vocabulary = with_vectors(counts, vectors)
    ranked = [token for token, _ in counts.most_common()]
    missing = [*compress(ranked, vocabulary.encode(ranked) == UNKNOWN)]
    commonest = f"; commonest without one: {listing(missing, 8)}" if missing else ""
    return f"cover {coverage(vocabulary, counts):.1%} of tokens{commonest}"
