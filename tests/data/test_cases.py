"""Small synthetic files that were once misread. cases/expected.json says how, and what is right."""

import json
from pathlib import Path

import pytest

from agr_jax.cli import inspect
from agr_jax.core.errors import AgrError
from agr_jax.data.corpus import DataSpec, read_inputs

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"no_header.csv", "doccano_labels.csv"}))
def test_the_rows_are_the_expected_ones(command, name):
    rows = []
    for line in command(inspect, FOLDER / name, "--format=jsonl", *CASES[name].get("flags", ())).splitlines():
        example = json.loads(line)
        marked = [" ".join(example["tokens"][start:end]) for start, end in example.get("rationale", ())]
        row = {"text": " ".join(example["tokens"]), "label": example.get("label")}
        rows.append(row | ({"marked": " ".join(marked)} if marked else {}))
    assert rows == CASES[name]["rows"]


def test_a_first_text_is_not_lost_as_a_header():
    with pytest.raises(AgrError, match=r"the header is in doubt.*--text_column.*--noheader"):
        read_inputs(FOLDER / "no_header.csv")
    records = list(read_inputs(FOLDER / "no_header.csv", DataSpec(header=False)))
    assert (len(records), records[0].text) == (CASES["no_header.csv"]["explain_rows"], "Billing question")


def test_labels_joined_by_doccano_make_no_class(command):
    first = command(inspect, FOLDER / "doccano_labels.csv", "--format=jsonl").splitlines()[0]
    assert json.loads(first)["labels"] == ["billing", "login"]
