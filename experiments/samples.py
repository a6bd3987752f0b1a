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
