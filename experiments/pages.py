"""Writes the docs' tables from the result files: `python -m experiments.pages`."""

import re
from pathlib import Path

from experiments import (
    abstention,
    accuracy_tables,
    agent_tables,
    audit,
    columns,
    corrections,
    encoder_tables,
    generator_tables,
    interface_tables,
    labelling,
    marks,
    outside_tables,
    shipping,
    speed_tables,
    tables,
)

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PLACE = re.compile(r"(<!-- table (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
TABLES = tables.SUMMARIES | {
    "benchmark": lambda results: speed_tables.rendered(speed_tables.committed()),
    "fine_tuning": lambda results: speed_tables.fine_tuning(speed_tables.committed()),
    "transformers": lambda results: accuracy_tables.transformers(),
    "encoders": lambda results: encoder_tables.compared(),
    "encoders_selecting": lambda results: encoder_tables.selecting(),
    "encoders_speed": lambda results: encoder_tables.speed(),
    "hotel_columns": lambda results: columns.rendered("hotel"),
    "beer_columns": lambda results: columns.rendered("beer"),
    "adjustment": lambda results: columns.ablations(),
    "multi_label": lambda results: accuracy_tables.multi_label(),
    "accuracy": lambda results: accuracy_tables.accuracy(),
    "ways": lambda results: generator_tables.ways(),
    "selecting": lambda results: generator_tables.selecting(),
    "teachers": lambda results: generator_tables.teachers(),
    "marks": lambda results: generator_tables.marks(),
    "agent": lambda results: agent_tables.accuracy(),
    "agent_speed": lambda results: agent_tables.speed(),
    "agent_evidence": lambda results: agent_tables.evidence(),
    "agent_rationales": lambda results: agent_tables.rationales(),
    "abstention": lambda results: abstention.rendered(),
    "marks_for_labels": lambda results: marks.rendered(),
    "corrections": lambda results: corrections.rendered(),
    "interfaces": lambda results: interface_tables.rendered(),
    "labelling": lambda results: labelling.rendered(),
    "audit_labels": lambda results: audit.labels_table(),
    "audit_counts": lambda results: audit.counts_table(),
    "audit_cues": lambda results: audit.cues_table(),
    "audit_ignore": lambda results: audit.ignore_table(),
    "audit_time": lambda results: audit.time_table(),
    "new_rows": lambda results: shipping.new_rows(),
    "onnx": lambda results: shipping.onnx(),
    "outside_classifiers": lambda results: outside_tables.classifiers(),
    "outside_contexts": lambda results: outside_tables.contexts(),
    "outside_policy": lambda results: outside_tables.policy(),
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
