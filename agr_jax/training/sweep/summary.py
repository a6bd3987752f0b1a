"""The mean and standard deviation over the seeds of each cell of the grid."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from agr_jax.core.addresses import address_of, reaching
from agr_jax.core.cache import atomic_write
from agr_jax.evaluation.bootstrap import Spread
from agr_jax.store.folder import RunFolder
from agr_jax.training.sweep.members import Member, shown

Row = dict[str, Any]

_HEADLINE = ("accuracy", "sparsity", "precision", "recall", "f1")


def _of_targets(scores: dict[str, Any]) -> dict[str, Any]:
    each, keys = scores.get("targets", {}), (*_HEADLINE, "label_f1")
    return {f"target.{name}.{key}": own.get(key) for name, own in each.items() for key in keys}


def _row(flags: dict[str, Any], scores: Sequence[dict[str, Any]]) -> Row:
    degenerate = sum(bool(each.get("degenerate")) for each in scores)
    row = flags | {"runs": len(scores), "degenerate_runs": degenerate}
    scores = [each | _of_targets(each) for each in scores]
    for name in dict.fromkeys([*_HEADLINE, *(name for each in scores for name in each)]):
        if values := [each[name] for each in scores if type(each.get(name)) is float]:
            row[f"{name}_mean"], row[f"{name}_sd"], _ = Spread.of(values)
    return row


def _rows(workdir: Path, members: Sequence[Member], failed: Sequence[str]) -> list[Row]:
    cells: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for member in members:
        scores = None if member.name in failed else RunFolder(workdir / member.name).read_evaluation()
        cells.setdefault(tuple(member.cell.items()), []).extend([scores] if scores else [])
    return [_row(dict(cell), scores) for cell, scores in cells.items()]


def _as_csv(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({name: shown(value) for name, value in row.items() if value is not None})
    return text.getvalue().encode()


def write_summary(workdir: Path, members: Sequence[Member], failed: Sequence[str] = ()) -> list[Row]:
    """Writes summary.csv, with a row for each cell, from the members that any shard has scored so far."""
    written, path = b"", workdir / "summary.csv"
    # Another shard may write at the same time, so the scores are read and written until they stay the same.
    while written != (written := _as_csv(rows := _rows(workdir, members, failed))):
        if address := address_of(path):
            with reaching(address) as store:
                store.pipe_file(address, written)
        else:
            with atomic_write(path) as file:
                file.write(written)
    return rows


def table(rows: Sequence[Row], flags: Sequence[str]) -> str:
    def spread(row: Row, name: str) -> str:
        mean, sd = row.get(f"{name}_mean"), row.get(f"{name}_sd")
        return "-" if mean is None else f"{mean:.3f}" + ("" if sd is None else f" ± {sd:.3f}")

    several = any(name.startswith("target.") for row in rows for name in row)
    wanted = ("label_f1", *_HEADLINE) if several else _HEADLINE
    scores = [name for name in wanted if any(f"{name}_mean" in row for row in rows)]
    lines = [[*(f"--{flag}" for flag in flags), "runs", "degenerate", *scores]]
    for row in rows:
        counts = [str(row["runs"]), str(row["degenerate_runs"])]
        cell = [shown(row[flag]) or "(unset)" for flag in flags]
        lines.append([*cell, *counts, *(spread(row, name) for name in scores)])
    return tabulate(lines, tablefmt="plain", disable_numparse=True)
