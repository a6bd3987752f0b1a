"""Classifiers of several labels, of pairs, of scores alone and of labels alone, on synthetic texts."""

import csv
import json
import re
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import openpyxl
import pyarrow.parquet
import pytest
from fastapi.testclient import TestClient
from scipy.sparse import csr_matrix
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import agr_jax
from agr_jax.models.outside.classifier import explainer_of
from agr_jax.web.serving import schema
from agr_jax.web.serving.app import make_app
from agr_jax.web.serving.warming import warm_up
from tests.models.outside.test_explain import Watched, among_others

TOPICS = ["late", "broken", "rude"]
TEXT = "my parcel came late and it was broken too"


def chosen(record, tokens=None):
    return [token for token, is_in in zip(tokens or record.tokens, record["mask"], strict=True) if is_in]


def has_no_probability(own):
    other = own["runner_up"] or {"probability": None}
    values = own["probability"], own["alone"], own["without"], own.get("threshold"), other["probability"]
    return values == (None,) * 5


def tagging(texts):
    return [[0.9 if topic in text.split() else 0.2 for topic in TOPICS] for text in texts]


def matching(texts, queries):
    return [
        [0.1, 0.9] if query in text.split() else [0.7, 0.3]
        for text, query in zip(texts, queries, strict=True)
    ]


def prompted(texts):
    """It spells its answers as it likes, and has more of them than it was told to."""

    def answer(text):
        if "late" in text.split():
            return ["Shipping", "shipping.", " **SHIPPING**\n"][len(text) % 3]
        return "Damage" if "broken" in text.split() else "other" if text else "Please give me a text."

    return [*map(answer, texts)]


class Scoring:
    classes_ = ("other", "shipping")

    def decision_function(self, texts):
        return [2.0 * text.split().count("late") - 0.5 for text in texts]


def fitted(classifier, multi_label=False, topics=TOPICS):
    marks = np.random.default_rng(0).integers(0, 2, (80, len(topics)))
    marks = marks if multi_label else np.eye(len(topics), dtype=int)[np.arange(80) % len(topics)]
    texts = [" ".join(["my parcel came", *np.compress(row, topics)]) for row in marks]
    labels = marks if multi_label else np.array(topics)[marks.argmax(axis=1)]
    return make_pipeline(CountVectorizer(), classifier).fit(texts, labels)


def test_each_present_label_gets_its_own_rationale():
    found, plain = agr_jax.explain(tagging, [TEXT, "all is well"], classes=TOPICS, multi_label=True)
    assert found.labels == ["broken", "late"] and plain.labels == [] and plain.targets == {}
    for topic, own in found.targets.items():
        assert found.tokens[np.argmax(own.evidence)] == topic and topic in chosen(own, found.tokens)
        assert (own.probability, own.alone, own.without, own.threshold) == (0.9, 0.9, 0.2, 0.5)


def test_with_a_label_there_is_one_record_a_text():
    has, lacks = agr_jax.explain(tagging, [TEXT, "so rude"], multi_label=True, label=1)
    assert (has.label, has.predicted, has.probability) == (1, 1, 0.9) and "broken" in chosen(has)
    assert (lacks.label, lacks.predicted, lacks.probability, lacks.spans) == (1, "not 1", 0.2, [])


@pytest.mark.parametrize(
    "classifier, has_probabilities",
    [
        (OneVsRestClassifier(LogisticRegression()), True),
        (MultiOutputClassifier(LogisticRegression()), True),
        (RandomForestClassifier(5, random_state=0), True),
        (OneVsRestClassifier(LinearSVC()), False),
        (MultiOutputClassifier(LinearSVC()), False),
    ],
    ids=str,
)
@pytest.mark.parametrize("how", [{}, {"multi_label": True}])
def test_scikit_learns_models_of_several_labels(classifier, has_probabilities, how):
    pipeline = fitted(classifier, multi_label=True)
    (found,) = agr_jax.explain(pipeline, [TEXT], **how)
    assert found.labels == [*found.targets] == [0, 1]
    for label, own in found.targets.items():
        assert found.tokens[np.argmax(own.evidence)] == TOPICS[label]
        if has_probabilities:
            theirs = pipeline.predict_proba([TEXT])
            chance = theirs[label][0, 1] if isinstance(theirs, list) else theirs[0, label]
            assert own.probability == pytest.approx(chance, abs=1e-6)
        else:
            assert has_no_probability(own)


def test_a_label_that_training_never_varied_keeps_its_value():
    pipeline = make_pipeline(CountVectorizer(), RandomForestClassifier(3, bootstrap=False))
    pipeline.fit(["late", "fine"], [[1, 0, 1], [0, 0, 1]])
    assert agr_jax.explain(pipeline, ["late"])[0].labels == [0, 2]


def test_a_function_may_return_the_names_of_several_labels():
    def naming(texts):
        return [[word.title() for word in text.split() if word in (*TOPICS, "parcel")] for text in texts]

    (found,) = agr_jax.explain(naming, [TEXT], classes=TOPICS, multi_label=True)
    assert {label: chosen(own, found.tokens) for label, own in found.targets.items()} == {
        "broken": ["broken"],
        "late": ["late"],
    }
    assert all(map(has_no_probability, found.targets.values())) and "late [[late]]" in found.highlighted()


@pytest.mark.parametrize("form", [np.array, csr_matrix, list])
def test_a_table_of_booleans_is_labels_and_not_probabilities(form):
    def marking(texts):
        return form((np.array(tagging(texts)) > 0.5).tolist())

    (found,) = agr_jax.explain(marking, [TEXT], classes=TOPICS, multi_label=True, label="late")
    assert found.highlighted() == "late: my parcel came [[late]] and it was broken too"


def test_a_text_with_too_many_labels_for_its_calls_says_so(caplog):
    watched = Watched(tagging)
    (found,) = agr_jax.explain(watched, [TEXT], multi_label=True, calls=13)
    assert watched.asked == ["", TEXT] and "too many labels" in caplog.text
    assert all(all(own.mask) for own in found.targets.values())


def test_a_pair_is_read_with_its_whole_query():
    asked = []

    def watched(texts, queries):
        asked.extend(zip(texts, queries, strict=True))
        return matching(texts, queries)

    found = agr_jax.explain(watched, [TEXT] * 3, queries=["late", "broken", "rude"])
    assert [(each.query, each.label) for each in found] == [("late", 1), ("broken", 1), ("rude", 0)]
    assert [each.tokens[np.argmax(each.evidence)] for each in found[:2]] == ["late", "broken"]
    assert {query for _, query in asked} == {*TOPICS} and len({*asked}) == len(asked)
    by_keyword = agr_jax.explain(lambda texts, *, queries: matching(texts, queries), [TEXT], queries="late")
    assert by_keyword == found[:1]


def test_scores_are_known_by_the_name_of_their_method():
    holder = SimpleNamespace(decision_function=lambda texts: Scoring().decision_function(texts))
    for classifier in (holder, Scoring().decision_function):
        (found,) = agr_jax.explain(classifier, ["so late"])
        assert (found.label, found.evidence) == (1, [0, 2]) and has_no_probability(found)


def test_the_evidence_of_a_linear_machine_is_its_weights():
    pipeline = fitted(LinearSVC(), topics=TOPICS[:2])
    (found,) = agr_jax.explain(pipeline, ["my parcel came late"])
    weights = [pipeline[1].coef_[0, pipeline[0].vocabulary_[token]] for token in found.tokens]
    assert found.evidence == pytest.approx(weights, abs=1e-4) and has_no_probability(found)
    assert (found.label, found.runner_up["label"]) == ("late", "broken")
    assert re.fullmatch(r"late: .*late\]\]  \(next: broken\)", found.highlighted())
    assert "0." not in found._repr_html_()


@pytest.mark.parametrize("classifier", [LinearSVC(), SVC(), SVC(decision_function_shape="ovo")], ids=str)
def test_a_machine_of_several_classes(classifier):
    pipeline, texts = fitted(classifier), [f"my parcel came {topic} on that day" for topic in TOPICS]
    for topic, found in zip(TOPICS, agr_jax.explain(pipeline, texts), strict=True):
        assert found.label == topic and has_no_probability(found)
        assert topic in chosen(found) or (found.no_evidence and pipeline.predict([""]) == topic)


@pytest.mark.parametrize("length", [3, 12, 300, 3000])
@pytest.mark.parametrize(
    "words, rule",
    [("a", lambda has: "a" in has), ("ab", lambda has: has >= {*"ab"}), ("ab", lambda has: has & {*"ab"})],
    ids=["one", "both", "either"],
)
def test_from_labels_alone_the_rationale_is_the_words_that_decide(words, rule, length):
    def classify(texts):
        return ["spam" if rule({*text.split()}) else "ham" for text in texts]

    *found, plain = agr_jax.explain(
        classify, [*(among_others(words, length, seed) for seed in range(4)), among_others("", 20, 0)]
    )
    for each in found:
        assert each.label == "spam" and sorted(chosen(each)) == [*words] and has_no_probability(each)
        assert sum(each.evidence) == pytest.approx(1, abs=length * 5e-5)  # Each token's is rounded.
        assert each.flip["label"] == "ham"
    assert plain.label == "ham" and plain.no_evidence and plain.runner_up is None


@pytest.mark.parametrize("classes", [None, ["shipping", "other"]])
def test_labels_may_be_spelled_otherwise_or_be_new(classes):
    texts = [TEXT, "it came broken today"]
    late, broken = agr_jax.explain(prompted, texts, classes=classes)
    assert late.label == ("shipping" if classes else prompted([TEXT])[0].strip())
    assert chosen(late) == ["late"] and late.flip["label"] == "Damage"
    assert broken.highlighted() == "Damage: it came [[broken]] today" and broken.flip["label"] == "other"
    assert agr_jax.explain(prompted, texts[1:], classes=classes) == [broken]


def test_a_label_that_nobody_listed_may_be_asked_about():
    (found,) = agr_jax.explain(prompted, [TEXT], label="damage")
    assert found.label == "damage" and "shipping" in found.predicted.lower()
    assert chosen(found) == ["broken"] and [span["text"] for span in found.against] == ["late"]


@pytest.mark.parametrize(
    "answers, classes, label",
    [
        ((0, 7), None, 7),
        ((False, True), None, True),
        ((0, 1), ["no", "yes"], "yes"),
        ((None, "a"), None, "a"),
    ],
)
def test_labels_keep_their_type_or_take_the_given_names(answers, classes, label):
    (found,) = agr_jax.explain(lambda texts: (answers["late" in x] for x in texts), [TEXT], classes=classes)
    assert (found.label, type(found.label)) == (label, type(label))
    assert found.flip["label"] == (classes or answers)[0]


def _noise(text, count):
    return np.random.default_rng([*text.encode()]).normal(size=count)


@pytest.mark.parametrize("calls", [8, 9, 21, 60, None])
@pytest.mark.parametrize("kind", ["multi_label", "one of several", "pairs", "scores", "labels", "new labels"])
def test_every_kind_keeps_to_its_calls_where_a_rationale_is_hard_to_find(kind, calls):
    asked = []

    def decision_function(texts, queries=None):
        asked.extend(texts)
        return np.array([_noise(text, 5) for text in texts])

    classifier, how = {
        "multi_label": (lambda x: expit(decision_function(x)), {"multi_label": True}),
        "one of several": (lambda x: expit(decision_function(x)), {"multi_label": True, "label": 2}),
        "pairs": (lambda x, _: expit(decision_function(x)[:, :1] * [-1, 1]), {"queries": "why"}),
        "scores": (decision_function, {}),
        "labels": (lambda x: decision_function(x).argmax(axis=1), {"classes": [*"abc"]}),
        "new labels": (lambda x: map(str, decision_function(x)[:, 0]), {}),
    }[kind]
    for length, unit in [(1, "token"), (30, "token"), (31, "token"), (90, "sentence"), (120, "token")]:
        asked.clear()
        agr_jax.explain(
            classifier, [among_others("." * (length // 5), length, 0)], calls=calls, unit=unit, **how
        )
        assert len({*asked}) == len(asked) <= (calls or max(100, length))


@pytest.mark.parametrize(
    "classifier, how, message",
    [
        (tagging, {}, "give multi_label=True"),
        (tagging, {"multi_label": True, "label": "lost"}, "not one of the labels"),
        (tagging, {"queries": "late"}, r"does not take \(texts, queries\)"),
        (matching, {}, "give queries="),
        (matching, {"queries": ["a", "b"]}, "1 text but 2 queries"),
        (lambda texts: [[-2.0, 3.0]] * len(texts), {"multi_label": True}, "apply a sigmoid"),
        (lambda texts: [np.ones((len(texts), 3)) / 3] * 2, {}, "output 0 has 3 classes"),
        (lambda texts: [[] for _ in texts], {"multi_label": True}, "List all that count"),
        (lambda texts: ["a"], {}, r"for \d+ texts. It must return a label for each"),
        (lambda texts: [0.9 if text else 0 for text in texts], {}, "It gave labels at first"),
        (prompted, {"classes": ["shipping", "other"], "label": "lost"}, "not a class"),
    ],
)
def test_a_misfit_is_named(classifier, how, message):
    with pytest.raises(agr_jax.AgrError, match=message):
        agr_jax.explain(classifier, [TEXT], **how)


@pytest.fixture
def mine(monkeypatch, tmp_path):
    """The models as the module `mine`, and a labelled file."""
    module = type(sys)("mine")
    vars(module).update(tagging=tagging, matching=matching, prompted=prompted, scoring=Scoring())
    module.tags = fitted(OneVsRestClassifier(LinearSVC()), multi_label=True)
    monkeypatch.setitem(sys.modules, "mine", module)
    monkeypatch.chdir(tmp_path)
    rows = [(f"it is late {n}", "shipping", "late", "late", 1) for n in range(3)]
    rows += [(f"all fine {n}", "other", "", "rude", 0) for n in range(4)]
    rows += [("it is broken and rude", "other", "broken;rude", "rude", 1)]
    with open("texts.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label", "topics", "claim", "holds"), *rows])
    return module


@pytest.mark.parametrize("model", ["scoring", "prompted", "tags"])
def test_no_output_pretends_to_have_probabilities(agr, mine, tmp_path, model):
    flags = [f"--model=mine:{model}", "--calls=20"]
    flags += ["--classes=late,broken,rude", "--label_column=topics"] * (model == "tags")

    def explained(*more):
        done = agr("explain", *flags, "--input_file=texts.csv", *more)
        assert done.code == 0, done.err
        return done.out

    assert "late]]" in explained() and not re.search(r"\d\.\d|None", explained())
    for line in explained("--format=jsonl").splitlines():
        assert all(map(has_no_probability, json.loads(line).get("targets", {"": json.loads(line)}).values()))
    assert "classification_scores" not in explained("--format=eraser")
    assert '"score"' not in explained("--format=label_studio")
    column = "probabilities" if model == "tags" else "probability"
    assert [row[column] for row in csv.DictReader(explained("--format=csv").splitlines())] == [""] * 8
    explained("--output=out.parquet"), explained("--output=out.xlsx")
    assert pyarrow.parquet.read_table("out.parquet")[column].null_count == 8
    columns = {
        name: cells for name, *cells in openpyxl.load_workbook("out.xlsx").active.iter_cols(values_only=True)
    }
    assert columns[column] == [None] * 8 and "late" in columns["reasons"][0]

    scores = json.loads(agr("evaluate", *flags, "--test_file=texts.csv").out)
    assert scores["accuracy"] == (7 / 8 if model == "prompted" else 1)
    assert scores.get("unlisted") == (1 if model == "prompted" else None)
    for own in (scores, *scores.get("targets", {}).values()):
        assert {
            own.get(key) for key in ("calibration_error", "sufficiency", "comprehensiveness", "eraser")
        } == {None}
    assert "Calibration" not in agr("evaluate", *flags, "--test_file=texts.csv", "--format=text").out
    assert agr("report", *flags, "--test_file=texts.csv").code == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<article") == 8 and not re.search(r"\(\d\.\d\d\)|Calibration|Sufficiency|None", page)
    assert ("predicted <b>Damage</b>" in page) == (model == "prompted")


@pytest.mark.parametrize("command", ["evaluate", "report"])
@pytest.mark.parametrize("kind", ["labels", "multi_label"])
def test_scoring_keeps_to_the_calls(agr, mine, tmp_path, command, kind):
    forms = {"labels": lambda x: "abc"[_noise(x, 3).argmax()], "multi_label": lambda x: expit(_noise(x, 2))}
    flags = ["--multi_label", "--classes=a,b"] * (kind == "multi_label")
    for seed, calls in enumerate([8, 9, 40] if kind == "labels" else [14, 17, 40]):
        mine.erratic = Watched(lambda texts: [*map(forms[kind], texts)])
        (tmp_path / "one.csv").write_text(f"text,label\n{among_others('..', 40, seed)},a\n")
        assert (
            agr(command, "--model=mine:erratic", f"--calls={calls}", "--test_file=one.csv", *flags).code == 0
        )
        assert 2 < len(mine.erratic.asked) <= calls


def test_the_commands_take_several_labels(agr, mine, tmp_path):
    flags = "--model=mine:tagging", "--multi_label", "--classes=late,broken,rude"
    assert re.search(
        r"\n  broken \(0.90\) \[\[.*\n  late \(0.90\)", agr("explain", *flags, f"--text={TEXT}").out
    )
    assert agr("explain", *flags, f"--text={TEXT}", "--label=late").out.startswith("late (0.90): ")
    flags += "--test_file=texts.csv", "--label_column=topics"
    scores = json.loads(agr("evaluate", *flags).out)
    assert scores["label_f1"] == 1 and scores["comprehensiveness"] == pytest.approx(0.7)
    assert json.loads(agr("evaluate", *flags, "--target=rude").out)["target"] == "rude"
    assert agr("report", *flags).code == 0 and "(0.90)" in (tmp_path / "report.html").read_text("utf-8")


def test_the_commands_take_pairs_and_keep_to_their_calls(agr, mine, tmp_path):
    asked = Counter()
    mine.counting = lambda texts, queries: asked.update(queries) or matching(texts, queries)
    assert agr("explain", "--model=mine:matching", f"--text={TEXT}", "--query=late").out.startswith(
        "1 (0.90) for late: "
    )
    flags = "--model=mine:counting", "--calls=8", "--test_file=texts.csv", "--label_column=holds"
    assert json.loads(agr("evaluate", *flags, "--query_column=claim").out)["accuracy"] == 1
    assert asked.keys() == {"late", "rude"} and asked["late"] <= 3 * 8 and asked["rude"] <= 5 * 8
    assert agr("report", *flags, "--query_column=claim").code == 0
    assert (tmp_path / "report.html").read_text("utf-8").count("<bdi>rude</bdi>") == 5
    assert "needs its query" in agr("evaluate", *flags, "--paired").err
    assert "--paired goes with --model" in agr("explain", "--workdir=run", "--paired", "--text=a").err


@pytest.mark.parametrize(
    "classifier, how, asked",
    [
        (prompted, {}, {}),
        (Scoring(), {}, {}),
        (tagging, {"multi_label": True, "classes": TOPICS}, {}),
        (matching, {"classes": ["no", "yes"]}, {"queries": "late"}),
    ],
)
def test_the_server_gives_the_same_records(classifier, how, asked):
    explainer = explainer_of(classifier, **how, query="" if asked else None)
    warm_up(explainer)
    texts = [TEXT, "it came broken", ""]
    records = agr_jax.explain(classifier, texts, **how, **asked)
    with TestClient(make_app(explainer)) as client:
        explained, predicted = (
            client.post(x, json={"texts": texts, **asked}).json() for x in ("/explain", "/predict")
        )
        assert "Damage" not in client.get("/model").text  # One client's answers are not shown to another.
    schema.Records.model_validate(explained, extra="forbid")
    schema.Predictions.model_validate(predicted, extra="forbid")
    assert explained["results"] == records
    for verdict, record in zip(predicted["results"], records, strict=True):
        assert all(
            verdict.get(key) == record.get(key) for key in ("label", "labels", "probability", "runner_up")
        )


def test_a_report_on_marked_texts_does_not_search_again(agr, mine, tmp_path, monkeypatch):
    monkeypatch.setattr("agr_jax.models.outside.answers._REMEMBERED_BYTES", 0)
    mine.watched = Watched(lambda texts: [[0.1, 0.9] if "late" in text else [0.9, 0.1] for text in texts])
    rows = "".join(f"{among_others(['late'], 40, seed)},b,late\n" for seed in range(40))
    (tmp_path / "marked.csv").write_text(f"text,label,rationale\n{rows}")
    counts = []
    for command in ("evaluate", "report"):
        assert agr(command, "--model=mine:watched", "--classes=a,b", "--test_file=marked.csv").code == 0
        counts.append(len(mine.watched.asked))
    assert "Token F1 against sparsity" in (tmp_path / "report.html").read_text("utf-8")
    assert counts[1] == 2 * counts[0]
