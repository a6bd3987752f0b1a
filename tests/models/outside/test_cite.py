"""Citing for functions whose sources are known."""

import json
import sys

import numpy as np
import pytest

import agr_jax

FILLER = [f"Filler number {number} is here." for number in range(60)]
FIRST, SECOND = "Dr. Rossi lives in Rome.", "She has a flat in Rome!"


def either(contexts):
    return [-0.1 if "Rome" in context else -6.1 for context in contexts]


@pytest.mark.parametrize("calls", [32, 64])
def test_two_sentences_that_back_each_other_up_share_the_credit(calls):
    parts, asked = [*FILLER[:7], FIRST, *FILLER[7:41], SECOND, *FILLER[41:]], []
    context = "  ".join(parts) + "\n"
    found = agr_jax.cite(lambda contexts: asked.extend(contexts) or either(contexts), context, calls=calls)
    assert found.parts == parts and [span["text"] for span in found.spans] == [FIRST, SECOND]
    assert np.flatnonzero(found.mask).tolist() == [7, 42] and sum(found.evidence) == pytest.approx(
        6, abs=1e-3
    )
    assert [context[span["start"] : span["end"]] for span in found.spans] == [FIRST, SECOND]
    assert asked[0] == context and len({*asked}) == len(asked) <= calls
    assert all(". F" not in each for each in asked) and json.loads(json.dumps(found)) == found


def test_a_list_has_whole_documents_as_its_parts():
    parts = ["One. Two.", "", "<i>Rome</i> it is.\x1b[2J"]
    found = agr_jax.cite(either, parts, answer="Rome")
    assert (found.parts, found.evidence, found.mask) == (parts, [0, 0, 6], [0, 0, 1])
    assert found.highlighted() == "Answer: Rome\n  +6.00  [3] <i>Rome</i> it is.\\x1b[2J"
    assert "<mark>&lt;i&gt;Rome" in found._repr_html_()


def test_an_impossible_answer_and_one_that_needs_no_context():
    certain = agr_jax.cite(lambda contexts: [0 if "a" in each else -np.inf for each in contexts], [*"bac"])
    assert certain.mask == [0, 1, 0] and np.isfinite(certain.evidence).all()
    assert agr_jax.cite(lambda contexts: [-1] * len(contexts), [*"bac"]).spans == []


@pytest.mark.parametrize(
    "model, context, how, message",
    [
        (lambda contexts: [0.9] * len(contexts), FIRST, {}, "never above 0"),
        (lambda contexts: [np.nan] * len(contexts), FIRST, {}, "NaN"),
        (lambda contexts: [[-1, -2]] * len(contexts), FIRST, {}, r"shape \[2, 2\]"),
        (either, " \n", {}, "context is empty"),
        (either, [], {}, "context is empty"),
        (either, ["a", 3], {}, r"context\[1\]"),
        (either, FIRST, {"answer": ""}, "cannot be empty"),
        (either, FIRST, {"calls": 3}, "4 or more"),
        ("gpt2", FIRST, {}, "hf:MODEL"),
    ],
)
def test_a_mistake_is_named(model, context, how, message):
    with pytest.raises(agr_jax.AgrError, match=message):
        agr_jax.cite(model, context, **how)


def test_the_command_reads_files_as_people_save_them(agr, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", type(sys)("mine"))
    sys.modules["mine"].either = either
    text = f"Café notes\n{FILLER[0]} {FIRST}\n"
    (tmp_path / "clean.txt").write_text(text, "utf-8")
    (tmp_path / "saved.txt").write_text(text, "utf-16", newline="\r\n")
    files = [f"--context_file={tmp_path / name}.txt" for name in ("clean", "saved")]
    clean, saved = (json.loads(agr("cite", "--model=mine:either", file).out) for file in files)
    assert clean == saved and clean["mask"] == [0, 0, 1]
    assert agr("cite", "--model=mine:either", *files, "--format=text").out.count("+3.00") == 2
    assert "--context_file" in agr("cite", "--model=mine:either").err
