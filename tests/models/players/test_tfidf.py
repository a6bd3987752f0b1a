import numpy as np
import pytest
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from agr_jax.core.documents import Document
from agr_jax.core.facts import Target
from agr_jax.core.tokenizer import split_tokens
from agr_jax.inference.protocol import Documents
from agr_jax.models.players.tfidf import Tfidf, TfidfScorer


def probabilities(texts, labels, asked):
    labels, documents = np.array(labels)[:, None], Documents([*map(Document.of, asked)])
    model = Tfidf.fit(map(split_tokens, texts), labels, np.ones(labels.shape))
    scorer = TfidfScorer(model, [Target("", range(labels.max() + 1))])
    return softmax(scorer(documents, documents.whole())[:, 0], axis=1)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("classes", [2, 3])
def test_it_is_what_people_get_from_scikit_learn_on_the_raw_texts(classes):
    random, words = np.random.default_rng(0), ["Wasn't", "it's", "off-white", "good,", "a", "café", "4.50!"]
    texts = [" ".join(random.choice(words, 6)) for _ in range(200)]
    labels = np.array([text.count("good") % classes for text in texts])
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2)
    theirs = make_pipeline(vectorizer, LogisticRegression(C=10, max_iter=300)).fit(texts, labels)
    assert probabilities(texts, labels, texts) == pytest.approx(theirs.predict_proba(texts), abs=0.01)


def test_it_reads_a_script_without_spaces():
    assert probabilities(["很好吃", "很难吃"] * 5, [1, 0] * 5, ["好", "难"]).argmax(axis=1).tolist() == [1, 0]


def test_without_a_common_word_it_gives_the_frequencies():
    assert probabilities(["one", "two", "three", "four"], [0, 1, 1, 1], ["one"])[0] == pytest.approx(
        [0.25, 0.75]
    )
