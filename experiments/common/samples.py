"""The corpora, and the samples and files that the experiments make from them."""

import csv
import gzip
import io
import json
import random
import re
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agr_jax.config import Config
from agr_jax.core.cache import atomic_write
from agr_jax.core.documents import POLARITY, Document
from agr_jax.data.corpus import load_corpus, load_test
from agr_jax.data.spec import DataSpec, data_folder

_IMDB_HELD_OUT = 400
VECTORS = "{data}/vectors/explosion.50k.100d.txt.gz"

Labelled = list[tuple[str, str]]  # texts with their labels


class Files(NamedTuple):
    """A corpus as a user would bring it. `located` fills in the folders of the paths."""

    title: str
    train: str
    test: str
    reading: str = ""  # other flags that say how to read it

    @property
    def flags(self) -> str:
        return f"--train_file={self.train} --test_file={self.test} {self.reading}"


_BANKING_TEST = "{data}/banking77/test.csv.gz"
FILES = {
    "banking77_5": Files("Banking77, 5 rows a class", "{data}/banking77/train_5.csv", _BANKING_TEST),
    "banking77_10": Files("Banking77, 10 rows a class", "{data}/banking77/train_10.csv", _BANKING_TEST),
    "banking77": Files("Banking77", "{data}/banking77/train.csv.gz", _BANKING_TEST),
    "tweets": Files("Tweets", "{made}/tweets.csv", "{made}/tweets_test.csv"),
    "tweets_2000": Files("2,000 tweets", "{made}/tweets_2000.csv", "{made}/tweets_test.csv"),
    "movies": Files("Movies", "{data}/movies/movies.tar.gz", "{data}/movies/movies.tar.gz"),
    "hotel_1000": Files("1,000 Hotel reviews", "{made}/hotel_1000.csv", "{made}/hotel_test.csv"),
    "imdb": Files("IMDb", "{made}/imdb.jsonl", "{made}/imdb_test.jsonl"),
    "goemotions": Files(
        "GoEmotions",
        "{data}/goemotions/train.tsv.gz",
        "{data}/goemotions/test.tsv.gz",
        "--dev_file={data}/goemotions/dev.tsv.gz --noheader --text_column=1 --label_column=2",
    ),
    "fever": Files("FEVER", "{made}/fever/val.jsonl", "{made}/fever/test.jsonl"),
    "reviews": Files("400,000 Beer reviews", "{made}/reviews.csv", "{made}/reviews_test.csv"),
}


def located(text: str, made: Path | None = None) -> str:
    """{data} is the folder of the corpora, and {made} is the one that `write_files` has filled."""
    return text.format(data=data_folder(), made=made)


def _shuffled(name: str, delimiter: str = ",", quoting: int = csv.QUOTE_MINIMAL) -> list[dict[str, str]]:
    with gzip.open(data_folder() / name, "rt", encoding="utf-8", newline="") as file:
        found = list(csv.DictReader(file, delimiter=delimiter, quoting=quoting))  # type: ignore[call-overload]
    return random.Random(0).sample(found, len(found))


def hotel_rows() -> list[dict[str, str]]:
    return _shuffled("hotel/hotel_Cleanliness.train.gz", "\t", csv.QUOTE_NONE)


def tweet_rows() -> list[dict[str, str]]:
    return _shuffled("tweets/train.csv.gz")


def tweets() -> tuple[Labelled, Labelled]:
    """The training rows, and the tenth that every experiment holds out to test on."""
    rows = [(row["text"], row["sentiment"]) for row in tweet_rows()]
    return rows[len(rows) // 10 :], rows[: len(rows) // 10]


def hotel_sentences() -> list[tuple[str, str]]:
    """Distinct sentences of raw reviews, each with its review's score for value."""
    reviews = (row for row in _shuffled("hotel/scores.csv.gz") if row["value"])
    found = {text: row["value"] for row in reviews for text in re.split(r"(?<=[.!?])\s+", row["text"])}
    return random.Random(0).sample([*found.items()], len(found))


def imdb_reviews() -> list[tuple[str, str]]:
    with gzip.open(data_folder() / "imdb_revised" / "train.jsonl.gz", "rt", encoding="utf-8") as file:
        found = [(row["text"], str(row["label"])) for row in map(json.loads, file)]
    return random.Random(0).sample(found, len(found))


def columns(path: Path) -> list[tuple[str, ...]]:
    """Of a CSV file, less its header."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        return [*zip(*[*csv.reader(file)][1:], strict=True)]


def banking(file: str) -> Labelled:
    texts, labels = columns(data_folder() / "banking77" / file)
    return [*zip(texts, labels, strict=True)]


def beer_reviews() -> tuple[Sequence[Document], Sequence[Document]]:
    """The training and dev reviews of `beer_small`, for Appearance."""
    beer = load_corpus(DataSpec("beer_small").resolved())
    return beer.train, beer.dev


def spec_of(**settings: Any) -> DataSpec:
    return DataSpec.of(Config(**settings)).resolved()


def marked(corpus: str, target: str) -> list[Document]:
    """The test reviews in which people marked the words about one aspect."""
    if target in ("location", "service"):
        files = {
            f"{x}_file": str(data_folder() / f"hotel_sentences/{target}.{x}.jsonl.gz")
            for x in ("train", "test")
        }
        return load_test(spec_of(**files), POLARITY)
    every = load_test(spec_of(dataset="beer_small" if corpus == "beer" else corpus, aspect=target), POLARITY)
    return [each for each in every if each.rationale is not None]


def write_csv(path: Path, rows: Iterable[Iterable[Any]], header: Iterable[str] = ("text", "label")) -> Path:
    """Jobs that run at once may share the file, so none sees half of it."""
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        writer = csv.writer(text)
        writer.writerow(header)
        writer.writerows(rows)
        text.detach()
    return path


def write_fever(folder: Path) -> None:
    with tarfile.open(data_folder() / "fever" / "fever.tar.gz") as archive:
        archive.extractall(folder, filter="data")


def write_files(folder: Path) -> None:
    """The corpora that come with no test set, or of which a sample is trained on."""
    rows, hotel = tweet_rows(), hotel_rows()
    held, rest = rows[: len(rows) // 10], rows[len(rows) // 10 :]
    files = {
        "tweets_test": held,
        "tweets": rest,
        "tweets_2000": rest[:2000],
        "hotel_1000": hotel[:1000],
        "hotel_test": hotel[1000:3000],
    }
    for name, content in files.items():
        write_csv(folder / f"{name}.csv", (row.values() for row in content), content[0])
    # Only IMDb's training rows have derived marks, so some of those are held out.
    with gzip.open(data_folder() / "imdb_revised" / "train.jsonl.gz") as packed:
        lines = random.Random(0).sample(every := packed.readlines(), len(every))
    for name, own in (("imdb_test", lines[:_IMDB_HELD_OUT]), ("imdb", lines[_IMDB_HELD_OUT:])):
        with atomic_write(folder / f"{name}.jsonl") as file:
            file.write(b"".join(own))


def train_and_test(corpus: str, on_dev: bool = False) -> tuple[Labelled, Labelled, Labelled]:
    """A small training set, more rows like it, and test rows. Dev rows may stand in for those."""
    if corpus == "banking77":
        train, more, test = map(banking, ("train_10.csv", "train.csv.gz", "test.csv.gz"))
        trained = {text.strip() for text, _ in train}
        more = [
            row for row in random.Random(0).sample(more, len(more)) if row[0].lower().strip() not in trained
        ]
    else:
        rest, test = tweets()
        every = test + rest
        train, more = rest[:2000], every[len(every) // 2 :]
    return train, more[:1000], more[1000:4000] if on_dev else test
