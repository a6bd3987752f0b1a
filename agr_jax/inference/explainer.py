"""A model in memory, and the one path from a text to its result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from agr_jax.core.documents import YES, Document
from agr_jax.core.errors import AgrError, as_typed
from agr_jax.core.facts import Target
from agr_jax.core.levels import from_levels
from agr_jax.core.overlapping import overlapped
from agr_jax.core.redaction import Redaction, seen_mask
from agr_jax.core.wording import listing, matching
from agr_jax.inference.budget import Budget
from agr_jax.inference.calibration import Calibration, log_softmax
from agr_jax.inference.decoders import Decoder, Share, Sufficient
from agr_jax.inference.evidence import evidence_of, log_odds, log_odds_directions
from agr_jax.inference.familiarity import familiarity, typicality_of
from agr_jax.inference.findings import findings_of
from agr_jax.inference.hiding import Hiding, whole_ranking, whole_rationales
from agr_jax.inference.history import History
from agr_jax.inference.protocol import Documents, Masks, Ranker, Ranking, Scorer
from agr_jax.inference.removals import Removal, of_strongest
from agr_jax.inference.results import Rationale, Result
from agr_jax.inference.shares import ShareTable
from agr_jax.inference.spans import by_evidence
from agr_jax.inference.words import with_words
from agr_jax.settings.groups import DecoderSettings, FileSettings, MethodSettings

_IMPOSSIBLE = -1e9  # finite, so that differences are
# A stream holds three chunks at most.
_CHUNK_TOKENS, _CHUNK_TEXTS, _CHUNK_LOGITS = 200_000, 8192, 2**21
_FIRST_SHARE = 1 / 1024  # of a chunk, so that a command prints its first records at once
_SEARCHED_TEXTS = 32


@dataclass(frozen=True, eq=False)
class Explainer:
    """A scorer gives the verdicts, a ranker orders the tokens, and a decoder says how many to take.

    Attributes:
        share, sufficient: its two decoders.
        decode: the name of the one in use.
        paired: whether each text needs a query.
        only_target: the one target that is read, whose records then have no axis of targets; or None for all.
        selects_first: whether the ranker is a generator, which needs no evidence.
        coverage: the share of ordinary texts on which it does not abstain.
        label, versus: the class to explain in place of the verdict, and the one class to set it against.
        keywords: gives each word's share in a short text's meaning. The evidence then goes by those too.
        budget: for a scorer that can only be asked, whose evidence is then searched for.
        redaction: what it sees of a text.
        finds_flips: whether a result has `flip`, which no score needs.
    """

    scorer: Scorer
    targets: tuple[Target, ...]
    ranker: Ranker
    share: Share
    sufficient: Sufficient
    calibration: Calibration
    decode: str = "sufficient"
    multi_label: bool = False
    paired: bool = False
    only_target: int | None = None
    history: History | None = None
    selects_first: bool = False
    coverage: float = DecoderSettings.coverage
    label: int | None = None
    versus: int | None = None
    keywords: Callable[[Documents], Iterable[np.ndarray]] | None = None
    budget: Budget | None = None
    redaction: Redaction = field(default_factory=Redaction)
    finds_flips: bool = True
    # In place of a history:
    name: str = ""
    files: FileSettings = field(default_factory=FileSettings)  # how a file of texts is read

    @classmethod
    def of(cls, scorer: Scorer, targets: Sequence[Target], **fields: Any) -> "Explainer":
        """With nothing fitted. Any of the other attributes may be given."""
        targets = tuple(targets)
        usual: dict[str, Any] = {
            "ranker": by_evidence,
            "share": Share([MethodSettings.sparsity] * len(targets)),
            "sufficient": Sufficient(),
            "calibration": Calibration.neutral(len(targets)),
            "only_target": None if targets[0].name else 0,
        }
        return cls(scorer, targets, **usual | fields)

    def __str__(self) -> str:
        return as_typed(self.history.path) if self.history else self.name or "The model"

    @property
    def decoder(self) -> Decoder:
        return self.share if self.decode == "share" else self.sufficient

    @property
    def target_names(self) -> tuple[str, ...]:
        """Empty where texts have a single label."""
        return tuple(target.name for target in self.targets if target.name)

    @property
    def read_targets(self) -> Sequence[int]:
        return range(len(self.targets)) if self.only_target is None else [self.only_target]

    @property
    def finds_labels_first(self) -> bool:
        """Whether one reading tells which labels are present, so that only those need a rationale."""
        return self.multi_label and self.only_target is None and self.decoder.reads_whole

    @property
    def calibrates_on_input(self) -> bool:
        return self.decode == "share" and not self.share.tables

    @cached_property
    def thresholds(self) -> np.ndarray:
        return self.calibration.thresholds()

    def with_options(
        self,
        sparsity: float | None = None,
        calibrate: str = "dev",
        decode: str | None = None,
        unit: str | None = None,
        target: str | None = None,
        label: str | None = None,
        versus: str | None = None,
        coverage: float | None = None,
    ) -> "Explainer":
        """A copy that is read as a user asks. None leaves a choice as it is."""
        check_calibrate(calibrate)
        share, declared = self.share, DecoderSettings.declared() | MethodSettings.declared()
        decode = decode and declared["decode"].checked(decode)
        if sparsity is not None or calibrate == "input":  # whoever gives either means a share
            if decode == "sufficient":
                raise AgrError(
                    "--sparsity and --calibrate=input go with --decode=share. Leave one of them out."
                )
            decode = "share"
        if sparsity is not None:
            share = replace(share, sparsities=[declared["sparsity"].checked(sparsity)] * len(self.targets))
        unit = declared["unit"].checked(unit or share.unit)
        if label is not None or versus is not None:
            if decode == "share":
                raise AgrError("--label and --versus go with --decode=sufficient, and no --sparsity.")
            decode = "sufficient"
        if label is not None and self.multi_label and target is None and self.only_target is None:
            target, label = label, YES
        changed = replace(
            self,
            coverage=self.coverage if coverage is None else declared["coverage"].checked(coverage),
            share=replace(share, unit=unit, tables={} if calibrate == "input" else share.tables),
            sufficient=replace(self.sufficient, unit=unit),
            decode=decode or self.decode,
            only_target=self.only_target if target is None else self._place_of(target),
        )
        asked = {"label": label, "versus": versus}
        classes: Any = {
            flag: changed._class_of(flag, name) for flag, name in asked.items() if name is not None
        }
        if len({*classes.values()}) < len(classes):
            raise AgrError("--label and --versus name the same class. Give two different ones.")
        return replace(changed, **classes)

    def _class_of(self, flag: str, name: object) -> int:
        if self.only_target is None:
            raise AgrError(
                f"{self} has several targets, and --{flag} is a class of one. Name it with --target."
            )
        classes = self.targets[self.only_target].classes
        if found := matching(classes, str(name)):
            return classes.index(found[0])
        raise AgrError(f"--{flag}={name!s:.40} is not a class. Choose from {listing(classes, 50)}.")

    def with_tables(self, tables: Mapping[str, Sequence[ShareTable]]) -> "Explainer":
        share, start = replace(self.share, tables=tables), self.sufficient.start
        return replace(self, share=share, sufficient=replace(self.sufficient, start=start and share))

    def _place_of(self, name: str) -> int:
        if found := matching(self.target_names, str(name)):
            return self.target_names.index(found[0])
        names = listing(self.target_names, 50)
        remedy = f"Choose from {names}." if names else "It has one label: leave --target out."
        raise AgrError(f"{self} has no target {name!r:.40}. {remedy}")

    def require_pairs(self, given: str) -> None:
        """For a query that the user gave by name, which must not be passed over."""
        if not self.paired:
            raise AgrError(f"{self} was trained without queries. Leave {given} out.")

    def checked(self, documents: Sequence[Document]) -> Documents:
        """Refuses documents that it cannot read."""
        if self.paired and any(document.query is None for document in documents):
            raise AgrError(
                f"{self} was trained on pairs, so each text needs its query. Give --query with --text, a "
                "file's column with --query_column, or queries= in Python."
            )
        return Documents(documents)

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
        if self.multi_label:  # a text without a token has none of the labels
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
            return log_odds(scales[rows] * logits, classes[rows], self.versus)

        if self.budget:
            return self.budget.evidence(logits_of, leads, documents, self.decoder.unit)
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
        """For selecting by share. Without a generator, they go by the evidence for the verdict."""
        if self.redaction:
            seen, places = self._hiding(documents)
            return [*map(whole_ranking, replace(self, redaction=Redaction()).rankings(seen, targets), places)]
        if self.selects_first:
            return self.ranker(documents, targets, None)
        logits, own = self.logits(documents), (np.arange(len(targets)), targets)
        classes = np.ones_like(targets) if self.multi_label else self.verdicts(documents, logits)[0][own]
        return self.ranker(documents, targets, self.evidence(documents, targets, logits[own], classes)[0])

    def results(self, documents: Documents, wanted: np.ndarray) -> list[Result]:
        """With a rationale wherever the [N, A] `wanted` is true, and for each label that is found present."""
        if self.redaction:
            seen, places = self._hiding(documents)
            plain = zip(
                replace(self, redaction=Redaction()).results(seen, wanted), documents, places, strict=True
            )
            return [
                x._replace(explainer=self, document=whole, rationales=whole_rationales(x, own))
                for x, whole, own in plain
            ]
        reads_whole, shape = self.decoder.reads_whole, (len(documents), *self._has_class.shape)
        logits = self.logits(documents) if reads_whole else np.zeros(shape)
        classes, probabilities = self.verdicts(documents, logits)
        rows, targets = np.nonzero(wanted | (classes == 1) if self.finds_labels_first else wanted)
        rationales: list[dict[int, Rationale]] = [{} for _ in documents]
        if len(rows):
            asked, whole = documents.take(rows), logits[rows, targets]
            found = self.decoder.select(self, asked, targets, whole)
            findings = findings_of(self, asked, targets, whole, found) if reads_whole else [None] * len(rows)
            for row, target, mask, levels, own in zip(
                rows, targets, found.masks, found.levels, findings, strict=True
            ):
                rationales[row][int(target)] = Rationale(mask, from_levels(levels), own)
            if not reads_whole:
                logits[rows, targets] = found.logits
                classes, probabilities = self.verdicts(documents, logits)
        familiar = self._familiarity(documents, logits)
        each = zip(documents, classes, probabilities, rationales, familiar, strict=True)
        return [Result(self, *own) for own in each]

    def _familiarity(self, documents: Documents, logits: np.ndarray) -> list[Any]:
        if not (self.decoder.reads_whole and len(reference := self.calibration.typicalities)):
            return [None] * len(documents)
        return familiarity(typicality_of(self.scorer, self._seen(documents), logits), reference).tolist()  # type: ignore[no-any-return]

    def stream(
        self,
        read: Callable[[], Iterable[Document]],
        wanted: np.ndarray | None = None,
        overlap: bool = False,
    ) -> Iterator[Result]:
        """A result for each document, in order and in flat memory.

        Args:
            read: gives the documents. It is called twice where a threshold is to be found on them.
            wanted: [N, A], where to find a rationale. Default: wherever a record has one.
            overlap: keeps the devices busy while Python reads and prints. It is for the commands alone,
                since a caller's JAX contexts do not reach another thread.
        """

        def chunks() -> Iterator[tuple[Documents, np.ndarray]]:
            usual, done = np.zeros(len(self.targets), bool), 0
            usual[self.read_targets] = not self.finds_labels_first
            for chunk in self._chunks(read(), _FIRST_SHARE if overlap else 1):
                start, done = done, done + len(chunk)
                yield chunk, np.tile(usual, (len(chunk), 1)) if wanted is None else wanted[start:done]

        ready = self
        if self.calibrates_on_input:
            asked = ((chunk, np.nonzero(where)) for chunk, where in chunks() if where.any())
            parts = ((self._seen(c).take(r), a) for c, (r, a) in asked)
            ready = replace(self, share=self.share.fitted_on(replace(self, redaction=Redaction()), parts))
        for results in (overlapped if overlap else map)(lambda each: ready.results(*each), chunks()):
            yield from results

    def predicted(self, documents: Sequence[Document]) -> Iterator[Result]:
        """Results for their verdicts alone. They have rationales only if the verdicts depend on those."""
        if not self.decoder.reads_whole:
            yield from self.stream(lambda: documents)
            return
        for chunk in self._chunks(documents):
            logits = self.logits(chunk)
            each = zip(chunk, *self.verdicts(chunk, logits), self._familiarity(chunk, logits), strict=True)
            yield from (Result(self, text, choices, chances, {}, own) for text, choices, chances, own in each)

    def _chunks(self, documents: Iterable[Document], share: float = 1) -> Iterator[Documents]:
        """The first is that share of a full one, and they grow from there."""
        chunk, tokens = [], 0
        most = _SEARCHED_TEXTS if self.budget else min(_CHUNK_TEXTS, _CHUNK_LOGITS // self._has_class.size)
        for document in documents:
            chunk.append(document)
            tokens += len(document.tokens)
            if tokens >= share * _CHUNK_TOKENS or len(chunk) >= share * most:
                yield self.checked(chunk)
                chunk, tokens, share = [], 0, min(1, 2 * share)
        if chunk:
            yield self.checked(chunk)


def check_calibrate(calibrate: str) -> None:
    if calibrate not in ("dev", "input"):
        raise AgrError(f"Unknown calibrate {calibrate!r}. Choose from: dev, input.")
