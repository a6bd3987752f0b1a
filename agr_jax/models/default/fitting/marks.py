"""Under --supervise: people's marks teach that the marked words decide the label, and the rest does not.

The parts of a marked text become training rows, and a word that gives a class away, yet is never marked, is
hidden. The n-grams also learn from the marks through lexicon.py.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.log import log
from agr_jax.core.masks import mask_of, spans_of
from agr_jax.core.redaction import Redaction
from agr_jax.core.wording import agreeing, listing
from agr_jax.models.default.fitting.rows import Rows

Marks = Mapping[tuple[int, int], np.ndarray]  # the masks of people's rationales, by row and target

_WHOLLY_MARKED = 0.9  # A text counts as marked whole if people marked this share of its tokens.
_MOST_TOKENS = 200_000  # Marked texts are cut into parts until they add up to this many tokens.
_MOST_PARTS = 4000  # They also stop at this many parts, which keeps the head's regression quick.
_OF_SPAN = 0.1  # Where a text has several spans, each is also a row of this weight.
_MOST_RIVALS = 3  # The rest of a text is also given at most this many other classes.
_SEEN = 5  # A shortcut was passed over in at least this many marked texts.
_BY_MISTAKE = 0.15  # It was marked in at most this share of the marked texts that have it.
_WIDESPREAD = 0.2  # It occurs in at least this share of its class's rows.
_SURE = 4.0  # Its lean to that class is at least this many standard errors.


def partial_marks(rows: Rows) -> Marks:
    """The training rows' marks, less those of texts marked almost whole, which tell no words apart."""
    return {key: mask for key, mask in all_marks(rows).items() if 0 < mask.mean() < _WHOLLY_MARKED}


def all_marks(rows: Rows) -> Marks:
    """The mask of every training row that people looked at, even if they marked nothing."""
    marks = {}
    for row in rows.train.tolist():
        for target, (name, *_) in enumerate(rows.targets if rows.documents[row].is_marked else ()):
            spans = rows.documents[row].of_target(name).rationale
            if spans is not None and rows.labels[row, target] >= 0 and rows.lengths[row]:
                marks[row, target] = mask_of(spans, rows.lengths[row])
    return marks


def _shortcuts(rows: Rows, marks: Marks) -> list[str]:
    """The words that go with a class throughout the training rows, and that people saw and did not mark."""
    seen, marked = Counter[str](), Counter[str]()
    for (row, _), mask in marks.items():
        words = np.array([token.lower() for token in rows.documents[row].tokens], object)
        seen.update({*words})
        marked.update({*words[mask]})
    suspects = {
        word for word, count in seen.items() if count >= _SEEN and marked[word] <= _BY_MISTAKE * count
    }
    holders: dict[str, list[int]] = {word: [] for word in sorted(suspects)}
    for row in rows.train.tolist():
        for word in suspects.intersection(map(str.lower, rows.documents[row].tokens)):
            holders[word].append(row)

    def gives_away(having: list[int], target: int) -> bool:
        sizes = np.bincount(rows.labels[rows.train, target] + 1)[1:]
        counts = np.bincount(rows.labels[having, target] + 1, minlength=1 + len(sizes))[1:]
        usual, total = sizes / sizes.sum(), max(counts.sum(), 1)
        least = np.maximum((1 - usual) / 2, _SURE * np.sqrt(usual * (1 - usual) / total))
        return bool(np.any((counts / total - usual >= least) & (counts >= _WIDESPREAD * sizes)))

    targets = {target for _, target in marks}
    return [word for word, own in holders.items() if any(gives_away(own, target) for target in targets)]


def _classes_of_rest(rows: Rows, target: int, every: Marks) -> int:
    """The number of classes that a text may equally have once its marked words are gone, or 0 if unknown.

    It is unknown if some class, such as `neutral`, is mostly marked whole or not at all.
    """
    keys, count = [key for key in every if key[1] == target], len(rows.targets[target].classes)
    labels = np.array([rows.labels[key] for key in keys], int)
    partly = np.bincount(labels, [0 < every[key].mean() < _WHOLLY_MARKED for key in keys], count)
    return count if np.all(partly > np.bincount(labels, minlength=count) / 2) else 0


def _parts(mask: np.ndarray, label: int, classes: int, turn: int) -> Iterator[tuple[np.ndarray, int, float]]:
    """The mask, class and weight of each row that one marked text gives."""
    yield mask, label, 1.0
    for span in spans if len(spans := spans_of(mask)) > 1 else ():
        yield mask_of([span], len(mask)), label, _OF_SPAN
    if classes:  # The rest has each class in equal parts, so that no class gains from its words.
        rivals = np.roll(np.delete(np.arange(classes), label), turn)[:_MOST_RIVALS].tolist()
        yield from ((~mask, each, 1 / classes) for each in (label, *rivals))


def _with_parts(rows: Rows) -> Rows:
    every, marks = all_marks(rows), partial_marks(rows)
    of_rest = [_classes_of_rest(rows, target, every) for target in range(len(rows.targets))]
    documents, labels, weights = [*rows.documents], [rows.labels], [rows.weights]
    wholes: list[int] = []
    tokens = 0
    for turn, (row, target) in enumerate(np.random.default_rng(0).permutation([*marks]).tolist()):
        if tokens > _MOST_TOKENS or len(wholes) > _MOST_PARTS:
            break
        tokens += rows.lengths[row]
        whole, own = rows.documents[row], np.arange(len(rows.targets)) == target
        parts = _parts(marks[row, target], rows.labels[row, target], of_rest[target], turn)
        for mask, label, weight in parts:
            documents.append(Document.of(whole.shown(mask), whole.query))
            labels.append(np.where(own, label, -1))
            weights.append(own * weight * rows.weights[row, target])
            wholes.append(row)
    more: Any = {"labels": np.vstack(labels), "weights": np.vstack(weights)}
    return replace(rows, documents=documents, wholes=np.array(wholes, int), **more)


def taught_by_marks(rows: Rows) -> Rows:
    """The rows without their shortcuts, and with the parts of the marked texts added."""
    if shortcuts := _shortcuts(rows, partial_marks(rows)):
        one, many = "goes with a class but is not marked", "go with a class but are not marked"
        log.info("%s %s, and so not learned from.", listing(shortcuts), agreeing(len(shortcuts), one, many))
        hidden = Redaction(shortcuts).seen
        train = [each if each.is_correction else hidden(each) for each in rows.listed(rows.train)]
        # The dev texts keep their shortcuts, so the final fit must do without them.
        rows = replace(rows, documents=[*train, *rows.listed(rows.dev)], refits=False)
    return _with_parts(rows)
