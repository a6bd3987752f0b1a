"""The steps that fit the default model's classifier, and the choices that they make from the data."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from agr_jax.config import Config
from agr_jax.core.arrays import Params
from agr_jax.core.documents import Document
from agr_jax.core.facts import DataFacts, columns_of
from agr_jax.core.log import log
from agr_jax.core.redaction import Redaction
from agr_jax.core.wording import as_words, counted
from agr_jax.inference import fitting
from agr_jax.inference.blend import Frequencies
from agr_jax.inference.estimates import best_shift
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.models.default import typicality
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.fitting.linear import fit_ngrams
from agr_jax.models.default.fitting.ridge import fit_head, loss_of, rare_gains
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.fitting.tuning import LONG, Tuning
from agr_jax.models.default.head import KernelHead, unit
from agr_jax.models.default.model import DefaultParts
from agr_jax.models.default.ngrams import Ngrams
from agr_jax.models.players.trained import dev_arrays, with_dev_arrays

# These three budgets count the tokens that the encoder reads.
_FOR_EACH_ROW = 25  # A frozen head is fitted on this many tokens for each training row.
_OF_HEAD = (500_000, 1_200_000)  # That budget is kept within these limits.
_OF_PROBE = 50_000  # The quick frozen fit that decides whether to fine-tune reads this many.
_TO_TUNE = 800  # --finetune=auto needs at least this many training rows.
_TO_TUNE_A_CLASS = 200  # It also needs this many rows for each class.
_TO_TUNE_PAIRS = 200  # For pairs, this many rows take the place of _TO_TUNE.
_MANY_TOKENS = 6_000_000  # A larger corpus is fine-tuned only if its mean text is within LONG.
_HARD = 0.1  # Fine-tuning is tried if a frozen fit makes this share of the errors of guessing, or more.


class Trial(NamedTuple):
    """A fit of the head and the n-grams, and what they make of the N rows that were held out."""

    rows: Rows
    among: np.ndarray  # the training rows that the head was fitted on
    folds: list[np.ndarray]  # the rows that were held out in turn; the dev rows come first
    encoder: SentenceEncoder
    head: KernelHead
    sums: np.ndarray  # [N, F] the encoder's
    of_head: np.ndarray  # [N, K] logits
    ngrams: Ngrams  # with a fit for each fold
    of_ngrams: np.ndarray  # [N, K] logits
    words: np.ndarray  # [N, 3] as `typicality.wording` gives them
    is_tuned: bool = False

    @property
    def held(self) -> np.ndarray:
        return np.concatenate(self.folds)

    def on_dev(self) -> "Trial":
        """The same trial, as if only the dev rows had been held out."""
        names, count = ("sums", "of_head", "of_ngrams", "words"), len(self.rows.dev)
        return self._replace(folds=self.folds[:1], **{name: getattr(self, name)[:count] for name in names})


def fold_numbers(folds: list[np.ndarray]) -> np.ndarray:
    """For each held-out row, the fit that left it out."""
    return np.repeat(np.arange(len(folds)), [*map(len, folds)])


class Fit(NamedTuple):
    parts: DefaultParts
    explainer: Explainer
    held_out: fitting.Dev
    logits: np.ndarray  # [N, A, C] of the held-out rows
    baseline: np.ndarray  # the same rows' logits from the n-grams alone

    def with_arrays(self, **more: Any) -> "Fit":
        """The same fit, with those arrays added or replaced."""
        parts = replace(self.parts, arrays={**self.parts.arrays, **more})
        explainer = with_dev_arrays(parts.explainer(), dev_arrays(self.explainer))
        return self._replace(parts=parts, explainer=explainer)


@dataclass(frozen=True, eq=False)
class Recipe:
    """Fits the default model. `working` wraps each long task but fine-tuning, to show progress."""

    config: Config
    facts: DataFacts
    rows: Rows
    start: dict[str, Any]  # the pretrained encoder's arrays
    working: Callable[[str], AbstractContextManager[None]]
    # An earlier head for our classes, if the encoder was already tuned on nearly this task.
    inherited: KernelHead | None = None
    _memory: dict[Any, Any] = field(default_factory=dict)  # the sums and the n-gram fits so far

    @cached_property
    def encoder(self) -> SentenceEncoder:
        parts = DefaultParts(self.config, self.facts, {"encoder": self.start})
        return replace(parts.encoder, full_batches=True)

    @cached_property
    def costs(self) -> np.ndarray:
        """The tokens that the encoder reads for each row, with the two special pieces around it."""
        return np.minimum(self.rows.lengths + 2, self.config.window if self.facts.sizes.paired else np.inf)

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """The frozen encoder's [N, F] sums for all rows, of which at least `rows` are filled in."""
        count, width = len(self.costs), self.encoder.width
        # Arrays of zeros take no memory until they are written.
        sums = self._memory.setdefault("sums", np.zeros((count, width), np.float32))
        encoded = self._memory.setdefault("encoded", np.zeros(count, bool))
        if len(new := rows[~encoded[rows]]):
            encoded[new] = True
            with self.working(f"Encoding {counted(len(new), 'text')}"):
                sums[new] = self.encoder.sums(self.encoder.tokenizer(self.rows.listed(new)))
        return sums  # type: ignore[no-any-return]

    def _ngrams(self, rows: Rows, folds: list[np.ndarray]) -> tuple[Ngrams, np.ndarray, np.ndarray]:
        """A Trial's `ngrams`, `of_ngrams` and `words`, which trials with the same folds share."""
        held, fits = np.concatenate(folds), fold_numbers(folds)
        if (key := (rows.refits, held.tobytes())) not in self._memory:
            with self.working("Fitting the n-grams"):
                model, documents = fit_ngrams(rows, folds, self.encoder), Documents(rows.listed(held))
            encoded = self.encoder.tokenizer(documents)
            words = typicality.wording(documents, encoded, model, typicality.weighed(model), fits)
            self._memory[key] = model, model.logits(encoded, fits), words
        return self._memory[key]  # type: ignore[no-any-return]

    def _names(self, among: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The sums of the classes' names, if those say what the classes are about. `3` and `B` do not."""
        (name, classes, *_), labels = self.rows.targets[0], self.rows.labels[among, 0]
        if name or self.facts.sizes.paired:
            return sums[:0]
        documents = (Document.of(as_words(each[:200])) for each in classes)
        names = self.encoder.sums(self.encoder.tokenizer([*map(Redaction.of(self.config).seen, documents)]))
        means = np.zeros_like(names)
        np.add.at(means, labels, unit(sums[among]))
        own, theirs = (unit(unit(each) - unit(each).mean(axis=0)) for each in (names, means))
        is_nearest = (own @ theirs.T).argmax(axis=1) == np.arange(len(names))
        return names if is_nearest.mean() >= min(1, 0.3 + 1.5 / len(names)) else sums[:0]

    def head(self, rows: Rows, among: np.ndarray, folds: list[np.ndarray], *views: np.ndarray) -> Any:
        """`fit_head` on the whole texts, and on any other `views` of them."""
        sums = self.sums(rows.read(among))
        for view in views:  # A part of a text is the same in every view.
            view[rows.parts] = sums[rows.parts]
        with self.working("Fitting the head"):
            return fit_head(rows, among, folds, [sums, *views], self._names(among, sums), self.config.seed)

    def frozen(self, rows: Rows, among: np.ndarray) -> Trial:
        folds, sums = rows.folds(among), self.sums(rows.read(among))
        linear, (head, (logits,)) = self._ngrams(rows, folds), self.head(rows, among, folds)
        return Trial(rows, among, folds, self.encoder, head, sums[np.concatenate(folds)], logits, *linear)

    def _tuned(self, tune: Callable[[Tuning], Params]) -> Trial:
        rows = replace(self.rows, refits=False)
        tuning = Tuning(self.encoder, rows, self.config, self.facts, self.inherited)
        encoder, head = tuning.ended(tune(tuning))
        with self.working("Encoding the dev texts"):
            sums = encoder.sums(encoder.tokenizer(rows.listed(rows.dev)))
        scores = unit(sums) @ head.weights[0] + head.bias[0]
        gains = rare_gains(scores, head.bend, rows, rows.dev)
        head = head._replace(weights=gains * head.weights, bias=gains * head.bias)
        logits, linear = gains * scores, self._ngrams(rows, [rows.dev])
        return Trial(rows, rows.train, [rows.dev], encoder, head, sums, logits, *linear, is_tuned=True)

    def _may_pay(self) -> bool:
        """Whether fine-tuning may be worth its time: it needs enough rows, and short enough texts.

        A step reads one window of a text, and in a long text that window may say nothing of the label. With
        many long texts, tuning has time for so few that the n-grams, which read far more, do as well.
        """
        rows, paired = self.rows, self.facts.sizes.paired
        classes = max(map(len, rows.columns))
        least = max(_TO_TUNE_PAIRS if paired else _TO_TUNE, _TO_TUNE_A_CLASS * classes)
        costs = self.costs[: len(rows.train) + len(rows.dev)]
        longest = self.config.window if paired or costs.sum() <= _MANY_TOKENS else LONG
        return len(rows.train) >= least and bool(costs.mean() <= min(longest, self.config.window))

    def _tuned_if_better(self, tune: Callable[[Tuning], Params]) -> Trial | None:
        """Tunes if a frozen fit of a sample errs often, and keeps the result only if the dev loss falls."""
        rows = self.rows
        probe = self.frozen(replace(rows, refits=False), rows.sample(rows.train, self.costs, _OF_PROBE))
        if (errors := self._errors(probe)) < _HARD:
            return None
        log.info(
            "A frozen encoder leaves %.0f%% of the errors of guessing, so it is fine-tuned.", 100 * errors
        )
        tuned = self._tuned(tune)
        if loss_of(tuned.of_head, rows, rows.dev) < loss_of(probe.on_dev().of_head, rows, rows.dev):
            return tuned
        log.info("Fine-tuning did not lower the loss on the dev texts, so it is undone.")
        return None

    def chosen(self, tune: Callable[[Tuning], Params]) -> Trial:
        """The frozen or the fine-tuned fit, as --finetune asks. `tune` gives a Tuning's last weights."""
        rows, asked = self.rows, self.config.finetune
        if asked == "yes" or (asked == "auto" and self.inherited):
            return self._tuned(tune)
        if asked == "auto" and self._may_pay() and (tuned := self._tuned_if_better(tune)):
            return tuned
        if unused := [name for name in ("epochs", "batch_size", "optimizer") if getattr(self.config, name)]:
            flags = " or --".join(unused)
            log.info("The encoder stays frozen, so --%s has no effect. See --finetune.", flags)
        return self.frozen(rows, rows.sample(rows.train, self.costs, self.budget))

    @property
    def budget(self) -> float:
        """The tokens that a frozen head is fitted on."""
        return float(np.clip(_FOR_EACH_ROW * len(self.rows.train), *_OF_HEAD))

    def _errors(self, trial: Trial) -> float:
        fit = self.blended(trial)
        labels, weights = fit.held_out.labels, fit.held_out.weights
        choices, _ = fit.explainer.verdicts(fit.held_out.documents, fit.logits)
        commonest = [target.frequencies.argmax() for target in self.rows.targets]
        return float(np.sum(weights * (choices != labels)) / max(np.sum(weights * (labels != commonest)), 1))

    def parts(self, trial: Trial, **more: np.ndarray) -> DefaultParts:
        arrays, kept = {"encoder": self.start | {"weights": trial.encoder.weights}}, trial.rows.kept
        ngrams = trial.ngrams._replace(weights=kept([*trial.ngrams.weights]), bias=kept([*trial.ngrams.bias]))
        for name, own in (("head", trial.head), ("ngrams", ngrams)):
            # These weights grow with the number of classes, so they are stored in 16 bits.
            arrays[name] = own._asdict() | {"weights": own.weights.astype(np.float16)}
        return DefaultParts(self.config, self.facts, arrays | more, trial.encoder)

    def blended(self, trial: Trial, of_rationales: dict[str, np.ndarray] | None = None) -> Fit:
        """Weighs the parts by their logits for the held-out texts, or else for those texts' rationales."""
        held_out, columns = trial.rows.held_out(trial.held), columns_of(self.rows.targets)
        read = of_rationales or {"head": trial.of_head, "ngrams": trial.of_ngrams}
        logits = {name: own[:, columns] for name, own in read.items()}
        logits["frequencies"] = Frequencies(self.rows.targets)(held_out.documents, [])
        whole, baseline, more = trial.of_head[:, columns], trial.of_ngrams[:, columns], {}
        head = typicality.with_spreads(trial.head, trial.sums, whole, self.facts.multi_label)
        if self.facts.multi_label:
            more["baseline"] = np.transpose([best_shift(*each) for each in held_out.of_each_label(baseline)])
            baseline = baseline + more["baseline"][held_out.documents.folds, :, None] * [0, 1]
        parts = self.parts(trial._replace(head=head), **more)
        explainer, blended = fitting.with_blend(parts.explainer(), held_out, logits)
        weights = dev_arrays(explainer)["blend"]
        limits = typicality.limits_of(trial.words, weights["head"][0].mean(), weights["ngrams"][0].mean())
        typical = typicality.typicality(head, limits, trial.sums, whole, trial.words)
        # The probabilities of a rationale, or of many labels at once, do not tell how sure a whole answer is.
        is_plain = not (of_rationales or self.facts.multi_label)
        chances = explainer.verdicts(held_out.documents, blended)[1] if is_plain else None
        distinct = len({*trial.rows.copies(trial.held)})
        explainer = fitting.with_typicalities(explainer, typical, chances, distinct)
        return Fit(parts, explainer, held_out, blended, baseline).with_arrays(limits=limits)
