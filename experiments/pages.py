"""Writes the docs' tables from the result files: `python -m experiments.pages`."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from experiments import registry
from experiments.common.experiment import ROOT
from experiments.common.results import Results

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PLACE = re.compile(r"(<!-- table (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
TABLES: dict[str, Callable[[], str]] = {
    place: partial(table, Results.of(name))
    for name in registry.SUMMARIES
    for place, table in registry.find(name).tables.items()
}


def refreshed(page: Path) -> str:
    """The page with each block between `<!-- table NAME -->` and `<!-- end -->` made anew."""
    return PLACE.sub(lambda at: f"{at[1]}\n{TABLES[at[2]]()}\n\n{at[3]}", page.read_text("utf-8"))


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(refreshed(each), "utf-8")
