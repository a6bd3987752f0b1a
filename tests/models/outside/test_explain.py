"""Explaining functions whose causes are known, and checking what they were asked."""

import csv
import json
import sys

import numpy as np
import pytest
from scipy.special import expit, softmax

import agr_jax
from agr_jax.core.tokenizer import split_tokens
from agr_jax.models.outside import answers, checks

WEIGHTS = {"tasty": 2, "fresh": 1.5, "pricey": -2.5}
MIXED = "So tasty and fresh , though it is a little pricey ."


def summing(texts):
    chances = expit([sum(WEIGHTS.get(word, 0) for word in split_tokens(text)) for text in texts])
    return np.c_[1 - chances, chances]


def by_rule(rule):
    """Its probabilities are exactly 0 and 1."""
    return lambda texts: [[0, 1] if rule({*text.split()}) else [1, 0] for text in texts]


def among_others(words, length, seed):
    tokens = [f"w{number}" for number in range(length)]
    for place, word in zip(np.random.default_rng(seed).permutation(length), words, strict=False):
        tokens[place] = word
    return " ".join(tokens)


class Watched:
    def __init__(self, function):
        self.function, self.batches = function, []

    def __call__(self, texts):
        self.batches.append(texts)
        return self.function(texts)

    @property
    def asked(self):
        return [text for batch in self.batches for text in batch]


def test_a_sum_of_weights_is_found_exactly_and_the_record_was_computed():
    (found,) = agr_jax.explain(summing, [MIXED], classes=["bad", "good"])
    assert found.evidence == [0, 2, 0, 1.5, 0, 0, 0, 0, 0, 0, -2.5, 0] and found.label == "good"
    assert [found.probability, found.alone, found.without] == pytest.approx(expit([1, 3.5, -2.5]), abs=1e-6)
    assert found.flip["label"] == "bad" and len(found.flip["spans"]) == 1
    assert "pricey" in found.against[0]["text"] and "familiarity" not in found
    assert "[[tasty and fresh]]" in found.highlighted() and json.loads(json.dumps(found)) == found


@pytest.mark.parametrize("length", [12, 300])
@pytest.mark.parametrize(
    "words, rule",
    [
        ("ab", lambda has: "a" in has or "b" in has),
        ("ab", lambda has: "a" in has and "b" in has),
        ("aaa", lambda has: "a" in has),
        ("abc", lambda has: has >= {*"abc"}),
        ("abc", lambda has: "a" in has and bool(has & {*"bc"})),
        ("abc", lambda has: len(has & {*"abc"}) > 1),
    ],
    ids=["either", "both", "repeated", "all", "mixed", "any two"],
)
def test_it_finds_causes_that_back_each_other_up_or_need_each_other(words, rule, length):
    for found in agr_jax.explain(by_rule(rule), [among_others(words, length, seed) for seed in range(6)]):
        strongest = np.argsort(found.evidence)[-len(words) :]
        assert sorted(found.tokens[place] for place in strongest) == [*words]
        assert (found.label, found.probability, found.alone) == (1, 1, 1)


@pytest.mark.parametrize("calls", [8, 9, 17, 40, 150])
@pytest.mark.parametrize("unit", ["token", "sentence"])
def test_it_keeps_to_its_calls_where_a_rationale_is_hard_to_find(calls, unit):
    def erratic(texts):
        return [np.random.default_rng([*text.encode()]).dirichlet([1] * 20) for text in texts]

    for length in (1, 2, 30, 200):
        watched = Watched(erratic)
        text = among_others("." * (length // 5), length, 0)
        (found,) = agr_jax.explain(watched, [text], calls=calls, unit=unit)
        assert len({*watched.asked}) == len(watched.asked) <= calls
        assert found.alone == pytest.approx(
            max(erratic([" ".join(s["text"] for s in found.spans)])[0]), abs=1e-6
        )


def test_texts_share_batches_and_answers_and_do_not_change_each_other():
    texts, watched = [f"{MIXED} {number}" for number in range(20)] * 2, Watched(summing)
    together = agr_jax.explain(watched, texts, calls=24)
    assert len({*watched.asked}) == len(watched.asked) > 10 * len(watched.batches)
    assert together[:20] == together[20:] and together[7:8] == agr_jax.explain(summing, texts[7:8], calls=24)


def test_old_answers_are_forgotten(monkeypatch):
    monkeypatch.setattr(answers, "_REMEMBERED_BYTES", 1000)
    known = answers.Answers(watched := Watched(summing), checks.probabilities)
    known("abcdefb")
    known("a")
    known.forget_oldest()
    known("abef")
    assert watched.batches == [[*"abcdef"], ["b"]]


@pytest.mark.parametrize(
    "text, some",
    [
        ("TASTY  soup,\tyes\nNo", {"TASTY  soup", "soup,\tyes\nNo"}),
        ("很好吃", {"很吃"}),
        ("this,that", {"this that"}),
    ],
)
def test_shortened_texts_keep_their_spacing_and_case(text, some):
    def spelling(texts):
        return softmax([[0, len(text) % 3] for text in texts], axis=1)

    agr_jax.explain(watched := Watched(spelling), [text])
    assert {*watched.asked} >= {text, *some}


def test_classes_keep_their_type_and_may_be_asked_for():
    def three(texts):
        return softmax([[2 * ("a" in text), "b" in text, 1.5 * ("c" in text)] for text in texts], axis=1)

    (found,) = agr_jax.explain(three, ["a b c"], classes=np.array([10, 20, 30]), label=20, versus=30)
    assert (found.label, found.predicted, found.runner_up["label"]) == (20, 10, 10)
    assert found.evidence == [0, 1, -1.5] and type(found.label) is int


class Knowing:
    def __init__(self, *classes):
        self.classes_, self.predict_proba = np.array(classes), summing


@pytest.mark.parametrize(
    "own, given, label",
    [
        (("bad", "good"), ["good", "bad"], "good"),
        (("bad", "good"), ["no", "yes"], "yes"),
        ((0.0, 1.0), [1, 0], 1),
        ((0, 1), [1, 2], 2),
    ],
)
def test_given_classes_never_take_the_column_of_another(own, given, label):
    assert agr_jax.explain(Knowing(*own), ["so tasty"], classes=given)[0].label == label


def test_classes_that_move_one_name_and_change_another_are_refused():
    with pytest.raises(agr_jax.AgrError, match="'good' is the model's own name for another column"):
        agr_jax.explain(Knowing("bad", "good"), ["so tasty"], classes=["good", "poor"])


def test_a_pipeline_brings_its_classes():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    pipeline = make_pipeline(CountVectorizer(), LogisticRegression())
    pipeline.fit(["tasty soup", "cold soup"] * 5, ["good", "bad"] * 5)
    found, empty = agr_jax.explain(pipeline, ["The soup was tasty", None])
    assert found.label == "good" and found.evidence[3] == pytest.approx(pipeline[1].coef_[0, -1], abs=1e-4)
    assert empty.abstain and agr_jax.explain(pipeline, []) == []


@pytest.mark.parametrize(
    "classifier, how, message",
    [
        (lambda texts: [0.5] * len(texts), {}, r"the shape \[1\] for 1 text"),
        (lambda texts: [[0.5, 0.5]], {}, r"the shape \[1, 2\] for \d+ texts"),
        (lambda texts: [[1.0]] * len(texts), {}, "two or more classes"),
        (lambda texts: [{"label": "a"}] * len(texts), {}, "not an array of numbers"),
        (lambda texts: None, {}, "returned None"),
        (lambda texts: [[np.nan if text else 0.5, 0.5] for text in texts], {}, "'So tasty.*NaN"),
        (lambda texts: [[-2.0, 3.0]] * len(texts), {}, "logits"),
        (lambda texts: [[0.9, 0.8]] * len(texts), {}, "do not sum to 1"),
        (lambda texts: [[1, 0, 0] if any(texts) else [1, 0]] * len(texts), {}, "changed from 2 to 3"),
        (summing, {"classes": [*"abc"]}, "returns 2 columns"),
        (summing, {"classes": [*"aa"]}, "a name of its own"),
        (summing, {"calls": 7}, "8 or more"),
        (summing, {"label": "c"}, "not a class"),
        ("distilbert", {}, "hf:MODEL"),
    ],
)
def test_a_bad_model_or_option_is_named(classifier, how, message):
    with pytest.raises(agr_jax.AgrError, match=message):
        agr_jax.explain(classifier, [MIXED], **how)


def failing(texts):
    if any("poison" in text for text in texts):
        raise KeyError("the user's own")
    return summing(texts)


@pytest.fixture
def named(monkeypatch, tmp_path):
    """This file as the module `mine`, and texts of which the last cannot be read."""
    monkeypatch.setitem(sys.modules, "mine", type(sys)("mine"))
    vars(sys.modules["mine"]).update(summing=summing, failing=failing)
    monkeypatch.chdir(tmp_path)
    rows = [
        ("body", "verdict"),
        *((f"<b>tasty</b> {n}", "good") for n in range(40)),
        ("pricey poison", "bad"),
    ]
    with open("texts.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)


def test_the_commands_take_it(agr, named, tmp_path):
    model = "--model=mine:summing", "--classes=bad,good", "--calls=30"
    assert agr("explain", *model, f"--text={MIXED}").out.startswith("good (0.73): So [[tasty and fresh]]")
    columns = "--test_file=texts.csv", "--text_column=body", "--label_column=verdict"
    assert json.loads(agr("evaluate", *model, *columns).out)["accuracy"] == 1
    assert "in percent" in agr("evaluate", *model, *columns, "--format=text").out
    assert agr("report", *model, *columns).code == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<title>mine:summing</title>" in page and page.count("<article") == 41 and "<b>tasty" not in page


@pytest.mark.parametrize("was_there", [False, True])
def test_the_users_exception_comes_through_and_the_records_before_it_stay(agr, named, tmp_path, was_there):
    output = tmp_path / "out.jsonl"
    if was_there:
        output.write_text("earlier")
    with pytest.raises(KeyError, match="the user's own"):
        agr(
            "explain",
            "--model=mine:failing",
            "--input_file=texts.csv",
            "--text_column=body",
            f"--output={output}",
        )
    (kept,) = tmp_path.glob("out.unfinished-*.jsonl") if was_there else [output]
    assert [json.loads(line)["label"] for line in kept.read_text().splitlines()] == ["1"] * 32
    assert not was_there or output.read_text() == "earlier"


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--model=mine:summing", "--workdir=run"], "--workdir is not for --model"),
        (["--model=mine:summing", "--sparsity=0.2"], "--sparsity is not for --model"),
        (["--workdir=run", "--calls=20"], "--calls goes with --model"),
        (["--model=org/name"], "Write hf:org/name"),
        (["--model=mine:absent"], "Cannot import"),
    ],
)
def test_a_wrong_flag_is_named(agr, named, flags, message):
    assert message in agr("explain", "--text=a", *flags).err
