"""The training files and the marked test sets of experiments/columns.py."""

import csv
import gzip
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.config import Config
from agr_jax.core.documents import POLARITY, Document
from agr_jax.data.corpus import load_corpus, load_test
from agr_jax.data.spec import DataSpec, data_folder
from agr_jax.data.vocabularies import build_vocabulary

COLUMNS = {
    "hotel": ("value", "rooms", "location", "cleanliness", "service"),
    "beer": ("appearance", "aroma", "palate", "taste", "overall"),
}
_PRAISE, _BLAME = ("good", "great", "excellent", "wonderful"), ("bad", "terrible", "awful", "horrible")
_GRADES = 5


def _spec(**settings: Any) -> DataSpec:
    return DataSpec.of(Config(**settings)).resolved()


def vectors() -> str:
    return str(data_folder() / "vectors" / "explosion.50k.100d.txt.gz")


def _written(path: Path, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return {"train_file": str(path)}


def whole(corpus: str, columns: str) -> dict[str, Any]:
    """Data settings, as the next two give."""
    if corpus == "beer":
        return {"dataset": "beer_small", "aspect": columns}
    return {"train_file": str(data_folder() / "hotel" / "scores.csv.gz"), "label_column": columns}


def sample(corpus: str, columns: str, size: int, seed: int, path: Path) -> dict[str, Any]:
    settings = whole(corpus, ",".join(COLUMNS[corpus]))
    if corpus == "beer":
        train = load_corpus(_spec(**settings)).train
        rows = [{"text": " ".join(each.tokens), **(each.labels or {})} for each in train]
    else:
        with gzip.open(settings["train_file"], "rt", encoding="utf-8", newline="") as file:
            rows = [*csv.DictReader(file)]
    return _written(path, random.Random(seed).sample(rows, size)) | {"label_column": columns}


def with_sentiment(path: Path) -> dict[str, Any]:
    """Cleanliness's own file, and a column that no person labelled: a text's tone by its word vectors."""
    corpus = load_corpus(_spec(dataset="hotel", aspect="cleanliness"))
    words, texts = build_vocabulary(corpus, vectors()), [*corpus.train, *corpus.dev]
    assert words.vectors is not None
    table = words.vectors - words.vectors[: words.trained].mean(axis=0)
    table /= np.linalg.norm(table, axis=1, keepdims=True)
    tone = (table @ (table[words.encode(_PRAISE)] - table[words.encode(_BLAME)]).sum(axis=0)) ** 3
    sums = [tone[np.unique(words.encode(each.tokens))].sum() / len(each.tokens) ** 0.5 for each in texts]
    grades = np.argsort(np.argsort(sums)) * _GRADES // len(texts)
    rows = [
        {"text": " ".join(each.tokens), "cleanliness": each.label, "sentiment": f"grade {grade}"}
        for each, grade in zip(texts, grades, strict=True)
    ]
    return _written(path, rows) | {"label_column": "cleanliness,sentiment"}


def marked(corpus: str, target: str) -> list[Document]:
    if target in ("location", "service"):
        files = {
            f"{x}_file": str(data_folder() / f"hotel_sentences/{target}.{x}.jsonl.gz")
            for x in ("train", "test")
        }
        return load_test(_spec(**files), POLARITY)
    every = load_test(_spec(dataset="beer_small" if corpus == "beer" else corpus, aspect=target), POLARITY)
    return [each for each in every if each.rationale is not None]
