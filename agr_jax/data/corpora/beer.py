"""BeerAdvocate: reviews and sentence labels by McAuley et al. (2012), as split by Lei et al. (2016)."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from agr_jax.core.documents import POLARITY, Document, Spans
from agr_jax.core.errors import AgrError
from agr_jax.core.tokenizer import interned
from agr_jax.data.formats.json_lines import read_objects
from agr_jax.data.formats.rationales import checked_spans
from agr_jax.data.formats.streams import read_lines
from agr_jax.data.formats.tables import Notes, Row

ASPECTS = ("appearance", "aroma", "palate", "taste")
SCORES = (*ASPECTS, "overall")  # in the order in which a review lists its five scores
ANNOTATIONS = "annotations.json"
REVIEW_LINE = re.compile(r"((?:[01](?:\.\d+)? ){4}[01](?:\.\d+)?)\t")

_DEV_BELOW = 26  # A review goes to dev if its hash's first byte is below this, which is a tenth of 256.

_Review = tuple[int, tuple[float, ...], tuple[str, ...]]  # its line, its five scores and its tokens


def file_names(dataset: str, aspect: str) -> list[str]:
    """The files that hold a variant's train and dev reviews, without `.gz`."""
    if dataset == "beer_small":
        return [f"reviews.aspect{k}.heldout.txt" for k in range(len(ASPECTS))]
    stem = "260k" if dataset == "beer" else f"aspect{ASPECTS.index(aspect)}"
    return [f"reviews.{stem}.train.txt", f"reviews.{stem}.heldout.txt"]


def read_train_dev(dataset: str, aspect: str, paths: list[Path]) -> tuple[list[Document], list[Document]]:
    splits = _pooled(paths) if dataset == "beer_small" else [[*_reviews(path)] for path in paths]
    train, dev = (
        [
            (each, scores)
            for _, scores, tokens in rows
            if (each := _scored(tokens, scores, aspect)).is_labelled
        ]
        for rows in splits
    )
    if not train or not dev:
        path = paths[-1] if train else paths[0]
        raise AgrError(f"{path} has no positive or negative review. Run `agr prepare {dataset}` again.")
    examples = [example for example, _ in train + dev]
    if aspect in SCORES:
        places = _environments(np.array([each for _, each in train + dev]), SCORES.index(aspect), len(train))
        examples = [replace(each, environment=place) for each, place in zip(examples, places, strict=True)]
    return examples[: len(train)], examples[len(train) :]


def _scored(tokens: tuple[str, ...], scores: Sequence[float], aspect: str) -> Document:
    """Labels a review by its scores. `aspect` names one aspect, several with commas, or none."""
    labels = {name: _label(scores[SCORES.index(name)]) for name in aspect.split(",") if name in SCORES}
    if len(labels) > 1:
        return Document(tokens, labels=labels if any(labels.values()) else None)
    return Document(tokens, labels.get(aspect))


def review_rows(path: Path, aspect: str) -> Iterator[Row]:
    """Every review of a train or heldout file. Without an aspect, none has a label."""
    for line, scores, tokens in _reviews(path):
        cells = {"scores": " ".join(map(str, scores)), "text": " ".join(tokens)}
        yield Row(replace(_scored(tokens, scores, aspect), line=line), cells)


def annotation_rows(path: Path, aspect: str, notes: Notes) -> Iterator[Row]:
    """Every review of annotations.json, with its line number as its id."""
    for line, cells in read_objects(path, notes):
        try:
            # One token in the file is a no-break space, which joining and splitting again would lose.
            example = _scored(interned(cells["x"]), cells["y"], aspect)
            marks = {
                name: checked_spans(cells[key], len(example.tokens))
                for name in aspect.split(",")
                if name in SCORES and (key := str(SCORES.index(name))) in cells
            }
            example = replace(_with_marks(example, marks), id=str(line), rationale=marks.get(aspect) or None)
        except AgrError as error:
            raise AgrError(f"{path}, line {line}: {error}") from None
        except (LookupError, TypeError):
            raise AgrError(
                f"{path}, line {line}: expected tokens in `x` and five scores in `y`. Download it again."
            ) from None
        yield Row(replace(example, line=line), cells)


def _with_marks(example: Document, marks: Mapping[str, Spans]) -> Document:
    """Adds several aspects' rationales. An aspect that has no marked sentence loses its label too."""
    if example.labels is None:
        return example
    labels = {name: label if marks.get(name, True) else None for name, label in example.labels.items()}
    return replace(example, labels=labels, rationales={name: marks[name] for name in marks if labels[name]})


def _label(score: float) -> str | None:
    # Thousands of scores are exactly 0.4 or 0.6, which float32 would put on the wrong side.
    return POLARITY[0] if score <= 0.4 else POLARITY[1] if score >= 0.6 else None


def _reviews(path: Path) -> Iterator[_Review]:
    for number, line in read_lines(path):
        if match := REVIEW_LINE.match(line):
            if tokens := interned(line[match.end() :].split()):
                yield number, tuple(map(float, match[1].split())), tokens
        elif line.strip():
            raise AgrError(
                f"{path}, line {number}: expected five scores, a tab and the review. Download the file again."
            )


def _pooled(paths: list[Path]) -> list[list[_Review]]:
    """Pools the distinct reviews, and splits them by their hashes, so neither seed nor file order matters."""
    distinct: dict[bytes, _Review] = {}
    for path in paths:
        for line, scores, tokens in _reviews(path):
            distinct.setdefault(hashlib.sha256(" ".join(tokens).encode()).digest(), (line, scores, tokens))
    return [
        [review for digest, review in distinct.items() if (digest[0] < _DEV_BELOW) == is_dev]
        for is_dev in (False, True)
    ]


def _environments(scores: np.ndarray, index: int, train_size: int) -> list[str]:
    """INVRAT's two environments: where the other scores predict this one well, and where they do not."""
    others = np.column_stack([np.delete(scores, index, axis=1), np.ones(len(scores))])
    weights = np.linalg.lstsq(others[:train_size], scores[:train_size, index])[0]
    # The errors are rounded, so that differences between LAPACK builds move no review across the median.
    error = np.abs(others @ weights - scores[:, index]).round(6)
    return ["high_error" if high else "low_error" for high in error > np.median(error[:train_size])]
