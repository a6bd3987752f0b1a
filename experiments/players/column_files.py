"""The training files of columns.py. Each function gives the settings that name its data."""

import csv
import gzip
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.data.corpus import load_corpus
from agr_jax.data.spec import data_folder
from agr_jax.data.vocabularies import build_vocabulary
from experiments.common import samples

COLUMNS = {
    "hotel": ("value", "rooms", "location", "cleanliness", "service"),
    "beer": ("appearance", "aroma", "palate", "taste", "overall"),
}
_PRAISE, _BLAME = ("good", "great", "excellent", "wonderful"), ("bad", "terrible", "awful", "horrible")
_GRADES = 5


def _written(path: Path, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    header = [*rows[0]]
    samples.write_csv(path, (map(row.get, header) for row in rows), header)
    return {"train_file": str(path)}


def whole(corpus: str, columns: str) -> dict[str, Any]:
    if corpus == "beer":
        return {"dataset": "beer_small", "aspect": columns}
    return {"train_file": str(data_folder() / "hotel" / "scores.csv.gz"), "label_column": columns}


def sample(corpus: str, columns: str, size: int, seed: int, path: Path) -> dict[str, Any]:
    settings = whole(corpus, ",".join(COLUMNS[corpus]))
    if corpus == "beer":
        train = load_corpus(samples.spec_of(**settings)).train
        rows = [{"text": " ".join(each.tokens), **(each.labels or {})} for each in train]
    else:
        with gzip.open(settings["train_file"], "rt", encoding="utf-8", newline="") as file:
            rows = [*csv.DictReader(file)]
    return _written(path, random.Random(seed).sample(rows, size)) | {"label_column": columns}


def with_sentiment(path: Path) -> dict[str, Any]:
    """Cleanliness's own file, and a column that no person labelled: a text's tone by its word vectors."""
    corpus = load_corpus(samples.spec_of(dataset="hotel", aspect="cleanliness"))
    words, texts = build_vocabulary(corpus, samples.located(samples.VECTORS)), [*corpus.train, *corpus.dev]
    assert words.vectors is not None
    vectors = words.vectors - words.vectors[: words.trained].mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    tone = (vectors @ (vectors[words.encode(_PRAISE)] - vectors[words.encode(_BLAME)]).sum(axis=0)) ** 3
    sums = [tone[np.unique(words.encode(each.tokens))].sum() / len(each.tokens) ** 0.5 for each in texts]
    grades = np.argsort(np.argsort(sums)) * _GRADES // len(texts)
    rows = [
        {"text": " ".join(each.tokens), "cleanliness": each.label, "sentiment": f"grade {grade}"}
        for each, grade in zip(texts, grades, strict=True)
    ]
    return _written(path, rows) | {"label_column": "cleanliness,sentiment"}
