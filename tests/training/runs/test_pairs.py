"""Texts with queries. The synthetic task: is the colour in the query that of the thing in the query?"""

import csv
import json
import random
import shutil
import tarfile

import numpy as np
import pytest

import agr_jax
from agr_jax.core.text.overlap import best_sentence, overlap
from agr_jax.data.corpus import load_corpus
from agr_jax.data.spec import DataSpec

THINGS = ["kettle", "window", "garden", "ladder", "carpet", "bottle", "helmet", "pillow"]
COLOURS = ["green", "black", "white", "brown"]


def pairs(count, seed=0):
    draw = random.Random(seed)
    for _ in range(count):
        facts = [(thing, draw.choice(COLOURS[:2])) for thing in draw.sample(THINGS, 4)]
        (thing, colour), is_true = draw.choice(facts), draw.random() < 0.5
        yield {
            "query": f"{thing} is {colour if is_true else COLOURS[colour == 'green']}",
            "text": " ".join(f"The {each} looks {its}." for each, its in facts),
            "label": "supports" if is_true else "refutes",
            "rationale": f"The {thing} looks {colour}.",
        }


def unmentioned(count):
    """Without these, any sentence about another thing would do to refute a claim."""
    draw = random.Random(2)
    for row in pairs(count, seed=1):
        absent = [thing for thing in THINGS if thing not in row["text"]]
        query = f"{draw.choice(absent)} is {draw.choice(COLOURS[:2])}"
        yield row | {"query": query, "label": "unknown", "rationale": ""}


def written(path, rows, **renamed):
    rows = [{renamed.get(name, name): cell for name, cell in row.items()} for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture(scope="module")
def run(agr, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    file = written(folder / "claims.csv", [*pairs(1000), *unmentioned(500)], query="Claim")
    flags = (
        f"--train_file={file}",
        "--query_column=claim",
        "--unit=sentence",
        *tiny(agent_steps=300, eval_every=100, sparsity=0.25),
    )
    finished = agr("train", f"--workdir={folder / 'run'}", *flags)
    assert finished.code == 0 and "query: 'Claim'" in finished.err, finished.err
    return folder / "run"


def test_the_gru_learns_what_neither_text_tells_alone(agr, run):
    scores = json.loads(agr("evaluate", f"--workdir={run}").out)
    assert scores["accuracy"] > 0.9 and scores["f1"] > 0.9
    assert scores["query_only_accuracy"] < 0.5
    assert (
        0.8 < scores["f1_overlap"] < 1
    )  # the query's colour ties with its thing where one other sentence has it
    table = agr("evaluate", f"--workdir={run}", "--format=text").out
    assert "from the query alone" in table and "word overlap" in table


def test_the_query_is_read_and_never_selected(agr, run):
    text, queries = "The garden looks black. The kettle looks green.", ["kettle is green", "kettle is black"]
    model = agr_jax.load(run)
    results = model.explain([text] * 2, queries=queries)
    assert (
        [each.label for each in results]
        == model.predict([text] * 2, queries=queries)
        == ["supports", "refutes"]
    )
    assert [(each.query, each.text, len(each.mask)) for each in results] == [(q, text, 10) for q in queries]
    assert results[0].spans[0]["text"] == "The kettle looks green."
    printed = agr(
        "explain", f"--workdir={run}", f"--text={text}", f"--query={queries[1]}", "--format=jsonl"
    ).out
    assert json.loads(printed) == results[1]
    table = agr("explain", f"--workdir={run}", "--text=a", "--text=b", "--query=c", "--format=csv").out
    assert [row[:2] for row in csv.reader(table.splitlines())] == [["query", "text"], ["c", "a"], ["c", "b"]]
    assert model.evaluate([text] * 2, ["supports", "supports"], queries=queries)["accuracy"] == 0.5


def test_a_hidden_word_has_no_effect_even_if_the_query_has_it(run):
    texts, mask = [f"The {word} looks green" for word in ("kettle", "garden")], [1, 0, 1, 1]
    first, second = agr_jax.load(run).predict_proba(texts, [mask] * 2, queries="kettle is green")
    np.testing.assert_array_equal(first, second)


def test_the_report_shows_the_query_as_text(agr, run, tmp_path):
    file = written(
        tmp_path / "new.csv", [{"query": "<b>kettle</b>\x1b[2J", "text": "The kettle looks green."}]
    )
    assert (
        agr("report", f"--workdir={run}", f"--input_file={file}", f"--output={tmp_path / 'a.html'}").code == 0
    )
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "&lt;b&gt;kettle" in page and "<b>kettle" not in page and "on the query alone" in page
    line = agr("explain", f"--workdir={run}", f"--input_file={file}").out
    assert "for <b>kettle</b>\\x1b[2J: " in line


def test_a_missing_or_unwanted_query_is_an_error(agr, run, demo_run, tmp_path):
    file = written(tmp_path / "plain.csv", [{"text": "The kettle looks green."}])
    for arguments, cause in [
        ([run, "--text=a"], "each text needs its query"),
        ([run, f"--input_file={file}"], "each text needs its query"),
        ([run, "--text=a", "--query=b", "--query=c"], "one --query for each --text"),
        ([demo_run, "--text=a", "--query=b"], "trained without queries"),
    ]:
        finished = agr("explain", "--workdir", *arguments)
        assert finished.code == 2 and cause in finished.err, finished.err
    with pytest.raises(agr_jax.AgrError, match="2 texts but 1 query"):
        agr_jax.load(run).predict(["a", "b"], queries=["c"])
    with pytest.raises(agr_jax.AgrError, match="without queries"):
        agr_jax.load(demo_run).predict(["a"], queries=["c"])
    with pytest.raises(agr_jax.AgrError, match=r"plain\.csv has none"):
        load_corpus(DataSpec(train_file=str(written(tmp_path / "t.csv", pairs(20))), test_file=str(file)))


def test_a_run_without_queries_passes_over_a_files(agr, demo_run, tmp_path):
    file = written(tmp_path / "a.csv", pairs(2))
    printed = agr("explain", f"--workdir={demo_run}", f"--input_file={file}", "--format=jsonl").out
    assert "query" not in json.loads(printed.splitlines()[0])


def test_a_query_column_counts_if_it_varies_or_is_named(agr, tmp_path):
    def queries(rows, *flags):
        printed = agr("inspect", written(tmp_path / "a.csv", rows), "--format=jsonl", *flags).out
        return [json.loads(line).get("query") for line in printed.splitlines()]

    same = [row | {"query": "Is it so?"} for row in pairs(1200)]
    assert queries(same) == [None] * 1200
    assert queries(same, "--query_column=query") == ["Is it so?"] * 1200
    assert queries([*same, same[0] | {"query": ""}]) == ["Is it so?"] * 1200 + [""]
    assert (
        queries([*pairs(3)], "--query_column=none")
        == queries([*pairs(3)], "--text_column=query")
        == [None] * 3
    )
    assert (
        "both the query and the text"
        in agr("inspect", tmp_path / "a.csv", "--text_column=text", "--query_column=text").err
    )


def test_one_text_with_two_queries_is_no_overlap(tmp_path):
    train = [*pairs(40)]
    test = [train[0], *(row | {"query": "another claim"} for row in train)]
    files = {
        name: str(written(tmp_path / f"{name}.csv", rows))
        for name, rows in (("train", train), ("test", test))
    }
    corpus = load_corpus(
        DataSpec(train_file=files["train"], dev_file=files["train"], test_file=files["test"])
    )
    assert corpus.paired and len(corpus.overlapping.train) == 39


@pytest.mark.slow
def test_a_folder_from_before_pairs_goes_on_ignoring_the_column(agr, tiny, tmp_path):
    workdir, file = tmp_path / "run", written(tmp_path / "a.csv", pairs(60))
    flags = (
        f"--workdir={workdir}",
        f"--train_file={file}",
        *tiny(steps=1, agent_steps=1, method="rnp", sparsity=0.2),
    )
    assert agr("train", *flags, "--query_column=none").code == 0
    record = json.loads((workdir / "config.json").read_text())
    del record["query_column"], record["data"]["sizes"]["paired"]
    (workdir / "config.json").write_text(json.dumps(record))
    assert "is finished" in agr("train", *flags).err
    assert "f1_overlap" not in json.loads(agr("evaluate", f"--workdir={workdir}").out)


@pytest.mark.slow
def test_a_transformer_trains_on_pairs_from_lists(tiny_model, tmp_path):
    rows = [*pairs(60)]
    texts, labels, queries = ([row[name] for row in rows] for name in ("text", "label", "query"))
    settings = {
        "method": "fr",
        "steps": 2,
        "agent_steps": 2,
        "hidden_size": 16,
        "sparsity": 0.25,
        "unit": "sentence",
    }
    fitted = agr_jax.RationaleClassifier(encoder=tiny_model, **settings).fit(texts, labels, queries=queries)
    (result,) = fitted.explain(texts[:1], queries=queries[:1])
    assert rows[0]["rationale"] in [span["text"] for span in result.spans]
    first, second = fitted.predict_proba(texts[:1] * 2, [result.mask] * 2, queries=[queries[0], "other"])
    assert np.abs(first - second).max() > 1e-4
    assert 0 <= fitted.score(texts, labels, queries=queries) <= 1


def test_overlap_prefers_long_words_that_few_sentences_have():
    tokens = ["Ada", "was", "born", ".", "Ada", "was", "a", "poet", "!", "Nothing", "else"]
    breaks = np.isin(tokens, [".", "!"])
    asked, shares = overlap(tokens, breaks, ["ada", "the", "Poet", "."])
    assert np.flatnonzero(asked).tolist() == [0, 4, 7]
    common, rare = 3 * np.log(1 + 3 / 2), 4 * np.log(1 + 3)
    assert shares.tolist() == pytest.approx([common / (common + rare)] * 4 + [1] * 5 + [0] * 2)
    assert np.flatnonzero(best_sentence(shares, breaks, ~breaks)).tolist() == [4, 5, 6, 7, 8]
    assert overlap(tokens, breaks, [])[1].tolist() == [1] * 11


@pytest.mark.parametrize("splits", [("val", "test"), ("train", "val", "test")])
def test_fever_is_prepared_and_trains_on_val_only_if_it_must(agr, splits, tmp_path, caplog):
    (source := tmp_path / "fever" / "docs").mkdir(parents=True)
    for seed, split in enumerate(splits):
        lines = []
        for number, row in enumerate(pairs(40, seed)):
            (source / (name := f"{split}{number}")).write_text(row["text"].replace(". ", " .\n"))
            evidence = {"docid": name, "start_token": 0, "end_token": 5}
            lines.append(
                {
                    "annotation_id": name,
                    "classification": row["label"],
                    "query": row["query"],
                    "evidences": [[evidence]],
                }
            )
        (source.parent / f"{split}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with tarfile.open(archive := tmp_path / "fever.tar.gz", "w:gz") as packed:
        packed.add(source.parent, "fever")
    assert agr("prepare", "fever", f"--archive={archive}", f"--data_dir={tmp_path / 'data'}").code == 0
    shutil.copytree(source.parent, tmp_path / "unpacked" / "fever")
    for folder in ("data", "unpacked"):
        caplog.clear()
        corpus = load_corpus(DataSpec("fever", data_dir=str(tmp_path / folder)))
        assert corpus.paired and corpus.test[0].query == next(pairs(1, len(splits) - 1))["query"]
        assert (len(corpus.train), len(corpus.dev)) == ((40, 40) if "train" in splits else (36, 4))
        assert ("training is on val.jsonl" in caplog.text) == ("train" not in splits)
