"""What a model says of texts: logits, verdicts, evidence and rankings. Decoders make rationales of these."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from agr_jax.core.facts import Target
from agr_jax.core.redaction import Redaction, seen_mask
from agr_jax.core.settings.groups import DecoderSettings
from agr_jax.inference.budget import Budget
from agr_jax.inference.calibration import Calibration, log_softmax
from agr_jax.inference.evidence import evidence_of, log_odds, log_odds_directions
from agr_jax.inference.familiarity import least_to_answer
from agr_jax.inference.hiding import Hiding, whole_ranking
from agr_jax.inference.protocol import Documents, Masks, Ranker, Ranking, Scorer
from agr_jax.inference.removals import Removal, of_strongest
from agr_jax.inference.words import with_words

_IMPOSSIBLE = -1e9  # This logit rules a class out. It is finite, so that differences of logits are never NaN.

# What a model returns. The logits of the last two only order the classes, and stand for no probability.
Gives = Literal["probabilities", "scores", "labels"]


@dataclass(frozen=True, eq=False)
class Reader(ABC):
    """A scorer that gives the verdicts and a ranker that orders the tokens, with how a user asked to read.

    Attributes:
        only_target: the one target that is read, whose records then have no axis of targets; or None for all.
        selects_first: whether the ranker is a generator, which needs no evidence.
        coverage: the share of ordinary texts on which it does not abstain.
        label, versus: the class to explain in place of the verdict, and the one class to set it against.
        keywords: gives each word's share in a short text's meaning. The evidence then goes by those too.
        budget: for a scorer that can only be asked, whose evidence is then searched for.
        redaction: what it sees of a text.
        finds_flips: whether a result has `flip`, which no score needs.
        gives: what the model behind the scorer returns.
    """

    scorer: Scorer
    targets: tuple[Target, ...]
    ranker: Ranker
    calibration: Calibration
    multi_label: bool = False
    only_target: int | None = None
    selects_first: bool = False
    coverage: float = DecoderSettings.coverage
    label: int | None = None
    versus: int | None = None
    keywords: Callable[[Documents], Iterable[np.ndarray]] | None = None
    budget: Budget | None = None
    redaction: Redaction = field(default_factory=Redaction)
    finds_flips: bool = True
    gives: Gives = "probabilities"

    @property
    @abstractmethod
    def unit(self) -> str:
        """What a rationale is made of: "token" or "sentence"."""

    @property
    @abstractmethod
    def reads_whole(self) -> bool:
        """Whether the label comes from the whole text, and not from the rationale."""

    @property
    def has_probabilities(self) -> bool:
        return self.gives == "probabilities"

    @property
    def target_names(self) -> tuple[str, ...]:
        """Empty where texts have a single label."""
        return tuple(target.name for target in self.targets if target.name)

    @cached_property
    def thresholds(self) -> np.ndarray:
        return self.calibration.thresholds()

    @cached_property
    def bars(self) -> tuple[float, float]:
        """The least familiarity and confidence at which it answers."""
        return least_to_answer(self.calibration.bars, self.coverage)

    @cached_property
    def _hiding(self) -> Hiding:
        return Hiding(self.redaction)

    def _seen(self, documents: Documents) -> Documents:
        return self._hiding(documents)[0] if self.redaction else documents

    @cached_property
    def _has_class(self) -> np.ndarray:
        sizes = np.array([len(target.classes) for target in self.targets])
        return np.arange(sizes.max()) < sizes[:, None]

    def logits(
        self, documents: Documents, masks: Masks | None = None, by: Scorer | None = None
    ) -> np.ndarray:
        """[N, A, C] log-probabilities before calibration, from the masks or the whole texts.

        `by` is another scorer of the same targets, to ask in place of its own.
        """
        if not len(documents):
            return np.zeros((0, *self._has_class.shape))
        if self.redaction:
            documents, places = self._hiding(documents)
            masks = masks and [*map(seen_mask, masks, places)]
        return self.normalised((by or self.scorer)(documents, masks or documents.whole()), documents)

    def normalised(self, logits: np.ndarray, documents: Documents) -> np.ndarray:
        possible = self._has_class
        if self.multi_label:  # A text without a token has none of the labels.
            has_tokens = np.array([bool(document.tokens) for document in documents])
            possible = np.stack([np.ones_like(has_tokens), has_tokens], axis=1)[:, None]
        return log_softmax(np.where(possible, np.asarray(logits, np.float64), _IMPOSSIBLE))

    def verdicts(self, documents: Documents, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The [N, A] classes and the [N, A, C] probabilities that `logits` stand for."""
        at = documents.folds[:, None], np.arange(len(self.targets))
        shifted = logits + self.calibration.shifts_for(*at, logits.shape[-1])
        return shifted.argmax(axis=-1), self.calibration.probabilities(logits, *at)

    def logits_for(
        self, documents: Documents, targets: np.ndarray, rows: np.ndarray, masks: Masks
    ) -> np.ndarray:
        """[rows, C]: `logits` of some of the documents, each for its target."""
        return self.logits(documents.take(rows), masks)[np.arange(len(rows)), targets[rows]]

    def explained_classes(self, verdicts: np.ndarray) -> np.ndarray:
        return verdicts if self.label is None else np.full_like(verdicts, self.label)

    def leads(self, logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """[N]: the log-odds of each row's class. With labels alone, gaining the label counts as 1."""
        found = log_odds(logits, classes, self.versus)
        return np.sign(found) / 2 if self.gives == "labels" else found

    def evidence(
        self, documents: Documents, targets: np.ndarray, whole: np.ndarray, classes: np.ndarray
    ) -> tuple[list[np.ndarray], list[list[Removal]]]:
        """What each token adds to the calibrated log-odds of its text's class. `whole` are [N, C] logits.

        The removals that were tried for it are given too.
        """
        scales, logits_of = (
            self.calibration.scales[documents.folds, targets, None],
            partial(self.logits_for, documents, targets),
        )

        def leads(rows: Any, logits: Any) -> np.ndarray:
            return self.leads(scales[rows] * logits, classes[rows])

        if self.budget:
            return self.budget.evidence(logits_of, leads, documents, self.unit)
        directions = scales * log_odds_directions(scales * whole, classes, self.versus)
        found = [own.astype(float) for own in evidence_of(self.scorer, documents, targets, directions)]
        tried = of_strongest(logits_of, documents, found)
        if flat := [(row, *each) for row, own in enumerate(tried) for each in own]:
            rows, masks, logits = map(list, zip(*flat, strict=True))
            for row, mask, fall in zip(
                rows, masks, leads(rows, whole[rows]) - leads(rows, logits), strict=True
            ):
                found[row][mask] = fall
        if self.keywords:
            found = with_words(found, documents, self.keywords(documents), self.logits, leads, targets, whole)
        return found, tried

    def rankings(self, documents: Documents, targets: np.ndarray) -> list[Ranking]:
        """Ranks the tokens for decoding by share: by the generator, or else by the verdict's evidence."""
        if self.redaction:
            seen, places = self._hiding(documents)
            return [*map(whole_ranking, replace(self, redaction=Redaction()).rankings(seen, targets), places)]
        if self.selects_first:
            return self.ranker(documents, targets, None)
        logits, own = self.logits(documents), (np.arange(len(targets)), targets)
        classes = np.ones_like(targets) if self.multi_label else self.verdicts(documents, logits)[0][own]
        return self.ranker(documents, targets, self.evidence(documents, targets, logits[own], classes)[0])
