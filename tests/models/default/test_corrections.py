"""Corrections hold, whatever the model would have said, and come from files as people edit them."""

import csv
import json

import numpy as np
import pytest

import agr_jax
from agr_jax import AgrError, RationaleClassifier
from agr_jax.data.corpus import corpus_from_lists, load_corpus
from agr_jax.data.corrections import MOST_CORRECTIONS, read_corrections, with_corrections
from agr_jax.data.spec import DataSpec
from agr_jax.models.default.fitting.rows import Rows
from tests.training.runs.tickets import write_tickets

# Each goes against a phrase that dozens of training rows have.
AGAINST = {
    "Sorry to bother you. charged twice. Any news? Kind regards": "Sales",
    "Hi team, account is locked. I wrote last week too. Thanks in advance!": "Crash",
}


def written(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize(
    "settings",
    [{}, pytest.param({"finetune": "yes", "epochs": 1}, marks=pytest.mark.slow), {"sparsity": 0.5}],
)
def test_corrections_hold_and_little_else_moves(tiny_model, tickets, settings, tmp_path):
    texts, labels = tickets
    plain, taught = (
        RationaleClassifier(encoder=tiny_model, **settings).fit(texts[:200], labels[:200], corrections=each)
        for each in (None, AGAINST)
    )
    assert not any(plain.predict([*AGAINST]) == [*AGAINST.values()])
    taught.model_.save(tmp_path / "model")
    assert agr_jax.load(tmp_path / "model").predict([*AGAINST]) == [*AGAINST.values()]
    assert [each.label for each in taught.explain([*AGAINST])] == [*AGAINST.values()]
    assert taught.score(texts[200:], labels[200:]) >= plain.score(texts[200:], labels[200:]) - 0.05
    if not settings:
        assert [*taught.predict([f"{text} Any news?" for text in AGAINST])] == [*AGAINST.values()]


def test_corrections_hold_for_several_labels_and_for_pairs(tiny_model, tickets):
    texts, labels = tickets[0][:120], tickets[1][:120]
    table = np.array([[each == "Billing", each == "Login"] for each in labels], int)
    wanted = dict(zip(AGAINST, ([0, 1], [1, 0]), strict=True))
    several = RationaleClassifier(encoder=tiny_model).fit(texts, table, corrections=wanted)
    assert several.predict([*wanted]).tolist() == [*wanted.values()]
    queries, asked = ["money", "access"] * 60, [(texts[labels.index("Billing")], "why")]
    pairs = RationaleClassifier(encoder=tiny_model)
    pairs.fit(texts, table[:, 0], queries=queries, corrections={asked[0]: 0})
    assert pairs.predict([asked[0][0]], queries=["why"]).tolist() == [0]
    with pytest.raises(AgrError, match=r"each key of corrections is \(text, query\)"):
        pairs.fit(texts, table[:, 0], queries=queries, corrections={"a text": 0})


def test_an_edited_output_corrects_a_run_and_is_never_scored(agr, tiny_model, tmp_path):
    rows = write_tickets(train := tmp_path / "train.csv", 150, seed=2)
    test = write_tickets(tmp_path / "test.csv", 40, seed=3)
    flags = f"--train_file={train}", f"--test_file={tmp_path / 'test.csv'}", f"--encoder={tiny_model}"
    assert agr("train", f"--workdir={tmp_path / 'first'}", *flags).code == 0
    texts = [rows[0]["Description"], test[0]["Description"]]
    shown = agr("explain", f"--workdir={tmp_path / 'first'}", "--format=csv", *(f"--text={x}" for x in texts))
    header, *edited = csv.reader(shown.out.splitlines())
    for row in edited:
        assert row[1] != "Sales"
        row[1] = "sales "
    given = f"--corrections_file={written(tmp_path / 'edited.csv', [header, *edited])}"
    second = f"--workdir={tmp_path / 'second'}"
    assert "2 corrections, in place of 1 row" in agr("train", second, *flags, given).err
    assert agr_jax.load(tmp_path / "second").predict(texts) == ["Sales"] * 2
    assert json.loads(agr("evaluate", second).out)["examples"] == 39
    assert "is finished" in agr("train", second).err
    written(tmp_path / "edited.csv", [header, edited[0]])
    assert "data differ" in agr("train", second).err


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    write_tickets(path := tmp_path_factory.mktemp("corrected") / "train.csv", 200, seed=2)
    return load_corpus(DataSpec(train_file=str(path)))


def read(path, corpus):
    found = read_corrections(str(path), DataSpec(train_file=next(iter(corpus.sources))), corpus)
    return {each.text: each.label for each in found}


def test_each_form_of_our_output_is_read(corpus, tmp_path):
    ours, wanted = ["predicted_label", "probability", "reasons", "runner_up"], {"app crashes": "Sales"}
    choice = {"from_name": "label", "type": "choices", "value": {"choices": ["Sales"]}}
    guess = {"from_name": "label", "type": "choices", "value": {"choices": ["Crash"]}}
    tables = [
        [["text", *ours], ["app crashes", "Sales", "1", "app", "Login"]],
        [["text", "label", *ours], ["app crashes", "sales", "Crash", "1", "", "Login"], ["x", "", "Crash"]],
        [["text", "label", "agr_line", *ours], ["app crashes", "", "7", "Sales", "1", "", "Login"]],
    ]
    record = {"tokens": ["app", "crashes"], "mask": [0, 1], "scores": [0, 1], "probability": 1, "spans": []}
    objects = [
        {"text": "app crashes", "label": "Sales", **record},
        {"text": "app crashes", "cats": ["Sales"], "entities": []},
        [{"data": {"text": "app crashes"}, "annotations": [{"result": [choice]}], "predictions": [guess]}],
    ]
    for number, rows in enumerate(tables):
        assert read(written(tmp_path / f"{number}.csv", rows), corpus) == wanted
    for number, each in enumerate(objects):
        (tmp_path / f"{number}.json").write_text(json.dumps(each))
        assert read(tmp_path / f"{number}.json", corpus) == wanted


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [["text", "label"], ["a b", "Sales"], ["c", "Login"], ["A  b", "Crash"]],
            "lines 2 and 4: these contra",
        ),
        (
            [["text", "label"], ["at jo@example.com", "Sales"], ["at al@example.com", "Crash"]],
            "lines 2 and 3",
        ),
        ([["text", "label"], ["a b", "Sales"], ["c", "Slaes"]], "line 3: the label 'Slaes' was not seen"),
        ([["text", "label"], ["a b", ""]], "has no labels"),
        (
            [
                ["text", "label", "predicted_label", "reasons", "runner_up"],
                ["a", "Crash", "Sales", "a", "Sales"],
            ],
            "line 2: the prediction was edited",
        ),
    ],
)
def test_a_doubtful_file_is_refused_by_line(agr, corpus, rows, message, tmp_path):
    flags = f"--train_file={next(iter(corpus.sources))}", f"--workdir={tmp_path / 'run'}"
    refused = agr("train", *flags, f"--corrections_file={written(tmp_path / 'fixes.csv', rows)}")
    assert refused.code == 2 and message in refused.err and not any((tmp_path / "run").glob("*.json"))


def test_corrections_replace_their_texts_and_are_never_held_out(corpus):
    fixes = [corpus.dev[0], *corpus.train[:20]]
    found = with_corrections(corpus, fixes)
    keys = {each.key for each in fixes}
    assert [each.is_correction for each in (*found.train, *found.dev) if each.key in keys] == [True] * 21
    rows = Rows.of(found.train, found.dev, found.targets, False, True)
    held = np.concatenate(rows.folds(rows.train))
    assert len(rows.corrections) == 21 and len(held) > 150 and not np.isin(rows.corrections, held).any()
    with pytest.raises(AgrError, match="cover every row that was held out"):
        with_corrections(corpus, corpus.dev)
    with pytest.raises(AgrError, match="over the limit"):
        with_corrections(corpus, fixes[:1] * (MOST_CORRECTIONS + 1))
    small = corpus_from_lists(["a", "b", "c", "d"], ["x", "x", "x", "y"])
    with pytest.raises(AgrError, match="leave no row of 'y'"):
        with_corrections(small, [each.__class__(each.tokens, "x") for each in small.train])


def test_trained_players_refuse_corrections(tickets):
    with pytest.raises(AgrError, match="Only the default model"):
        RationaleClassifier(method="fr").fit(*tickets, corrections=AGAINST)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["explain", "predict"])
@pytest.mark.parametrize("labels", ["team", "team,tone", "tags"])
def test_our_own_answers_are_read_back_for_every_kind_of_label(agr, tiny_model, labels, command, tmp_path):
    rows = write_tickets(tmp_path / "plain.csv", 90, seed=4)
    cells = [
        (x["Description"], x["Category"], "ab"[n % 2], f"{x['Category']};all" * (n % 3 > 0))
        for n, x in enumerate(rows)
    ]
    train = written(tmp_path / "train.csv", [("text", "team", "tone", "tags"), *cells])
    run, texts = f"--workdir={tmp_path / 'run'}", ["app crashes now", "charged twice now", "Any news?"]
    flags = [f"--train_file={train}", f"--label_column={labels}", *["--multi_label"] * (labels == "tags")]
    assert agr("train", run, f"--encoder={tiny_model}", *flags).code == 0
    model = agr_jax.load(tmp_path / "run")
    spec = DataSpec.of(model.config)
    corpus, asked = load_corpus(spec), written(tmp_path / "new.csv", [["text"], *([x] for x in texts)])
    for ending in ("csv", "jsonl", "xlsx", "parquet"):
        output = tmp_path / f"answers.{ending}"
        assert agr(command, run, f"--input_file={asked}", f"--output={output}").code == 0
        found = read_corrections(str(output), spec, corpus)
        given = [x.labels.names if labels == "tags" else x.labels or x.label for x in found]
        assert given == model.predict(texts), ending
