"""Cuts texts into the pieces that a page highlights, by which target or person selected each."""

from collections.abc import Mapping
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from agr_jax.core.documents import YES, Document
from agr_jax.core.masks import spans_of
from agr_jax.evaluation import metrics
from agr_jax.inference.results import Result, TargetResult


class Piece(NamedTuple):
    text: str
    within: list[int]  # the targets whose rationales it is in
    opening: list[int]  # those of `within` whose span starts at this piece
    marked: bool  # whether a person marked it
    against: list[int]  # the targets whose verdicts it speaks against


class ShownVerdict(NamedTuple):
    label: str | None
    predicted: str
    probability: float | None
    f1: float | None
    runner_up: tuple[str, float | None] | None
    no_evidence: bool

    @property
    def wrong(self) -> bool:
        return self.label is not None and self.label != self.predicted


class TextView(NamedTuple):
    name: str
    query: str | None
    pieces: list[Piece]
    verdicts: dict[int, ShownVerdict]  # by target; for multi-label data, of the labels predicted or given
    classes: list[str]  # the values that the page's filter by class matches
    abstains: bool = False

    @property
    def errors(self) -> list[str]:
        """The values that the page's filter by outcome matches, such as "wrong" or "abstains"."""
        each = self.verdicts.values()
        found = ["wrong"] if any(own.wrong for own in each) else ["right"] * any(own.label for own in each)
        has_missed = any(own.f1 is not None and own.f1 < 0.5 for own in each)
        return found + ["abstains"] * self.abstains + ["missed"] * has_missed


def pieces_of(
    document: Document, masks: Mapping[int, np.ndarray], against: Mapping[int, np.ndarray] | None = None
) -> list[Piece]:
    """Cuts the whole text into runs of characters that are highlighted alike."""
    text, offsets = document.text, document.offsets
    each, count = [*masks.values(), *(against or {}).values()], 1 + len(masks)
    looks = np.zeros((len(text) + 1, 1 + len(each)), bool)  # The extra row is `looks[-1]`, before the text.
    for column, spans in enumerate((document.rationale or (), *map(spans_of, each))):
        for start, end in spans:
            looks[offsets[start][0] : offsets[end - 1][1], column] = True
    changes, targets = np.flatnonzero((looks[1:] != looks[:-1]).any(axis=1)) + 1, np.array([*masks], int)
    pieces = []
    for start, end in pairwise(sorted({0, *changes.tolist(), len(text)})):
        look, begins = looks[start], looks[start] > looks[start - 1]
        within, opening = targets[look[1:count]].tolist(), targets[begins[1:count]].tolist()
        opposed = [*compress(against or (), look[count:])]
        pieces.append(Piece(text[start:end], within, opening, bool(look[0]), opposed))
    return pieces


def class_of(prediction: TargetResult) -> str | None:
    """Returns the row's own label, spelled as the model's class of that name if there is one."""
    label = prediction.document.label
    return label and next((name for name in prediction.classes if name.casefold() == label.casefold()), label)


def _verdict(own: TargetResult) -> ShownVerdict:
    gold = None if own.no_evidence else own.gold  # The scores skip such texts too.
    f1 = None if gold is None else metrics.token_scores([own.mask], [gold])["f1"]
    runner_up = own.runner_up if own.findings else None
    return ShownVerdict(class_of(own), own.label, own.probability, f1, runner_up, own.no_evidence)


def told_of(result: Result) -> dict[int, TargetResult]:
    """Returns the predictions by target. Multi-label data keeps only the labels predicted or given."""
    each = {target: result.of(target) for target in sorted(result.rationales)}
    if not result.lists_labels:
        return each
    return {target: own for target, own in each.items() if YES in (own.label, own.document.label)}


def view_of(number: int, result: Result, target: int | None) -> TextView:
    """Shows one target's rationale beside the human one, or every target's rationale if `target` is None."""
    each = told_of(result) if target is None else {target: result.of(target)}
    names = result.explainer.target_names
    verdicts = {place: _verdict(own) for place, own in each.items()}
    classes = [own.label or own.predicted for own in verdicts.values()]
    if target is not None:
        document = each[target].document
    else:
        document, both = result.document.unmarked(), [*zip(each, classes, strict=True)]
        classes = [f"{names[place]}: {label}" for place, label in both]
        if result.lists_labels:
            classes = [names[place] for place, label in both if label == YES]
            each = {place: own for place, own in each.items() if own.label == YES}
    against = {place: own.findings.against for place, own in each.items() if own.findings}
    pieces = pieces_of(document, {place: own.mask for place, own in each.items()}, against)
    abstains = result.explainer.reads_whole and result.abstains
    return TextView(document.id or str(number), document.query, pieces, verdicts, classes, abstains)
