import hashlib
import json
import shutil
from collections import Counter

import pytest

from agr_jax.core.documents import POLARITY, Document
from agr_jax.core.errors import AgrError
from agr_jax.data.corpus import load_corpus, load_test
from agr_jax.data.formats.files import read_inputs
from agr_jax.data.spec import DataSpec

ANNOTATIONS = [
    {"x": ["so", "so"], "y": [0.5, 1, 1, 1, 1], "0": [[0, 1]], "1": [], "2": []},
    {"x": ["hazy", "\xa0", "gold"], "y": [0.6, 0.2, 1, 1, 1], "0": [[0, 2], [2, 3]], "1": [[2, 3]], "2": []},
    {"x": ["unmarked"], "y": [0.1, 1, 1, 1, 1], "0": [], "1": [], "2": [], "3": [[0, 1]], "raw": {}},
]


def reviews(scores):
    return "".join(f"{score:.2f} 0.20 0.90 0.90 0.90\treview {n}\n" for n, score in enumerate(scores))


@pytest.fixture
def annotations(write):
    return write("beer/annotations.json", "\n".join(map(json.dumps, ANNOTATIONS)))


@pytest.mark.parametrize(("dataset", "stem"), [("beer", "260k"), ("beer_decorrelated", "aspect0")])
def test_beer_thresholds_ids_and_published_counts(write, annotations, tmp_path, caplog, dataset, stem):
    write(f"beer/reviews.{stem}.train.txt.gz", reviews([0.4, 0.5, 0.6, 1.0]))
    write(f"beer/reviews.{stem}.heldout.txt", reviews([0.0]))
    corpus = load_corpus(DataSpec(dataset, "appearance", str(tmp_path)))
    assert [e.label for e in corpus.train + corpus.dev] == ["negative", "positive", "positive", "negative"]
    assert corpus.test == [Document(("hazy", "\xa0", "gold"), "positive", ((0, 2), (2, 3)), id="2")]
    assert ("Table 7 has 12,897 negative, 202,385 positive" in caplog.text) == (dataset == "beer")


def test_beer_environments_part_the_reviews_that_other_scores_mispredict(write, annotations, tmp_path):
    pairs = [(0.2, 0.2), (0.8, 0.8)] * 3 + [(0.2, 0.8), (0.8, 0.2)]
    lines = "".join(f"{own} {other} 0.5 0.5 0.5\treview\n" for own, other in pairs)
    write("beer/reviews.260k.train.txt", lines)
    write("beer/reviews.260k.heldout.txt", lines)
    corpus = load_corpus(DataSpec("beer", data_dir=str(tmp_path)))
    for split in (corpus.train, corpus.dev):
        assert [e.environment for e in split] == ["low_error"] * 6 + ["high_error"] * 2


def test_beer_small_pools_distinct_reviews_and_splits_by_hash(write, annotations, tmp_path):
    for k in range(4):
        write(f"beer/reviews.aspect{k}.heldout.txt.gz", reviews([0.1, 0.9] * 10 * (k + 1)))
    corpus = load_corpus(DataSpec("beer_small", data_dir=str(tmp_path)))
    dev = [n for n in range(80) if hashlib.sha256(f"review {n}".encode()).digest()[0] < 26]
    assert [int(e.tokens[1]) for e in corpus.dev] == dev
    assert len(corpus.train) == 80 - len(dev)


def test_beer_annotations_as_a_test_file_and_as_inputs(annotations):
    assert [e.id for e in load_test(DataSpec("beer", "taste"), POLARITY, annotations)] == ["3"]
    assert [r.id for r in read_inputs(annotations, DataSpec())] == ["1", "2", "3"]
    with pytest.raises(AgrError, match="--aspect"):
        load_test(DataSpec(train_file="mine.csv"), POLARITY, annotations)


@pytest.mark.parametrize(("train", "test"), [("", "annotations"), ("data/oracle", "data/target")])
def test_hotel_in_both_layouts(write, tmp_path, caplog, train, test):
    rows = 'task\tlabel\ttext\nhotel_Service\t0\t" rude staff\nhotel_Service\t1\tkind staff\n'
    write(f"hotel/{train}/hotel_Service.train.gz", rows + "hotel_Service\t1\tquick desk\n")
    write(f"hotel/{train}/hotel_Service.dev", rows)
    marked = "task\tlabel\ttext\trationale\tpred_att\nhotel_Service\t1\tquick desk\t1 0 0\t0.5 0.5\n"
    path = write(f"hotel/{test}/hotel_Service.train", marked)
    corpus = load_corpus(DataSpec("hotel", "Service", str(tmp_path)))
    assert corpus.train == [
        Document(('"', "rude", "staff"), "negative"),
        Document(("kind", "staff"), "positive"),
    ]
    assert corpus.test == [Document(("quick", "desk"), "positive", ((0, 1),), id="1")]
    assert "trailing 0" in caplog.text and "overlap is removed" in caplog.text
    assert load_test(DataSpec(), POLARITY, path) == corpus.test


def test_movies_unpacked_and_packed(write, tmp_path):
    for split in ("train", "val", "test"):
        lines = []
        for label in ("NEG", "POS"):
            name = f"{split}_{label}.txt"
            write(f"movies/docs/{name}", f"a {split} film .\nit is {label} \n")
            evidences = [[{"docid": name, "start_token": 5, "end_token": 7}]]
            lines.append(json.dumps({"annotation_id": name, "classification": label, "evidences": evidences}))
        write(f"movies/{split}.jsonl", "\n".join(lines))
    shutil.make_archive(str(tmp_path / "packed/movies/movies"), "gztar", tmp_path, "movies")
    for folder in (tmp_path, tmp_path / "packed"):
        corpus = load_corpus(DataSpec("movies", data_dir=str(folder)))
        tokens = ("a", "test", "film", ".", "it", "is", "POS")
        assert corpus.test[1] == Document(tokens, "POS", ((5, 7),), id="test_POS.txt")
        assert [(e.tokens[1], e.rationale) for e in corpus.dev] == [("val", None)] * 2


def counts(examples):
    found = Counter(e.label for e in examples)
    return found["positive"], found["negative"]


def marked_share(examples):
    return sum(end - start for e in examples for start, end in e.rationale) / sum(
        len(e.tokens) for e in examples
    )


@pytest.mark.parametrize(
    ("aspect", "expected", "share"),
    [
        ("appearance", [(29197, 3170), (3342, 343), (923, 13)], 0.184),
        pytest.param("aroma", [(26451, 5067), (3007, 580), (848, 29)], 0.155, marks=pytest.mark.slow),
        pytest.param("palate", [(26964, 4627), (3093, 517), (785, 20)], 0.125, marks=pytest.mark.slow),
    ],
)
def test_real_beer_counts(real_data, aspect, expected, share):
    real_data("beer/reviews.aspect3.heldout.txt.gz")
    corpus = load_corpus(DataSpec("beer_small", aspect))
    assert [counts(split) for split in (corpus.train, corpus.dev, corpus.test)] == expected
    assert marked_share(corpus.test) == pytest.approx(share, abs=0.0005)


def test_real_hotel_rationales(real_data):
    test = load_test(DataSpec(), POLARITY, real_data("hotel/annotations/hotel_Cleanliness.train"))
    assert len(test) >= 195 and marked_share(test) == pytest.approx(0.089, abs=0.005)


@pytest.mark.slow
def test_real_movies_spans_give_the_text_that_eraser_records(real_data, tmp_path):
    shutil.unpack_archive(real_data("movies/movies.tar.gz"), tmp_path, filter="data")
    corpus = load_corpus(DataSpec("movies"))
    assert (len(corpus.train) + len(corpus.dev), len(corpus.test)) == (1800, 199)
    for example, line in zip(
        corpus.test, (tmp_path / "movies/test.jsonl").read_bytes().splitlines(), strict=True
    ):
        marked = [" ".join(example.tokens[start:end]) for start, end in example.rationale]
        for group in json.loads(line)["evidences"]:
            assert all(any(evidence["text"] in text for text in marked) for evidence in group)


@pytest.mark.slow
def test_real_tweets(real_data):
    corpus = load_corpus(DataSpec(train_file=real_data("tweets/train.csv.gz")))
    assert corpus.classes == ("negative", "neutral", "positive")
    assert len(corpus.train) + len(corpus.dev) == 27480
    assert all(e.rationale for e in corpus.test)
