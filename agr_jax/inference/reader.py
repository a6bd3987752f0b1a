"""What a model is made of, and what it says of texts: logits and verdicts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import is_
from typing import Literal

import numpy as np

from agr_jax.core.facts import Target
from agr_jax.core.redaction import Redaction, seen_mask
from agr_jax.core.settings.groups import DecoderSettings
from agr_jax.inference.budget import Budget
from agr_jax.inference.calibration import Calibration, least_to_answer, log_softmax
from agr_jax.inference.decoders import Share, Sufficient
from agr_jax.inference.protocol import Documents, Masks, Ranker, Scorer

_IMPOSSIBLE = -1e9  # This logit rules a class out. It is finite, so that differences of logits are never NaN.

# What a model returns. The logits of the last two only order the classes, and stand for no probability.
Gives = Literal["probabilities", "scores", "labels"]
Places = np.ndarray | None  # where a text's tokens are in what a model sees, as `Redaction.mapped` has it


@dataclass(frozen=True, eq=False)
class Reader:
    """A scorer that gives the verdicts and a ranker that orders the tokens, with how a user asked to read.

    Attributes:
        share, sufficient: its two decoders, which say how many of the ranked tokens to take.
        decode: the name of the one in use.
        only_target: the one target that is read, whose records then have no axis of targets; or None for all.
        selects_first: whether the ranker is a generator, which needs no evidence.
        coverage: the share of ordinary texts on which it does not abstain.
        label, versus: the class to explain in place of the verdict, and the one class to set it against.
        keywords: gives each word's share in a short text's meaning. The evidence then goes by those too.
        least_checked: a token is really removed only if it has this share of its text's estimated evidence.
        budget: for a scorer that can only be asked, whose evidence is then searched for.
        redaction: what it sees of a text.
        finds_flips: whether a result has `flip`, which no score needs.
        gives: what the model behind the scorer returns.
    """

    scorer: Scorer
    targets: tuple[Target, ...]
    ranker: Ranker
    calibration: Calibration
    share: Share
    sufficient: Sufficient
    decode: str = "sufficient"
    multi_label: bool = False
    only_target: int | None = None
    selects_first: bool = False
    coverage: float = DecoderSettings.coverage
    label: int | None = None
    versus: int | None = None
    keywords: Callable[[Documents], Iterable[np.ndarray]] | None = None
    least_checked: float = 0.0
    budget: Budget | None = None
    redaction: Redaction = field(default_factory=Redaction)
    finds_flips: bool = True
    gives: Gives = "probabilities"

    @property
    def decoder(self) -> Share | Sufficient:
        return self.share if self.decode == "share" else self.sufficient

    @property
    def unit(self) -> str:
        """What a rationale is made of: "token" or "sentence"."""
        return self.decoder.unit

    @property
    def reads_whole(self) -> bool:
        """Whether the label comes from the whole text, and not from the rationale."""
        return self.decoder.reads_whole

    @property
    def read_targets(self) -> Sequence[int]:
        return range(len(self.targets)) if self.only_target is None else [self.only_target]

    @property
    def lists_labels(self) -> bool:
        """Whether an answer is the labels that are present."""
        return self.multi_label and self.only_target is None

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

    def _all_seen(self, documents: Documents) -> tuple[Documents, list[Places]]:
        each = [*map(self.redaction.mapped, documents)]
        seen = [own for own, _ in each]
        # If nothing is hidden, the same Documents are returned, so that their cache is reused.
        return documents if all(map(is_, seen, documents)) else Documents(seen), [own for _, own in each]

    def seen(self, documents: Documents) -> tuple[Documents, list[Places]]:
        """What the model sees of the documents, and where each one's tokens are in that."""
        if not self.redaction:
            return documents, [None] * len(documents)
        seen, places = documents.prepared(self._all_seen)
        return seen.take(documents.rows), [places[row] for row in documents.rows]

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
            documents, places = self.seen(documents)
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

    def logits_for(self, documents: Documents, targets: np.ndarray, masks: Masks) -> np.ndarray:
        """[N, C]: each document's `logits` for its one of the [N] `targets`."""
        return self.logits(documents, masks)[np.arange(len(targets)), targets]
