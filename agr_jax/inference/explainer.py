"""A model in memory, and the one path from a text to its result."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from agr_jax.core.documents import YES, Document
from agr_jax.core.errors import AgrError, as_typed
from agr_jax.core.facts import Target
from agr_jax.core.levels import from_levels
from agr_jax.core.overlapping import overlapped
from agr_jax.core.redaction import Redaction
from agr_jax.core.settings.groups import DEFAULT_METHOD, DecoderSettings, FileSettings, MethodSettings
from agr_jax.core.wording import listing, matching
from agr_jax.inference.calibration import Calibration
from agr_jax.inference.decoders import Decoder, Share, Sufficient
from agr_jax.inference.familiarity import familiarity, typicality_of
from agr_jax.inference.findings import findings_of
from agr_jax.inference.history import History
from agr_jax.inference.protocol import Documents, Scorer
from agr_jax.inference.reader import Reader
from agr_jax.inference.results import Rationale, Result, whole_rationales
from agr_jax.inference.shares import ShareTable
from agr_jax.inference.spans import by_evidence

# A stream reads texts in chunks, and holds three chunks in memory at most.
_CHUNK_TOKENS = 200_000  # A chunk ends at this many tokens.
_CHUNK_TEXTS = 8192  # It also ends at this many texts.
_CHUNK_LOGITS = 2**21  # With many classes, it ends sooner to hold at most this many logits.
_FIRST_SHARE = 1 / 1024  # A command's first chunk is this share of a full one, so that it prints at once.
_SEARCHED_TEXTS = 32  # A chunk has this many texts if the evidence is searched for within a Budget.


@dataclass(frozen=True, eq=False, kw_only=True)
class Explainer(Reader):
    """A Reader with the decoders, which say how many of the ranked tokens to take.

    Attributes:
        share, sufficient: its two decoders.
        decode: the name of the one in use.
        paired: whether each text needs a query.
    """

    share: Share
    sufficient: Sufficient
    decode: str = "sufficient"
    paired: bool = False
    history: History | None = None
    # A model without a history, such as an outside one, has these two instead.
    name: str = ""
    files: FileSettings = field(default_factory=FileSettings)  # how a file of texts is read

    @classmethod
    def of(cls, scorer: Scorer, targets: Sequence[Target], **fields: Any) -> "Explainer":
        """An explainer with nothing fitted yet. `fields` may set any other attribute."""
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
    def has_players(self) -> bool:
        """Whether its generator and predictor were trained together, as AGR's and its rivals' are."""
        return self.history is not None and self.history.config.method != DEFAULT_METHOD

    @property
    def decoder(self) -> Decoder:
        return self.share if self.decode == "share" else self.sufficient

    @property
    def unit(self) -> str:
        return self.decoder.unit

    @property
    def reads_whole(self) -> bool:
        return self.decoder.reads_whole

    @property
    def read_targets(self) -> Sequence[int]:
        return range(len(self.targets)) if self.only_target is None else [self.only_target]

    @property
    def finds_labels_first(self) -> bool:
        """Whether one reading tells which labels are present, so that only those need a rationale."""
        return self.multi_label and self.only_target is None and self.reads_whole

    @property
    def calibrates_on_input(self) -> bool:
        return self.decode == "share" and not self.share.tables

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
        """A copy with the user's reading options applied. None leaves an option as it is."""
        check_calibrate(calibrate)
        share, declared = self.share, DecoderSettings.declared() | MethodSettings.declared()
        decode = decode and declared["decode"].checked(decode)
        if sparsity is not None or calibrate == "input":  # Either option implies --decode=share.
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
        """Raises an error if the user gave a query to a model that would silently ignore it."""
        if not self.paired:
            raise AgrError(f"{self} was trained without queries. Leave {given} out.")

    def checked(self, documents: Sequence[Document]) -> Documents:
        """The texts as Documents. It raises an error if a model of pairs gets a text without a query."""
        if self.paired and any(document.query is None for document in documents):
            raise AgrError(
                f"{self} was trained on pairs, so each text needs its query. Give --query with --text, a "
                "file's column with --query_column, or queries= in Python."
            )
        return Documents(documents)

    def results(self, documents: Documents, wanted: np.ndarray) -> list[Result]:
        """Each text's Result, with a rationale where [N, A] `wanted` is true and for each present label."""
        if self.redaction:
            seen, places = self._hiding(documents)
            plain = zip(
                replace(self, redaction=Redaction()).results(seen, wanted), documents, places, strict=True
            )
            return [
                x._replace(explainer=self, document=whole, rationales=whole_rationales(x, own))
                for x, whole, own in plain
            ]
        reads_whole, shape = self.reads_whole, (len(documents), *self._has_class.shape)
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
        if not (self.reads_whole and len(reference := self.calibration.typicalities)):
            return [None] * len(documents)
        return familiarity(typicality_of(self.scorer, self._seen(documents), logits), reference).tolist()  # type: ignore[no-any-return]

    def stream(
        self,
        read: Callable[[], Iterable[Document]],
        wanted: np.ndarray | None = None,
        overlap: bool = False,
        explains: bool = True,
    ) -> Iterator[Result]:
        """A result for each document, in order and in flat memory.

        Args:
            read: gives the documents. It is called twice where a threshold is to be found on them.
            wanted: [N, A], where to find a rationale. Default: wherever a record has one.
            overlap: keeps the devices busy while Python reads and prints. It is for the commands alone,
                since a caller's JAX contexts do not reach another thread.
            explains: if not, a result has rationales only if its verdict depends on those.
        """
        with closing(self.by_chunk(read, wanted, overlap, explains)) as chunks:
            for _, results in chunks:
                yield from results

    def by_chunk(
        self, read: Callable[[], Iterable[Document]], wanted: np.ndarray | None, overlap: bool, explains: bool
    ) -> Generator[tuple[Documents, list[Result]], None, None]:
        """`stream` by chunks, each of which still holds what the model computed for it."""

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

        def answered(each: tuple[Documents, np.ndarray]) -> tuple[Documents, list[Result]]:
            return each[0], ready.results(*each) if explains or not self.reads_whole else self._bare(each[0])

        yield from (overlapped if overlap else map)(answered, chunks())

    def predicted(self, documents: Sequence[Document]) -> Iterator[Result]:
        """Results for their verdicts alone. They have rationales only if the verdicts depend on those."""
        return self.stream(lambda: documents, explains=False)

    def _bare(self, chunk: Documents) -> list[Result]:
        logits = self.logits(chunk)
        each = zip(chunk, *self.verdicts(chunk, logits), self._familiarity(chunk, logits), strict=True)
        return [Result(self, text, choices, chances, {}, own) for text, choices, chances, own in each]

    def _chunks(self, documents: Iterable[Document], share: float = 1) -> Iterator[Documents]:
        """Groups the documents into chunks, which double in size from `share` of a full one."""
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
