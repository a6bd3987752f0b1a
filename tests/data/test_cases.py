"""Small synthetic files that were once misread. cases/expected.json says how, and what is right."""

import json
from pathlib import Path

import pytest

from agr_jax.cli import inspect
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import read_inputs
from agr_jax.data.spec import DataSpec

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "expected.json").read_text())
# These are in doubt, and are read with the flag that their refusal names.
ANSWERS = {
    "forum.csv": "--text_column=title,selftext",
    "tab_no_header.txt": "--noheader",
    "jira.csv": "--label_column=Issue Type",
}


@pytest.mark.parametrize("name", [*ANSWERS, "nlu.yml"])
def test_a_file_in_doubt_is_refused_with_the_remedy(command, name):
    with pytest.raises(AgrError, match=CASES[name]["or_refusal_naming"]):
        command(inspect, FOLDER / name)


@pytest.mark.parametrize(
    "name", sorted(CASES.keys() - {"no_header.csv", "taxonomy.csv", "title_and_body.csv", "nlu.yml"})
)
def test_the_rows_are_the_expected_ones(command, name):
    rows, flags = [], [ANSWERS[name]] if name in ANSWERS else CASES[name].get("flags", ())
    for line in command(inspect, FOLDER / name, "--format=jsonl", *flags).splitlines():
        example = json.loads(line)
        marked = [" ".join(example["tokens"][start:end]) for start, end in example.get("rationale", ())]
        row = {"text": " ".join(example["tokens"]), "label": example.get("labels", example.get("label"))}
        rows.append(row | ({"marked": " ".join(marked)} if marked else {}))
    assert rows == CASES[name]["rows"]


def test_a_first_text_is_not_lost_as_a_header():
    with pytest.raises(AgrError, match=r"the header is in doubt.*--text_column.*--noheader"):
        read_inputs(FOLDER / "no_header.csv")
    records = list(read_inputs(FOLDER / "no_header.csv", DataSpec(header=False)))
    assert (len(records), records[0].text) == (CASES["no_header.csv"]["explain_rows"], "Billing question")


def test_a_taxonomy_gives_whole_paths(command):
    lines = command(inspect, FOLDER / "taxonomy.csv", "--format=jsonl").splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["Billing > Refund", "Shipping > Delay"]


def test_a_title_is_not_taken_over_a_far_longer_column(command):
    with pytest.raises(AgrError, match=r"'content_raw' is far longer than 'title'.*--text_column"):
        command(inspect, FOLDER / "title_and_body.csv")
