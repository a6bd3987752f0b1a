"""Writes the docs' tables from the result files: `python -m experiments.pages`."""

import re
from pathlib import Path

from experiments import accuracy_tables, speed_tables, tables

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PLACE = re.compile(r"(<!-- table (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
TABLES = tables.TABLES | {
    "benchmark": lambda results: speed_tables.rendered(speed_tables.committed()),
    "fine_tuning": lambda results: speed_tables.fine_tuning(speed_tables.committed()),
    "transformers": lambda results: accuracy_tables.transformers(),
    "label_columns": lambda results: accuracy_tables.label_columns(),
    "multi_label": lambda results: accuracy_tables.multi_label(),
    "accuracy": lambda results: accuracy_tables.accuracy(),
    "checks": lambda results: accuracy_tables.checks(),
    "supervision": lambda results: accuracy_tables.supervision(),
}


def refreshed(page: Path) -> str:
    """The page with each block between `<!-- table NAME -->` and `<!-- end -->` made anew."""
    results = tables.Results.read()
    return PLACE.sub(lambda at: f"{at[1]}\n{TABLES[at[2]](results)}\n\n{at[3]}", page.read_text("utf-8"))


def refresh() -> None:
    for page in PAGES:
        page.write_text(refreshed(page), "utf-8")


if __name__ == "__main__":
    refresh()
