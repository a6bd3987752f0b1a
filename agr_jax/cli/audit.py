"""Find a labelled file's wrong labels, shortcuts and duplicates. The file is never changed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agr_jax.cli.data_flags import LABELLED_FILE, labelled_file
from agr_jax.cli.flags import Flag, Flags
from agr_jax.cli.outputs import Output
from agr_jax.cli.writers.tables import Added, OutputTable
from agr_jax.config import SETTINGS, Config
from agr_jax.core.addresses import require_local
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.wording import counted, matching, printable
from agr_jax.data.formats.files import Source, input_file
from agr_jax.data.labels import checked_classes
from agr_jax.evaluation.audit.findings import audited
from agr_jax.training import runtime
from agr_jax.web.report import page

POSITIONAL = Flag("file", None, "Any labelled file that `agr inspect` reads.")
FLAGS = [
    *LABELLED_FILE,
    Flag("format", "text", "A summary, or everything.", ("text", "json")),
    Flag("output", "", "PAGE.html to read, or ROWS.csv, your rows with our columns, to mend and train on."),
    *(Flag(f"{split}_file", "", "Another split, to look for copies in.") for split in ("dev", "test")),
    Flag("ignore", None, SETTINGS["ignore"].help),
    Flag("encoder", None, "hf:MODEL, in place of the default model's."),
]
_COLUMNS = ("audit_score", "audit_suggests", "audit_evidence", "audit_copies")
_SHOWN = 5  # findings of each kind that the summary lists


class FileRow(NamedTuple):
    document: Document  # with its cells
    place: int | None  # among the examples, unless it was skipped


def _short(text: object, most: int = 70) -> str:
    shown = printable(str(text))
    return shown if len(shown) <= most else f"{shown[: most - 3]}..."


def _of(issue: Mapping[str, Any], key: str) -> str:
    return f"{issue['target']}: {issue[key]}" if "target" in issue else issue[key]


def _evidence(issue: Mapping[str, Any]) -> str:
    return " | ".join(" ".join(span["text"].split()) for span in issue["spans"])


def summary(found: Mapping[str, Any]) -> Iterator[str]:
    issues, groups = found["label_issues"], found["duplicates"]
    rows, wrong = counted(found["examples"], "row"), counted(found["estimated_wrong"], "is", "are")
    yield f"Labels: {len(issues):,} to check in {rows}; about {wrong} wrong."
    for issue in issues[:_SHOWN]:
        change = f"{_short(_of(issue, 'label'), 40)} -> {_short(issue['suggested'], 40)}"
        yield f"  line {issue['line']}: {change} ({issue['score']:.2f}), for: {_short(_evidence(issue), 50)}"
        yield f"    {_short(issue['text'], 100)}"
    for pair in found["confused"][:_SHOWN]:
        one, other = (_short(name, 40) for name in pair["classes"])
        there, back = pair["rows"]
        yield f"Confused both ways: {one} and {other} ({there:,} and {counted(back, 'row')})."
    suspects = [(name, cue) for name, own in found["cues"].items() for cue in own if cue["suspect"]]
    yield f"Shortcuts: {counted(len(suspects), 'suspect') if suspects else 'no suspect'}."
    for name, cue in sorted(suspects, key=lambda each: -each[1]["effect"])[: 2 * _SHOWN]:
        turned = f"in {cue['rows']:,} of its rows, turns {cue['effect']:.0%} of other texts"
        yield f'  {_short(name, 40)}: "{_short(cue["phrase"])}", {turned}'
    if suspects:
        yield "  --ignore=WORD,WORD hides words from a model."
    differ, across = (sum(group[key] for group in groups) for key in ("labels_differ", "across_splits"))
    copies = counted(len(groups), "group")
    yield f"Duplicates: {copies}; {differ:,} with different labels, {across:,} across splits."
    for group in [group for group in groups if group["labels_differ"] or group["across_splits"]][:_SHOWN]:
        lines = ", ".join(
            f"{each['line']} ({each['split']})" if group["across_splits"] else str(each["line"])
            for each in group["members"][:6]
        )
        yield f"  lines {_short(lines)}: {_short(group['members'][0]['text'])}"


def write_rows(path: Path, rows: Sequence[FileRow], found: Mapping[str, Any]) -> None:
    """Writes every row as CSV, with the audit's columns."""
    issues: dict[int | None, list[Any]] = {}
    for issue in found["label_issues"]:
        issues.setdefault(issue["row"], []).append(issue)
    copies: dict[int | None, str] = {}
    for number, group in enumerate(found["duplicates"], 1):
        remarks = ", labels differ" * group["labels_differ"] + ", across splits" * group["across_splits"]
        copies |= dict.fromkeys(group["rows"], f"group {number}{remarks}")

    def cells(row: FileRow) -> Added:
        own = issues.get(row.place, [])
        suggested, evidence = "; ".join(_of(x, "suggested") for x in own), "; ".join(map(_evidence, own))
        return [own[0]["score"] if own else None, suggested, evidence, copies.get(row.place)]

    columns = [*dict.fromkeys(name for row in rows for name in row.document.cells or ())]
    Output(path, "csv").write(rows, OutputTable(columns, dict.fromkeys(_COLUMNS, "string"), cells), {})
    log.info("Wrote %s.", path)


def _rows(source: Source, examples: Sequence[Document]) -> Iterator[FileRow]:
    place = 0
    for row in source.documents():
        example = examples[place] if place < len(examples) else None
        is_next = example is not None and (row.line, row.tokens) == (example.line, example.tokens)
        yield FileRow(row, place if is_next else None)
        place += is_next


def run(flags: Flags) -> None:
    files = {split: name for split in ("dev", "test") if (name := flags[f"{split}_file"])}
    inputs, output = [*map(input_file, (flags.file, *files.values()))], Path(flags.output).expanduser()
    if flags.output:
        require_local(flags.output, "--output")
        if output.suffix.lower() not in (".html", ".htm", ".csv"):
            raise AgrError(f"--output={output} must end in .html or .csv. For JSON, give --format=json.")
        Output(output, "").check(inputs)
    config = Config(method=DEFAULT_METHOD, ignore=flags.ignore, encoder=flags.encoder)
    spec, source, examples = labelled_file(flags, need_label=True)
    source.announce()
    rows = [*_rows(source, examples)]
    classes = checked_classes([each for each in examples if each.is_labelled], flags.file)
    column = next(iter(matching(source.names, "split")), "")
    cells = [row.cells or {} for row, place in rows if place is not None]
    splits = [each.get(column, "train").strip().lower() for each in cells]
    others: list[Document] = []
    for split, name in files.items():
        others += (own := Source(name, spec, split=split).examples(classes))
        splits += [split] * len(own)
    runtime.configure()
    found = audited(config, flags.file, examples, others, splits)
    if output.suffix.lower() == ".csv":
        write_rows(output, rows, found)
    elif flags.output:
        page.write(output, page.audit_page(source.path.name, found))
    print(json.dumps(found) if flags.format == "json" else "\n".join(summary(found)))
