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
from agr_jax.core.redaction import Redaction, on_own_tokens
from agr_jax.core.settings.groups import DEFAULT_METHOD, DecoderSettings, FileSettings, MethodSettings
from agr_jax.core.wording import listing, matching
from agr_jax.inference import sufficient
from agr_jax.inference.calibration import Calibration, familiarity, typicality_of
from agr_jax.inference.decoders import Selections, Share, Sufficient, in_units
from agr_jax.inference.findings import findings_of
from agr_jax.inference.history import History
from agr_jax.inference.inquiry import Inquiry, read_ahead
from agr_jax.inference.protocol import Documents, Ranking, Scorer, batches
from agr_jax.inference.reader import Reader
from agr_jax.inference.results import Rationale, Result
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
    """A Reader that takes a user's options, and finds rationales and results."""

    paired: bool = False  # whether each text needs a query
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
    def finds_labels_first(self) -> bool:
        """Whether one reading tells which labels are present, so that only those need a rationale."""
        return self.lists_labels and self.reads_whole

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
        if label is not None and self.lists_labels and target is None:
            target, label = label, YES
        only_target = self.only_target if target is None else self._place_of(target)
        changed = replace(
            self,
            coverage=self.coverage if coverage is None else declared["coverage"].checked(coverage),
            share=replace(share, unit=unit, tables={} if calibrate == "input" else share.tables),
            sufficient=replace(self.sufficient, unit=unit),
            decode=decode or self.decode,
            only_target=only_target,
            label=self.label if label is None else self._class_of(only_target, "label", label),
            versus=self.versus if versus is None else self._class_of(only_target, "versus", versus),
        )
        if label is not None and versus is not None and changed.label == changed.versus:
            raise AgrError("--label and --versus name the same class. Give two different ones.")
        return changed

    def _class_of(self, target: int | None, flag: str, name: object) -> int:
        if target is None:
            raise AgrError(
                f"{self} has several targets, and --{flag} is a class of one. Name it with --target."
            )
        return place_among(self.targets[target].classes, name, f"--{flag}={name!s:.40} is not a class.")

    def _place_of(self, name: str) -> int:
        if not self.target_names:
            raise AgrError(f"{self} has no target {name!r:.40}. It has one label: leave --target out.")
        return place_among(self.target_names, name, f"{self} has no target {name!r:.40}.")

    def with_tables(self, tables: Mapping[str, Sequence[ShareTable]]) -> "Explainer":
        share, start = replace(self.share, tables=tables), self.sufficient.start
        return replace(self, share=share, sufficient=replace(self.sufficient, start=start and share))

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

    @property
    def _plain(self) -> "Explainer":
        """A copy for texts from which what must be hidden is gone already."""
        return replace(self, redaction=Redaction())

    def rankings(self, documents: Documents, targets: np.ndarray) -> list[Ranking]:
        """Ranks the tokens for decoding by share: by the generator, or else by the verdict's evidence."""
        if self.redaction:
            seen, places = self.seen(documents)
            each = zip(self._plain.rankings(seen, targets), places, strict=True)
            return [Ranking(on_own_tokens(x.levels, own), on_own_tokens(x.best, own)) for x, own in each]
        if self.selects_first:
            return self.ranker(documents, targets, None)
        whole = self.logits_for(documents, targets, documents.whole())
        inquiry = Inquiry(self, documents, targets, whole, 1 if self.multi_label else None)
        return self.ranker(documents, targets, inquiry.evidence)

    def by_share(
        self, documents: Documents, targets: np.ndarray, ranked: Sequence[Ranking] = ()
    ) -> Selections:
        """The rationales that the `share` decoder takes. `ranked` are the `rankings`, if they are known."""
        ranked = in_units(self.share.unit, documents, ranked or self.rankings(documents, targets))
        masks = self.share.masks(ranked, targets)
        return Selections([each.levels for each in ranked], masks, self.logits_for(documents, targets, masks))

    def results(self, documents: Documents, wanted: np.ndarray | None) -> list[Result]:
        """Each text's Result, with a rationale where [N, A] `wanted` is true and for each present label.

        With None there are no rationales at all, which needs a decoder that reads whole texts.
        """
        if self.redaction:
            seen, places = self.seen(documents)
            plain = zip(self._plain.results(seen, wanted), documents, places, strict=True)
            return [result.on_own_tokens(self, document, own) for result, document, own in plain]
        shape = len(documents), *self._has_class.shape
        if self.reads_whole and wanted is not None and (wanted_of_all := np.flatnonzero(wanted.all(0))).size:
            read_ahead(self, documents, wanted_of_all[0])
        logits = self.logits(documents) if self.reads_whole else np.zeros(shape)
        classes, probabilities = self.verdicts(documents, logits)
        if wanted is not None and self.finds_labels_first:
            wanted = wanted | (classes == 1)
        rationales: list[dict[int, Rationale]] = [{} for _ in documents]
        if wanted is not None and wanted.any():
            rows, targets = np.nonzero(wanted)
            asked = documents.take(rows)
            if self.reads_whole:
                inquiry = Inquiry(self, asked, targets, logits[rows, targets], self.label)
                found = sufficient.selected(inquiry)
                findings: Sequence[Any] = findings_of(inquiry, found)
            else:
                found = self.by_share(asked, targets)
                findings, logits[rows, targets] = [None] * len(rows), found.logits
                classes, probabilities = self.verdicts(documents, logits)
            made = map(Rationale, found.masks, map(from_levels, found.levels), findings)
            for row, target, rationale in zip(rows, targets.tolist(), made, strict=True):
                rationales[row][target] = rationale
        familiar: Any = [None] * len(documents)
        if self.reads_whole and len(reference := self.calibration.typicalities):
            familiar = familiarity(typicality_of(self.scorer, documents, logits), reference).tolist()
        each = zip(documents, classes, probabilities, rationales, familiar, strict=True)
        return [Result(self, *own) for own in each]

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
        ready = self._fitted_on(self._chunks(read(), wanted, overlap)) if self.calibrates_on_input else self

        def answered(each: tuple[Documents, np.ndarray]) -> tuple[Documents, list[Result]]:
            chunk, where = each
            return chunk, ready.results(chunk, where if explains or not self.reads_whole else None)

        yield from (overlapped if overlap else map)(answered, self._chunks(read(), wanted, overlap))

    def predicted(self, documents: Sequence[Document]) -> Iterator[Result]:
        """Results for their verdicts alone. They have rationales only if the verdicts depend on those."""
        return self.stream(lambda: documents, explains=False)

    def _chunks(
        self, documents: Iterable[Document], wanted: np.ndarray | None, starts_small: bool
    ) -> Iterator[tuple[Documents, np.ndarray]]:
        """The documents in chunks, each with its rows of `wanted`."""
        usual, done = np.zeros(len(self.targets), bool), 0
        usual[self.read_targets] = not self.finds_labels_first
        most = _SEARCHED_TEXTS if self.budget else min(_CHUNK_TEXTS, _CHUNK_LOGITS // self._has_class.size)
        share = _FIRST_SHARE if starts_small else 1
        for chunk in batches(documents, lambda each: len(each.tokens), most, _CHUNK_TOKENS, share):
            where = np.tile(usual, (len(chunk), 1)) if wanted is None else wanted[done : done + len(chunk)]
            done += len(chunk)
            yield self.checked(chunk), where

    def _fitted_on(self, chunks: Iterable[tuple[Documents, np.ndarray]]) -> "Explainer":
        """A copy whose share's thresholds are found on these texts."""
        tables = [ShareTable.empty()] * len(self.share.sparsities)
        for chunk, where in (each for each in chunks if each[1].any()):
            rows, targets = np.nonzero(where)
            asked = self.seen(chunk)[0].take(rows)
            rankings = in_units(self.unit, asked, self._plain.rankings(asked, targets))
            for target in np.unique(targets):
                own = (rankings[row].priorities() for row in np.flatnonzero(targets == target).tolist())
                tables[target] = tables[target].with_more(own)
        return replace(self, share=replace(self.share, tables={self.unit: tables}))


def place_among(names: Sequence[str], wanted: object, mistake: str) -> int:
    """The place of the name that a user typed. If there is none, the error begins with `mistake`."""
    if found := matching(names, str(wanted)):
        return names.index(found[0])
    raise AgrError(f"{mistake} Choose from {listing(names, 50)}.")


def check_calibrate(calibrate: str) -> None:
    if calibrate not in ("dev", "input"):
        raise AgrError(f"Unknown calibrate {calibrate!r}. Choose from: dev, input.")
