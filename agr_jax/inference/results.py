"""What a model made of a text, as arrays. Each output format converts only what it prints."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document, placed, quoted
from agr_jax.core.levels import from_levels
from agr_jax.core.masks import mask_of
from agr_jax.core.redaction import on_own_tokens
from agr_jax.core.tokenizer import is_word
from agr_jax.inference.calibration import confidence
from agr_jax.inference.explanation import Explanation
from agr_jax.inference.findings import Findings
from agr_jax.inference.reader import Gives, Places, Reader


class Rationale(NamedTuple):
    mask: np.ndarray  # [T] bool
    scores: np.ndarray  # [T]
    findings: Findings | None  # None unless the label comes from the whole text

    def on_own_tokens(self, places: Places) -> "Rationale":
        """On the user's tokens. Ignored ones rank last, and a secret's tokens share its evidence."""
        if places is None:
            return self
        if own := self.findings:
            own = own._replace(
                evidence=on_own_tokens(own.evidence, places) / np.bincount(places + 1)[places + 1],
                against=on_own_tokens(own.against, places),
                flip=own.flip and own.flip._replace(mask=on_own_tokens(own.flip.mask, places)),
            )
        lowest = from_levels(np.zeros(1, int))[0]
        return Rationale(on_own_tokens(self.mask, places), on_own_tokens(self.scores, places, lowest), own)


class TargetResult(NamedTuple):
    """For one text and one target."""

    document: Document  # with that target's label and human rationale alone
    mask: np.ndarray  # [T] bool
    scores: np.ndarray  # [T]
    findings: Findings | None
    probabilities: np.ndarray  # [C]. Unless the model `gives` probabilities, they only order the classes.
    classes: Sequence[str]
    choice: int  # the explained class, as an index into `classes`
    threshold: float | None = None  # for multi-label data, on the probability of `yes`
    predicted: int | None = None  # the verdict, if the user named the class to explain
    gives: Gives = "probabilities"

    @property
    def gold(self) -> np.ndarray | None:
        """[T] bool: the human rationale, where there is one."""
        spans = self.document.rationale
        return None if spans is None else mask_of(spans, len(self.mask))

    @property
    def label(self) -> str:
        return self.classes[self.choice]

    def _reported(self, probability: Any) -> float | None:
        return round(float(probability), 6) if self.gives == "probabilities" else None

    @property
    def probability(self) -> float | None:
        return self._reported(self.probabilities[self.choice])

    @property
    def no_evidence(self) -> bool:
        """Whether the verdict has no rationale, because it rests on nothing pointing to another class."""
        return self.findings is not None and self.predicted in (None, self.choice) and not self.mask.any()

    @property
    def runner_up(self) -> tuple[str, float | None] | None:
        """The likeliest other class, and its probability. A label alone does not tell which that is."""
        if self.gives == "labels":
            return None
        place = int(np.argmax(np.where(np.arange(len(self.classes)) == self.choice, -1, self.probabilities)))
        return self.classes[place], self._reported(self.probabilities[place])

    def runner_up_field(self) -> dict[str, Any]:
        other = self.runner_up
        return {"runner_up": other and {"label": other[0], "probability": other[1]}}

    def places(self, mask: np.ndarray | None = None) -> list[tuple[int, int]]:
        """The spans of the rationale, or of another mask, as character offsets."""
        mask = self.mask if mask is None else mask
        return placed(self.document.offsets, mask) if np.count_nonzero(mask) else []

    def _spans(self, mask: np.ndarray) -> list[dict[str, Any]]:
        return quoted(self.document.text, self.places(mask))

    def verdict(self) -> dict[str, Any]:
        threshold = {} if self.threshold is None else {"threshold": self._reported(self.threshold)}
        return {"label": self.label, "probability": self.probability, **threshold}

    def fields(self) -> dict[str, Any]:
        """Its part of a record."""
        found = {
            "mask": self.mask.astype(np.uint8).tolist(),
            "scores": self.scores.tolist(),
            **self.verdict(),
            **({} if self.predicted is None else {"predicted": self.classes[self.predicted]}),
            "spans": self._spans(self.mask),
        }
        if self.findings is None:
            return found
        evidence, against, alone, without, flip = self.findings
        return found | {
            "evidence": (evidence.astype(float).round(4) + 0.0).tolist(),
            "against": self._spans(against),
            "no_evidence": self.no_evidence,
            **self.runner_up_field(),
            "alone": self._reported(alone[self.choice]),
            "without": self._reported(without[self.choice]),
            "flip": flip and {"spans": self._spans(flip.mask), "label": self.classes[flip.choice]},
        }


class Result(NamedTuple):
    """The result for one text and all targets. Under --decode=share, a verdict needs a rationale to hold."""

    explainer: Reader
    document: Document
    choices: np.ndarray  # [A]
    probabilities: np.ndarray  # [A, C]
    rationales: Mapping[int, Rationale]  # by target
    familiarity: float | None = None

    @property
    def has_word(self) -> bool:
        return any(map(is_word, self.explainer.redaction.seen(self.document).tokens))

    @property
    def abstains(self) -> bool:
        return not (self.passes(*self.explainer.bars) and self.has_word)

    def passes(self, strange: float, unsure: float) -> bool:
        """Whether the text is familiar enough, and its answer sure enough, for these bars."""
        if self.familiarity is None:
            return True
        return self.familiarity >= strange and (not unsure or bool(confidence(self.probabilities) >= unsure))

    def of(self, target: int) -> TargetResult:
        return self._prediction(target, self.rationales[target])

    def _prediction(self, target: int, rationale: Rationale) -> TargetResult:
        explainer, (name, classes, *_) = self.explainer, self.explainer.targets[target]
        return TargetResult(
            self.document.of_target(name),
            *rationale,
            self.probabilities[target, : len(classes)],
            classes,
            int(self.choices[target]) if explainer.label is None else explainer.label,
            float(explainer.thresholds[self.document.fold, target]) if explainer.multi_label else None,
            None if explainer.label is None else int(self.choices[target]),
            explainer.gives,
        )

    @property
    def lists_labels(self) -> bool:
        return self.explainer.lists_labels

    def shown_targets(self) -> dict[str, int]:
        """The place of each target in `shown`."""
        targets, asked = self.explainer.targets, self.explainer.only_target
        if self.lists_labels:
            return dict(sorted((targets[a].name, a) for a in np.flatnonzero(self.choices).tolist()))
        return {target.name: a for a, target in enumerate(targets)} if asked is None else {"": asked}

    def shown(self) -> dict[str, TargetResult]:
        """The targets that its record shows, by name. A target that is read alone has the name ""."""
        return {name: self.of(target) for name, target in self.shown_targets().items()}

    def answer(self) -> Any:
        """What `predict` gives: a label, a label for each column, or the labels that are present."""
        targets = self.explainer.targets
        labels = {name: targets[a].classes[self.choices[a]] for name, a in self.shown_targets().items()}
        return [*labels] if self.lists_labels else labels.get("", labels)

    def _record(self, about: Mapping[str, Any], each: Mapping[str, Any]) -> Explanation:
        record = Explanation(**about, **{"labels": [*each]} if self.lists_labels else {})
        record.update(each.get("", {"targets": each}))
        if self.familiarity is not None:
            record["familiarity"] = float(f"{self.familiarity:.6g}")
        if self.explainer.reads_whole:
            record["abstain"] = self.abstains
        return record

    def record(self) -> Explanation:
        document = self.document
        about = {} if document.query is None else {"query": document.query}
        each = {name: Explanation(own.fields()) for name, own in self.shown().items()}
        return self._record({**about, "text": document.text, "tokens": [*document.tokens]}, each)

    def verdict(self) -> Explanation:
        """The part of its record that needs no rationale."""
        each = {}
        for name, target in self.shown_targets().items():
            own = self._prediction(target, Rationale(np.zeros(0, bool), np.zeros(0), None))
            each[name] = own.verdict() | own.runner_up_field()
        return self._record({}, each)

    def on_own_tokens(self, explainer: Reader, document: Document, places: Places) -> "Result":
        """For the user's document, of which the model saw this result's."""
        rationales = {target: own.on_own_tokens(places) for target, own in self.rationales.items()}
        return self._replace(explainer=explainer, document=document, rationales=rationales)
