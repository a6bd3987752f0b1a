import numpy as np
import pytest

from agr_jax.core.arrays import Sizes
from agr_jax.core.documents import Document
from agr_jax.core.facts import DataFacts, Target
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.inference.protocol import Documents
from agr_jax.models.players.ngrams import WordNgrams, WordNgramScorer
from agr_jax.models.players.runner import Features


def listed(lines):
    return Documents([Document.of(line.split()) for line in lines])


def fit(lines, labels, classes):
    facts = DataFacts("", True, (Target("", range(classes)),), Sizes(classes, 1, 1, 2), "", "", {})
    features = Features(facts, Vocabulary(["<pad>", "<unk>"], None, 2))
    texts = features(
        [Document(tuple(line.split()), label) for line, label in zip(lines, labels, strict=True)]
    )
    return WordNgramScorer(WordNgrams.fit(texts, classes, np.ones((len(lines), 1))), features)


def logits(model, line, mask=None):
    documents = listed([line])
    return model(documents, [np.array(mask, bool)] if mask else documents.whole())[0, 0]


@pytest.fixture(scope="module", params=[2, 3])
def model(request):
    lines = [["not good", "bad", "dreadful"], ["not bad", "good", "wonderful"], ["so so", "middling", "fair"]]
    rows = [(f"it is {line}", label) for label in range(request.param) for line in lines[label] * 20]
    return fit(*zip(*rows, strict=True), request.param)


def test_it_reads_pairs_letters_and_any_case(model):
    lines = ["it is good", "it is not good", "it is NOT BAD", "it is wonderfully", "it is dreadfull"]
    assert [logits(model, line).argmax() for line in lines] == [1, 0, 1, 1, 0]


def test_a_hidden_word_has_no_effect_even_within_a_pair(model):
    shown = logits(model, "it is not good", [1, 1, 0, 1])
    assert shown.tolist() == logits(model, "it is wonderful good", [1, 1, 0, 1]).tolist()
    assert np.diff(shown[:2]) > np.diff(logits(model, "it is not good")[:2])
    assert logits(model, "not is good", [1, 0, 1]) != pytest.approx(logits(model, "is not good", [0, 1, 1]))


def test_no_pair_spans_two_texts(model):
    documents = listed(["it is not", "", "good"])
    together = model(documents, documents.whole())[:, 0]
    assert together == pytest.approx(np.array([logits(model, line) for line in ("it is not", "", "good")]))


def test_the_telling_word_has_the_most_evidence_and_its_copies_share_it(model):
    documents = listed(["so so", "it is wonderful zzz", "wonderful zzz wonderful zzz"]).take(
        np.array([1, 1, 2])
    )
    direction = np.zeros(len(model.model.bias))
    direction[:2] = -1, 1
    for_it, against, twice = model.evidence(documents, np.zeros(3, int), np.outer([1, -1, 1], direction))
    assert for_it.argmax() == against.argmin() == 2 and for_it[3] == 0
    assert 0 < twice[0] == twice[2] < 0.6 * for_it[2]


def test_texts_with_nothing_in_common_leave_no_weights():
    assert logits(fit(["a", "b"], [0, 1], 2), "a").tolist() == [0, 0]
