"""What is shown as a reason is one, what is shown as against is so, and no reason is made up."""

import numpy as np
import pytest

import agr_jax
from agr_jax.api.model import Rationalizer
from agr_jax.core.documents import Document
from agr_jax.evaluation import scores
from agr_jax.inference.decoders import Sufficient
from agr_jax.inference.explainer import Explainer
from tests.inference.stand_ins import POLARITY, word_scorer

WEIGHTS = {"great": 4, "fine": 3, "but": -1, "awful": -5}
LONG = ". ".join(["the parcel came on a day in may and it was left at the door"] * 6)


def records(scorer, texts, **options):
    explainer = Explainer.of(scorer, [POLARITY]).with_options(**options)
    return [result.record() for result in explainer.stream(lambda: map(Document.of, texts))]


def shown(record, key="spans"):
    return [span["text"] for span in record[key]]


def keyword_rule(texts):
    return [[0.0, 1.0] if "refund" in text else [1.0, 0.0] for text in texts]


def test_a_word_between_two_reasons_is_no_reason_if_it_is_against():
    (record,) = records(word_scorer(WEIGHTS), ["we had a great but fine day at the old town hall"])
    assert {"great", "fine"} <= {*" ".join(shown(record)).split()} and "but" not in " ".join(shown(record))


def test_on_random_texts_the_record_agrees_with_itself():
    random = np.random.default_rng(0)
    weights = {f"w{n}": weight for n, weight in enumerate(random.normal(size=60))}
    texts = [" ".join(random.choice([*weights], size, False)) for size in random.integers(2, 40, 100)]
    for record in records(word_scorer(weights), texts):
        evidence, mask, levels = (np.array(record[key]) for key in ("evidence", "mask", "scores"))
        assert evidence[mask == 1].min() >= -0.05 * evidence.max() - 1e-4 and record.alone > 0.5
        assert (levels >= levels[mask == 1].min()).tolist() == (mask == 1).tolist()
        assert all(evidence[record.tokens.index(x)] < 0 for x in " ".join(shown(record, "against")).split())


def test_a_span_that_is_only_estimated_to_be_against_is_not_shown():
    class Mistaken:
        __call__ = staticmethod(word_scorer({"great": 4, "fine": 3, "nice": 0.5, "dull": -2}))

        def evidence(self, documents, *_):
            told = {"great": 4, "fine": 3, "nice": -2.5, "dull": -2}
            return [np.array([told.get(token, 0) for token in each.tokens]) for each in documents]

    (record,) = records(Mistaken(), ["great fine. It is nice. It is dull."])
    assert shown(record, "against") == ["dull"]


def test_a_record_reads_only_what_may_change_it():
    weights, asked = {"great": 5, "fine": 2, "dull": -3, "thin": -2.8}, []

    class Exact:
        def __call__(self, documents, masks):
            asked.extend(" ".join(np.array(x.tokens)[~m]) for x, m in zip(documents, masks, strict=True))
            return word_scorer(weights)(documents, masks)

        def evidence(self, documents, *_):
            return [np.array([weights.get(token, 0) for token in each.tokens]) for each in documents]

    model = Rationalizer(Explainer.of(Exact(), [POLARITY], least_checked=0.3))
    (record,) = model.explain(["great fine. It is thin. It is dull. And so it goes on."])
    # The strongest word is checked, and so is the stronger span against. No other word is removed alone.
    assert [each for each in asked if each in weights] == ["great", "dull"]
    assert shown(record, "against") == ["dull"]


@pytest.mark.parametrize(("weight", "spans"), [(1, ["It opened late."]), (0.1, [])])
def test_a_query_keeps_its_sentence_unless_the_text_hardly_counts(weight, spans):
    def scorer(documents, masks):
        return word_scorer({"late": weight})(documents, masks) + np.array([0, 3])

    def explained(decoder):
        model = Rationalizer(Explainer.of(scorer, [POLARITY], sufficient=decoder))
        return model.explain(["It is of steel. It opened late. It is long."], unit="sentence")[0]

    assert shown(explained(Sufficient(starts_with_best=True))) == spans
    assert explained(Sufficient()).no_evidence


def test_a_label_that_rests_on_absence_has_no_reasons():
    def scorer(documents, masks):
        return word_scorer({"refund": 8, "hello": -0.3, "not": -6})(documents, masks) + np.array([3, 0])

    texts = ["hello there team", "a refund please", "not a refund", ""]
    usual, refund, negated, empty = found = records(scorer, texts)
    assert [each.no_evidence for each in found] == [True, False, False, True]
    assert (usual.mask, usual.spans, usual.against, usual.flip) == ([0, 0, 0], [], [], None)
    assert "refund" in shown(refund)[0] and "not" in shown(negated)[0] and not empty.spans
    assert all("nothing pointed to another class" in x for x in (usual.highlighted(), usual._repr_html_()))
    explainer = Explainer.of(scorer, [POLARITY])
    marked = [
        Document(("hello", "team"), "negative", ((0, 2),)),
        Document(("refund",), "positive", ((0, 1),)),
    ]
    summary = scores.summary(explainer, scores.read(explainer, marked))
    assert (summary["no_evidence"], summary["marked"], summary["f1"]) == (1, 1, 1)


@pytest.mark.parametrize(
    "rule", [keyword_rule, lambda texts: [[0.5, 0.5]] * len(texts), lambda texts: [[1, 1e-12]] * len(texts)]
)
def test_where_no_word_does_anything_none_is_shown(rule):
    (record,) = agr_jax.explain(rule, [LONG])
    assert record.no_evidence and not any(record.mask)
    (other,) = agr_jax.explain(rule, [LONG], label=1)
    assert not other.spans and not other.no_evidence and "no word supports it" in other.highlighted()


def test_support_is_found_among_tiny_probabilities():
    def sure(texts):
        return [[1, 1e-12 if "refund" in text else 1e-20] for text in texts]

    (record,) = agr_jax.explain(sure, [f"{LONG}. Refund it, or a refund. {LONG}"], label=1)
    assert "refund" in " ".join(shown(record)) and sum(record.mask) < 8


def test_ties_do_not_highlight_the_whole_text():
    (fired,) = agr_jax.explain(keyword_rule, [f"{LONG}. A refund. {LONG}"])
    assert "refund" in shown(fired)[0] and sum(fired.mask) <= 3
    (tied,) = records(word_scorer({"good": 1}), [". ".join(["good"] * 40)])
    assert 0 < sum(tied.mask) <= 11


def test_the_case_for_another_class_has_only_its_own_support():
    none, some = records(word_scorer(WEIGHTS), ["a great day", "a great day but fine"], label="negative")
    assert not none.spans and shown(none, "against") == ["great"]
    assert "but" in shown(some)[0] and not {"great", "fine"} & {*" ".join(shown(some)).split()}
