"""The texts whose answer changed between two models. All texts are synthetic."""

import json

import pytest

import agr_jax
from agr_jax.api.model import Rationalizer
from agr_jax.core.documents import Document
from agr_jax.core.facts import Target
from agr_jax.core.redaction import Redaction
from agr_jax.evaluation import changes, scores
from tests.inference.stand_ins import naming, tagging
from tests.training.runs.several import written


def places(found):
    return [[each["index"] for each in found[group]] for group in ("better", "worse", "other")]


def test_classes_are_matched_by_name_and_not_by_place_or_spelling():
    old = Rationalizer(naming(Target("", ["bill", "card", "gone"])))
    new = Rationalizer(naming(Target("", ["Bill", "new", "card"])))
    texts, labels = ["c0", "c1", "c1", "c2", "c2", "c1"], ["bill", "new", "card", "gone", "bill", None]
    found = old.compare(new, iter(texts), iter(labels))
    assert (found["texts"], places(found)) == (6, [[1], [2, 3], [4, 5]])
    assert found["better"] == [{"index": 1, "text": "c1", "label": "new", "first": "card", "second": "new"}]
    assert places(new.compare(old, texts, labels)) == [[2, 3], [1], [4, 5]]
    with pytest.raises(agr_jax.AgrError, match="'typo' was not seen"):
        old.compare(new, ["c0"], ["typo"])


def test_multi_label_data_is_judged_by_the_number_of_wrong_labels():
    old, new = Rationalizer(tagging("a", "b")), Rationalizer(tagging("a", "c"))
    found = old.compare(new, ["c0", "c0 c1", "c1", "c1", "c1"], [["a"], ["a", "c"], ["b"], [], None])
    assert places(found) == [[1], [2], [3, 4]]
    assert [found["worse"][0][key] for key in ("label", "first", "second")] == [["b"], ["b"], ["c"]]


def test_columns_are_compared_where_both_models_have_them():
    size, hue = Target("size", ["s", "m"]), Target("hue", ["red", "tan"])
    old, new = Rationalizer(naming(size, hue)), Rationalizer(naming(hue, size, Target("age", ["x", "y"])))
    labels = [{"size": "s", "hue": "red", "age": "y"}, {"size": "m"}, {"size": "m", "hue": "tan"}]
    texts = ["c0 c0", "c0 c1", "c0 c1"]
    assert places(old.compare(new, texts, labels)) == [[1], [], [2]]
    assert places(old.compare(new, texts, labels, target="hue")) == [[], [2], [1]]
    single = Rationalizer(naming(Target("", ["red", "tan"])))
    assert places(single.compare(old, ["c0 c1"], ["tan"], target="hue")) == [[0], [], []]
    for other, message in ((single, "no target in common"), ("runs/new", "is not a model")):
        with pytest.raises(agr_jax.AgrError, match=message):
            old.compare(other, texts)


def test_pairs_and_secrets_are_listed_as_they_were_given():
    old, new = (
        Rationalizer(naming(Target("", classes), paired=True, redaction=Redaction(secrets=hides)))
        for classes, hides in ((["a", "b"], False), (["b", "a"], True))
    )
    found = old.compare(new, ["c0 to jo@example.com"] * 2, ["a", "b"], queries=["why", "how"])
    assert [(x["query"], x["text"]) for x in found["better"]] == [("how", "c0 to jo@example.com")]


def test_other_test_sets_are_compared_on_the_texts_in_both():
    old, new = (naming(Target("", classes)) for classes in (["a", "b"], ["b", "a"]))
    first = [Document(("c0", word), "a") for word in "xyy"]
    second = [Document(("c0", word), "b") for word in "zyyy"]
    found = changes.between(scores.predicted(old, first), scores.predicted(new, second))
    assert (found["texts"], places(found)) == (2, [[1, 2], [], []])


def test_the_command_and_python_agree_on_a_new_class(agr, tiny_model, tmp_path):
    def trained(name, words):
        rows = [
            (f"{a} my {word} {z}", label) for a in "abcde" for z in "vwxyz" for word, label in words.items()
        ]
        return agr_jax.train(
            agr_jax.Config(encoder=tiny_model), *zip(*rows, strict=True), workdir=tmp_path / name
        )

    old = trained("old", {"refund": 0, "password": 1, "parcel": 1})
    new = trained("new", {"refund": 0, "password": 2, "parcel": 2})
    texts, labels = ["a my refund", "a my parcel \x1b[2J", "b my parcel", "a my password"], [0, 2, 2, 1]
    found = old.compare(new, texts, labels)
    assert places(found) == [[1, 2], [3], []]
    assert repr([found["worse"][0][key] for key in ("label", "first", "second")]) == "[1, 1, 2]"
    rows = written(
        tmp_path / "test.csv", ({"text": x, "label": y} for x, y in zip(texts, labels, strict=True))
    )
    command = "compare", tmp_path / "old", tmp_path / "new", f"--test_file={rows}"
    printed = json.loads(agr(*command, "--format=json").out)
    assert places(printed["changes"]) == places(found)
    # Each model is wrong on the rows of the class that it lacks.
    assert [each["accuracy"]["mean"] for each in printed["entries"]] == [0.5, 0.75]
    assert printed["differences"][0]["difference"] == 0.25
    text = agr(*command, "--max_texts=1").out
    assert "on 3 of 4 texts: 2 better, 1 worse" in text and "1 not shown" in text
    assert "Worse: 1\n  line 5: 1 -> 2\n    a my password" in text and "\x1b" not in text
