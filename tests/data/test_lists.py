"""Texts and labels as pandas, NumPy and Arrow hold them."""

import numpy as np
import pandas as pd
import pyarrow
import pytest

from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.lists import documents_from_list
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.data.lists import examples_to_score

FRAME = pd.DataFrame({"text": ["cold soup", pd.NA], "label": [1, pd.NA]}, index=[7, 3]).convert_dtypes()


@pytest.mark.parametrize(
    "column",
    [
        lambda name: FRAME[name],
        lambda name: FRAME[[name]],
        lambda name: FRAME[[name]].to_numpy(),
        lambda name: FRAME[name].array,
        lambda name: FRAME[name].astype("category"),
        lambda name: iter(FRAME[name].tolist()),
        lambda name: pyarrow.Table.from_pandas(FRAME).select([name]),
    ],
)
def test_one_column_in_any_form(column):
    found = examples_to_score(column("text"), column("label"), None, None, None)
    assert found == [Document(("cold", "soup"), "1"), Document(())]


@pytest.mark.parametrize(
    ("texts", "remedy"),
    [
        (FRAME, r"columns 'text', 'label'\. Pass .* table\['text'\]"),
        (FRAME.to_dict("list"), r"table\['text'\]"),
        (FRAME.to_numpy(), r"2 columns\. Pass .* texts\[:, 0\]"),
        (np.array([["Refund", "paid twice"]]), r"texts\[:, 0\]"),
        (FRAME.to_dict("records"), r"texts\[0\]: .* Pass a string"),
        ([b"soup"], "Pass a string"),
        (np.zeros((1, 1, 1)), "Pass a list"),
        (pd.NA, "Pass a list"),
    ],
)
def test_anything_else_says_what_to_pass(texts, remedy):
    with pytest.raises(AgrError, match=remedy):
        documents_from_list("texts", texts)


def test_arrays_of_tokens_flags_and_spans():
    tokens = np.array([["a", "b"], ["c", "d"]])
    for rationales in (np.eye(2), pd.Series([np.array([[0, 1]]), [np.array([1, 2])]])):
        found = examples_to_score(tokens, None, rationales, None, None)
        assert [(e.tokens, e.rationale) for e in found] == [(("a", "b"), ((0, 1),)), (("c", "d"), ((1, 2),))]


def test_missing_labels_are_not_trained_on():
    corpus = corpus_from_lists(list("abcdef"), ["0", "0", "1", "1", "nan", pd.NA])
    assert corpus.classes == ("0", "1") and len(corpus.train + corpus.dev) == 4
