"""The files that the experiments make from the corpora."""

import csv
import gzip
import json
import random
import re
import tarfile
from pathlib import Path

from agr_jax.data.spec import data_folder

_IMDB_HELD_OUT = 400

Labelled = list[tuple[str, str]]  # texts with their labels


def _shuffled(name: str, delimiter: str = ",", quoting: int = csv.QUOTE_MINIMAL) -> list[dict[str, str]]:
    with gzip.open(data_folder() / name, "rt", encoding="utf-8", newline="") as file:
        found = list(csv.DictReader(file, delimiter=delimiter, quoting=quoting))  # type: ignore[call-overload]
    return random.Random(0).sample(found, len(found))


def hotel_rows() -> list[dict[str, str]]:
    return _shuffled("hotel/hotel_Cleanliness.train.gz", "\t", csv.QUOTE_NONE)


def tweet_rows() -> list[dict[str, str]]:
    return _shuffled("tweets/train.csv.gz")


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


def write_fever(folder: Path) -> None:
    with tarfile.open(data_folder() / "fever" / "fever.tar.gz") as archive:
        archive.extractall(folder, filter="data")


def write_files(folder: Path) -> None:
    """The corpora that come with no test set, or of which a sample is trained on."""
    tweets, hotel = tweet_rows(), hotel_rows()
    held, rest = tweets[: len(tweets) // 10], tweets[len(tweets) // 10 :]
    files = {
        "tweets_test": held,
        "tweets": rest,
        "tweets_2000": rest[:2000],
        "hotel_1000": hotel[:1000],
        "hotel_test": hotel[1000:3000],
    }
    for name, content in files.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, content[0])
            writer.writeheader()
            writer.writerows(content)
    # Only IMDb's training rows have derived marks, so some of those are held out.
    with gzip.open(data_folder() / "imdb_revised" / "train.jsonl.gz") as packed:
        lines = random.Random(0).sample(every := packed.readlines(), len(every))
    for name, own in (("imdb_test", lines[:_IMDB_HELD_OUT]), ("imdb", lines[_IMDB_HELD_OUT:])):
        (folder / f"{name}.jsonl").write_bytes(b"".join(own))


def train_and_test(corpus: str, on_dev: bool = False) -> tuple[Labelled, Labelled, Labelled]:
    """A small training set, more rows like it, and test rows. Dev rows may stand in for those."""
    if corpus == "banking77":
        folder = data_folder() / corpus
        train, more, test = (
            [*zip(*columns(folder / name), strict=True)]
            for name in ("train_10.csv", "train.csv.gz", "test.csv.gz")
        )
        trained = {text.strip() for text, _ in train}
        more = [
            row for row in random.Random(0).sample(more, len(more)) if row[0].lower().strip() not in trained
        ]
    else:
        rows = [(row["text"], row["sentiment"]) for row in tweet_rows()]
        test, train, more = rows[: len(rows) // 10], rows[len(rows) // 10 :][:2000], rows[len(rows) // 2 :]
    return train, more[:1000], more[1000:4000] if on_dev else test
