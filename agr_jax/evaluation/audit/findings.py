"""An audit, as the dictionary that docs/audit.md describes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from agr_jax.config import Config
from agr_jax.core.copies import copies_of
from agr_jax.core.documents import Document, placed, quoted
from agr_jax.core.progress import working
from agr_jax.core.redaction import Redaction, on_own_tokens
from agr_jax.data.corpus import Corpus
from agr_jax.data.labels import checked_classes
from agr_jax.evaluation.audit import shortcuts, wrong_labels
from agr_jax.evaluation.audit.held_out import HeldOut, held_out
from agr_jax.inference.evidence import evidence_of
from agr_jax.inference.protocol import Documents
from agr_jax.inference.spans import by_evidence, shapes_of
from agr_jax.inference.sufficient import Order
from agr_jax.models.default.fitting.start import checked_default

Found = dict[str, Any]

_LISTED = 0.1  # The list of doubtful labels has room for this share of all labels.
_FEWEST_LISTED = 50  # In a small file it has room for this many.
_BEYOND_ESTIMATE = 1.5  # It holds this many times the estimated wrong labels, since some listed are right.
_OF_EVIDENCE = 0.06  # The encoder gets this share of its budget for evidence. Later rows use the n-grams.


def _evidence(
    found: HeldOut, rows: np.ndarray, targets: np.ndarray, suggested: np.ndarray
) -> Iterator[np.ndarray]:
    """The mask of each row's best words for the suggested class, against the one that it has."""
    classes = np.eye(found.parts["ngrams"].shape[-1])
    directions = classes[suggested] - classes[found.labels[rows, targets]]
    tokens = np.cumsum([len(found.documents[row].tokens) for row in rows])
    count = np.searchsorted(tokens, max(_OF_EVIDENCE * found.budget, min(found.budget / 4, 20_000)))
    for explainer, part in ((found.explainer, slice(count)), (found.linear, slice(count, None))):
        if documents := Documents([*found.documents.take(rows[part])]):
            evidence = evidence_of(explainer.scorer, documents, targets[part], directions[part])
            each = by_evidence(documents, targets, evidence), evidence, documents.prepared(shapes_of)
            for ranking, own, shape in zip(*each, strict=True):
                yield Order.of(ranking.priorities(), own, shape, by_sentence=False).first_mask()


def _label_issues(
    found: HeldOut,
    doubts: wrong_labels.Doubts,
    examples: Sequence[tuple[int, Document]],
    redaction: Redaction,
) -> Iterator[Found]:
    rows, targets = np.nonzero(doubts.predicted != found.labels)
    columns = 1 if found.explainer.multi_label else found.labels.shape[1]
    order = np.argsort(-doubts.scores[rows, targets], kind="stable")
    most = max(_FEWEST_LISTED, _LISTED * columns * len(examples), _BEYOND_ESTIMATE * doubts.scores.sum())
    order = order[: int(most)]
    rows, targets = rows[order], targets[order]
    masks = _evidence(found, rows, targets, doubts.suggested[rows, targets])
    for row, target, mask in zip(rows.tolist(), targets.tolist(), masks, strict=True):
        (number, document), (name, classes, *_) = examples[row], found.explainer.targets[target]
        places = placed(document.offsets, on_own_tokens(mask, redaction.mapped(document)[1]))
        yield {
            "row": number,
            "line": document.line or None,
            "text": document.text,
            **({"target": name} if name else {}),
            "label": classes[found.labels[row, target]],
            "suggested": classes[doubts.suggested[row, target]],
            "score": round(float(doubts.scores[row, target]), 6),
            "spans": quoted(document.text, places),
        }


def _confused(found: HeldOut, doubts: wrong_labels.Doubts) -> Iterator[Found]:
    for target, (name, classes, *_) in enumerate(found.explainer.targets):
        given = found.labels[:, target], doubts.predicted[:, target], len(classes)
        for *two, one, other in wrong_labels.confused_pairs(*given) if len(classes) > 2 else ():
            about = {"target": name} if name else {}
            yield {**about, "classes": [classes[n] for n in two], "rows": [one, other]}


def _differ(documents: Sequence[Document]) -> bool:
    """Whether the documents' labels disagree. A missing label disagrees with none."""
    labelled = [each for each in documents if each.is_labelled]
    names = {name for each in labelled for name, _ in each.classes}
    return any(len({each.label_of(name) for each in labelled} - {None}) > 1 for name in names)


def _member(document: Document, split: str) -> Found:
    label = document.label if document.labels is None else dict(document.classes)
    return {"split": split, "line": document.line or None, "text": document.text, "label": label}


def _duplicates(every: Sequence[Document], splits: Sequence[str], count: int) -> list[Found]:
    """The groups of copies that have one of the first `count` documents."""
    found, groups = [], defaultdict[int, list[int]](list)
    for place, number in enumerate(copies_of(every).tolist()):
        groups[number] += [place] if every[place].tokens else []
    for places in groups.values():
        if len(places) > 1 and (rows := [place for place in places if place < count]):
            members = [_member(every[place], splits[place]) for place in places]
            group: Found = {"rows": rows, "labels_differ": _differ([every[n] for n in places])}
            found.append(group | {"across_splits": len({splits[n] for n in places}) > 1, "members": members})
    return sorted(found, key=lambda group: (not group["labels_differ"], not group["across_splits"]))


def audited(
    config: Config, name: str, examples: Sequence[Document], others: Sequence[Document], splits: Sequence[str]
) -> Found:
    """Audits `examples`. `others` are other files' rows, searched only for copies. `splits` covers both."""
    redaction = Redaction.of(checked_default(config))
    seen = {
        row: own for row, own in enumerate(map(redaction.seen, examples)) if own.tokens and own.is_labelled
    }
    rows = [*seen.values()]
    found = held_out(config, Corpus(name, False, rows, [], [], checked_classes(rows, name), {}, ""))
    with working("Ranking the labels"):
        doubts = wrong_labels.doubts(found)
        issues = [*_label_issues(found, doubts, [(row, examples[row]) for row in seen], redaction)]
    with working("Trying the phrases, and looking for copies"):
        cues, copies = shortcuts.of_data(found), _duplicates([*examples, *others], splits, len(examples))
    about = {"examples": len(examples), "estimated_wrong": round(doubts.scores.sum()), "label_issues": issues}
    return about | {"confused": [*_confused(found, doubts)], "cues": cues, "duplicates": copies}
