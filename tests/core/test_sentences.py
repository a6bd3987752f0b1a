"""Where sentences end, in typed text and among given tokens."""

import numpy as np
import pytest

from agr_jax.core import spans
from agr_jax.core.documents import Document
from agr_jax.core.sentences import sentence_ends
from agr_jax.core.text.overlap import sentence_numbers


def ends(documents, most=None):
    cut = [document.tokens[:most] for document in documents]
    forms, ids = np.unique(np.array([token for each in cut for token in each], str), return_inverse=True)
    return sentence_ends(documents, np.array([*map(len, cut)], int), forms.tolist(), ids)


# A bar stands where a sentence ends.
@pytest.mark.parametrize(
    "divided",
    [
        "great soup.| cold bread.",
        "Ask Dr. Lee or mr. smith.| They know",
        "Mrs. J. K. Lee came, e.g. on Monday.| So did I.| We ate",
        "Soup, bread etc. and tea etc.| Then cake",
        "I said no.| it was room no. 5.| tell me.| ok.| bye",
        "Hi|\nThanks|\r\nBob",
        "Done.|\nOK|\n\n",
        "\nSee the Dr.|\nLee did",
        "What?!| Why...| oh",
        'He said "go."| "No," I said (loudly!)| and left',
        "It cost 4.50 at example.com today",
        "好。|「不好！」|对",
        "یہ اچھا ہے۔| وہ برا ہے",
    ],
)
def test_typed_text(divided):
    parts = [Document.of(part).tokens for part in divided.split("|")]
    expected = [number for number, tokens in enumerate(parts) for _ in tokens]
    document = Document.of(divided.replace("|", ""))
    breaks, words = ends([document]), np.array([any(map(str.isalnum, t)) for t in document.tokens])
    assert sentence_numbers(breaks, words).tolist() == expected
    starts, _ = spans.whole_sentences(np.ones((1, len(words))), np.float32([breaks]), np.float32([words]))
    assert starts[0].tolist() == [*map(expected.index, expected)]


def test_given_tokens_end_at_every_mark():
    assert np.flatnonzero(ends([Document(("Dr", ".", "Lee", "?", "!", "۔"))])).tolist() == [1, 3, 4]


def test_texts_are_apart_and_may_be_cut_or_empty():
    documents = [*map(Document.of, ["a Dr", ". b", "", "a\nDr. Lee\nb"]), Document(("Dr", ".", "Lee"))]
    assert np.flatnonzero(ends(documents, 3)).tolist() == [2, 4, 8]
    assert ends([]).size == ends([Document.of("\n")]).size == 0
