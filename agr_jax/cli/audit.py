"""Find a labelled file's wrong labels, shortcuts and duplicates. The file is never changed."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags as absl_flags

from agr_jax.cli import data_flags
from agr_jax.cli.shared_flags import check_output
from agr_jax.cli.writers import audits
from agr_jax.config import SETTINGS, Config
from agr_jax.core.addresses import require_local
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.wording import matching
from agr_jax.data.formats.files import Source, input_file
from agr_jax.data.labels import checked_classes
from agr_jax.evaluation.audit.findings import audited
from agr_jax.training import runtime
from agr_jax.web.report import page
from agr_jax.web.report.audit_page import audit_page

POSITIONAL = ("file", "Any labelled file that `agr inspect` reads.")


def define(flags: absl_flags.FlagValues) -> None:
    data_flags.define_file(flags)
    absl_flags.DEFINE_enum("format", "text", ["text", "json"], "A summary, or everything.", flag_values=flags)
    texts = {
        "output": "PAGE.html, to read; or ROWS.csv, your rows with our columns, to correct and train on.",
        **dict.fromkeys(("dev_file", "test_file"), "Another split, to look for copies in."),
        "ignore": SETTINGS["ignore"].help,
        "encoder": "hf:MODEL, in place of the default model's.",
    }
    for name, text in texts.items():
        absl_flags.DEFINE_string(name, None, text, flags)


def _rows(source: Source, examples: Sequence[Document]) -> Iterator[tuple[Document, int | None]]:
    """Each row of the file with its cells, and its place among the examples unless it was skipped."""
    place = 0
    for row in source.documents():
        is_next = place < len(examples) and (row.line, row.tokens) == (
            examples[place].line,
            examples[place].tokens,
        )
        yield row, place if is_next else None
        place += is_next


def run(flags: absl_flags.FlagValues, path: str) -> None:
    files = {split: name for split in ("dev", "test") if (name := flags[f"{split}_file"].value)}
    inputs, output = [*map(input_file, (path, *files.values()))], Path(flags.output or "").expanduser()
    if flags.output:
        require_local(flags.output, "--output")
        if output.suffix.lower() not in (".html", ".htm", ".csv"):
            raise AgrError(f"--output={output} must end in .html or .csv. For JSON, give --format=json.")
        check_output(output, inputs)
    config, spec = (
        Config(method=DEFAULT_METHOD, ignore=flags.ignore, encoder=flags.encoder),
        data_flags.spec_of(flags, path),
    )
    source, examples = data_flags.examples_of(path, spec, need_label=True)
    source.announce()
    rows, classes = [*_rows(source, examples)], checked_classes([x for x in examples if x.is_labelled], path)
    column = next(iter(matching(source.names, "split")), "")
    splits = [
        (row.cells or {}).get(column, "train").strip().lower() for row, place in rows if place is not None
    ]
    others: list[Document] = []
    for split, name in files.items():
        others += (own := Source(name, spec, split=split).examples(classes))
        splits += [split] * len(own)
    runtime.configure()
    found = audited(config, path, examples, others, splits)
    if output.suffix.lower() == ".csv":
        audits.write_rows(output, rows, found)
        log.info("Wrote %s.", output)
    elif flags.output:
        page.write(output, audit_page(source.path.name, found))
    print(json.dumps(found) if flags.format == "json" else "\n".join(audits.summary(found)))
