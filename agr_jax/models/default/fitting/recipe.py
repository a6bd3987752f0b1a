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
from agr_jax.models.default.fitting.lexicon import Lexicon
from agr_jax.models.default.fitting.linear import fit_ngrams
from agr_jax.models.default.fitting.rare import rare_gains
from agr_jax.models.default.fitting.ridge import fit_head, loss_of
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.fitting.tuning import LONG, Tuning
from agr_jax.models.default.head import KernelHead, unit
from agr_jax.models.default.model import DefaultParts
from agr_jax.models.default.ngrams import Ngrams, ngram_logits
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
    """A fit, with its parts' [N, K] logits for the rows that were held out."""

    rows: Rows
    among: np.ndarray  # the training rows that the head was fitted on
    folds: list[np.ndarray]  # the rows that were held out in turn; the dev rows come first
    encoder: SentenceEncoder
    head: KernelHead
    sums: np.ndarray  # the encoder's sums for the held-out rows
    logits: dict[str, np.ndarray]
    ngrams: Ngrams
    is_tuned: bool = False
    words: np.ndarray = np.zeros((0, 3))  # the held-out rows' `typicality.wording`

    @property
    def held(self) -> np.ndarray:
        return np.concatenate(self.folds)

    @property
    def fold_of_held(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.folds)), [*map(len, self.folds)])


class Fit(NamedTuple):
    parts: DefaultParts
    explainer: Explainer
    held_out: fitting.Dev
    logits: np.ndarray  # [N, A, C] of the held-out rows
    baseline: np.ndarray  # the same rows' logits from the n-grams alone

    def with_arrays(self, **more: Any) -> "Fit":
        """The same fit, with those arrays added or replaced."""
        parts = replace(self.parts, arrays={**self.parts.arrays, **more})
        vars(parts)["encoder"] = self.parts.encoder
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
        return replace(
            DefaultParts(self.config, self.facts, {"encoder": self.start}).encoder, full_batches=True
        )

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

    def ngrams(self, rows: Rows, folds: list[np.ndarray]) -> tuple[Ngrams, Ngrams]:
        if (key := (rows.refits, np.concatenate(folds).tobytes())) not in self._memory:
            with self.working("Fitting the n-grams"):
                lexicon = Lexicon(rows, self.encoder) if len(rows.parts) else None
                self._memory[key] = fit_ngrams(rows, folds, self.encoder.tokenizer, lexicon)
        return self._memory[key]  # type: ignore[no-any-return]

    def _with_ngrams(self, trial: Trial) -> Trial:
        _, of_folds = self.ngrams(trial.rows, trial.folds)
        documents, fits = Documents(trial.rows.listed(trial.held)), trial.fold_of_held
        encoded = self.encoder.tokenizer(documents)
        words = typicality.wording(documents, encoded, of_folds, typicality.weighed(of_folds))
        logits = trial.logits | {"ngrams": ngram_logits(of_folds, encoded, fits)}
        return trial._replace(logits=logits, words=words[fits, np.arange(len(fits))])

    def _names(self, among: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The sums of the classes' names, if those say what the classes are about. `3` and `B` do not."""
        (name, classes, *_), labels = self.rows.targets[0], self.rows.labels[among, 0]
        if name or self.facts.sizes.paired:
            return sums[:0]
        words = (as_words(each[:200]) for each in classes)
        names = self.encoder.sums(
            self.encoder.tokenizer([*map(Redaction.of(self.config).seen, map(Document.of, words))])
        )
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
        (ngrams, _), (head, (logits,)) = self.ngrams(rows, folds), self.head(rows, among, folds)
        of_held = sums[np.concatenate(folds)], {"head": logits}
        return self._with_ngrams(Trial(rows, among, folds, self.encoder, head, *of_held, ngrams))

    def _tuned(self, tune: Callable[[Tuning], Params]) -> Trial:
        rows = self.rows.without_refit()
        tuning = Tuning(self.encoder, rows, self.config, self.facts, self.inherited)
        encoder, head = tuning.ended(tune(tuning))
        with self.working("Encoding the dev texts"):
            sums = encoder.sums(encoder.tokenizer(rows.listed(rows.dev)))
        ngrams, _ = self.ngrams(rows, [rows.dev])
        scores = unit(sums) @ head.weights[0] + head.bias[0]
        gains = rare_gains(scores, head.bend, rows, rows.dev)
        head = head._replace(weights=gains * head.weights, bias=gains * head.bias)
        of_dev = sums, {"head": gains * scores}
        return self._with_ngrams(Trial(rows, rows.train, [rows.dev], encoder, head, *of_dev, ngrams, True))

    def _may_pay(self) -> bool:
        """Whether fine-tuning may be worth its time: it needs enough rows, and short enough texts.

        A step reads one window of a text, and in a long text that window may say nothing of the label. With
        many long texts, tuning has time for so few that the n-grams, which read far more, do as well.
        """
        rows, paired = self.rows, self.facts.sizes.paired
        least = max(
            _TO_TUNE_PAIRS if paired else _TO_TUNE,
            _TO_TUNE_A_CLASS * max(len(own.classes) for own in rows.targets),
        )
        costs = self.costs[: len(rows.train) + len(rows.dev)]
        longest = self.config.window if paired or costs.sum() <= _MANY_TOKENS else LONG
        return len(rows.train) >= least and bool(costs.mean() <= min(longest, self.config.window))

    def chosen(self, tune: Callable[[Tuning], Params]) -> Trial:
        """The frozen or the fine-tuned fit, as --finetune asks.

        `auto` tunes if rows are many and a frozen fit of a sample errs often, and keeps the result only if
        the dev loss falls. `tune` runs a Tuning's steps and returns the weights.
        """
        rows, asked = self.rows, self.config.finetune
        if asked == "yes" or (asked == "auto" and self.inherited):
            return self._tuned(tune)
        if asked == "auto" and self._may_pay():
            probe = self.frozen(rows.without_refit(), rows.sample(rows.train, self.costs, _OF_PROBE))
            if (errors := self._errors(probe)) >= _HARD:
                log.info(
                    "A frozen encoder leaves %.0f%% of the errors of guessing, so it is fine-tuned.",
                    100 * errors,
                )
                tuned = self._tuned(tune)
                ours, theirs = (
                    loss_of(each.logits["head"][: len(rows.dev)], rows, rows.dev) for each in (tuned, probe)
                )
                if ours < theirs:
                    return tuned
                log.info("Fine-tuning did not lower the loss on the dev texts, so it is undone.")
        if unused := [name for name in ("epochs", "batch_size", "optimizer") if getattr(self.config, name)]:
            log.info(
                "The encoder stays frozen, so --%s has no effect. See --finetune.", " or --".join(unused)
            )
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
        arrays = {"encoder": self.start | {"weights": trial.encoder.weights}}
        for name, own in (("head", trial.head), ("ngrams", trial.ngrams)):
            # These weights grow with the number of classes, so they are stored in 16 bits.
            arrays[name] = own._asdict() | {"weights": own.weights.astype(np.float16)}
        parts = DefaultParts(self.config, self.facts, arrays | more)
        # This saves building its tokenizer and placing its weights again.
        vars(parts)["encoder"] = trial.encoder
        return parts

    def blended(self, trial: Trial, of_rationales: dict[str, np.ndarray] | None = None) -> Fit:
        """Weighs the parts by their logits for the held-out texts, or else for those texts' rationales."""
        held_out, columns = trial.rows.held_out(trial.held), columns_of(self.rows.targets)
        logits = {name: own[:, columns] for name, own in (of_rationales or trial.logits).items()}
        logits["frequencies"] = Frequencies(self.rows.targets)(held_out.documents, [])
        whole, baseline, more = trial.logits["head"][:, columns], trial.logits["ngrams"][:, columns], {}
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
        explainer = fitting.with_typicalities(
            explainer, typical, chances, len({*trial.rows.copies(trial.held)})
        )
        return Fit(parts, explainer, held_out, blended, baseline).with_arrays(limits=limits)
