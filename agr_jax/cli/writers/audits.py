"""Writes an audit's findings as a summary for a terminal, and as a CSV for a spreadsheet."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from agr_jax.cli.writers.lines import added_names, own_cells
from agr_jax.core.cache import atomic_write
from agr_jax.core.documents import Document
from agr_jax.core.wording import counted, printable
from agr_jax.data.formats.own_tables import inert

_COLUMNS = ("audit_score", "audit_suggests", "audit_evidence", "audit_copies")
_SHOWN = 5  # findings of each kind that the summary lists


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
        yield f"Confused both ways: {one} and {other} ({pair['rows'][0]} and {pair['rows'][1]} rows)."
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


def write_rows(path: Path, rows: Sequence[tuple[Document, int | None]], found: Mapping[str, Any]) -> None:
    """Writes every row with the audit's columns. Each comes with its index among the examples, or None."""
    issues: dict[int | None, list[Any]] = {}
    for issue in found["label_issues"]:
        issues.setdefault(issue["row"], []).append(issue)
    copies = {
        row: f"group {number}"
        + ", labels differ" * group["labels_differ"]
        + ", across splits" * group["across_splits"]
        for number, group in enumerate(found["duplicates"], 1)
        for row in group["rows"]
    }
    columns = [*{name: None for row, _ in rows for name in row.cells or ()}]
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")  # Excel needs the BOM.
        writer = csv.writer(text)
        writer.writerow(map(inert, [*columns, *added_names(columns, _COLUMNS)]))
        for row, place in rows:
            own = issues.get(place, [])
            ours = "; ".join(_of(each, "suggested") for each in own), "; ".join(map(_evidence, own))
            score = str(own[0]["score"]) if own else ""
            writer.writerow(map(inert, [*own_cells(row, columns), score, *ours, copies.get(place, "")]))
        text.detach()
