"""Loads the train, dev and test examples that the data flags name, or that Python lists hold."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import is_not
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.core.addresses import fetched, path_of
from agr_jax.core.arrays import Sizes
from agr_jax.core.cache import sha256
from agr_jax.core.documents import Classes, Document, Targets
from agr_jax.core.errors import AgrError, as_typed
from agr_jax.core.facts import DataFacts, Target, labels_of
from agr_jax.core.log import log
from agr_jax.core.redaction import Redaction
from agr_jax.core.settings.groups import NO_QUERY
from agr_jax.core.wording import agreeing, counted, printable
from agr_jax.data.corpora import beer, demo, eraser, hotel
from agr_jax.data.corpora.catalogue import TABLE_7
from agr_jax.data.formats.files import Source, require_examples, with_queries
from agr_jax.data.labels import checked_classes, with_classes
from agr_jax.data.lists import examples_from_lists
from agr_jax.data.spec import DataSpec, named_path, train_dev_paths, training_paths
from agr_jax.data.splits import split_dev, without_dev_overlap, without_overlap, without_test_rationales


@dataclass(frozen=True, repr=False)
class Corpus:
    """A run's three splits. `dev` has no human rationales, so that they cannot steer a model's choice."""

    name: str
    synthetic: bool
    train: list[Document]
    dev: list[Document]
    test: list[Document]
    classes: Classes
    sources: dict[str, str]  # path -> sha256
    fingerprint: str  # a hash of the train and dev examples, which does not depend on their files' paths
    test_is_dev: bool = False
    dev_was_replaced: bool = False  # the given dev set overlapped train too much, and was partly redrawn
    dev_is_spare: bool = False  # dev was held out from train, so the final model may be fitted on it too
    overlapping: "Corpus | None" = None  # the corpus before the texts in both train and dev were removed
    groups_copies: bool = True  # near-copies all fall on one side of the split, which old runs did not ensure
    divide: "Callable[[bool], Corpus] | None" = None  # splits lists again, given a value of `groups_copies`
    corrected: tuple[str, ...] = ()  # the `short_key` of each correction

    def divided(self, groups_copies: bool) -> "Corpus":
        return self.divide(groups_copies) if self.divide and groups_copies != self.groups_copies else self

    def as_recorded(self, fingerprint: str) -> "Corpus":
        """Returns the corpus that a run was trained on. An old run keeps its overlap of train and dev."""
        return self.overlapping if self.overlapping and self.overlapping.fingerprint == fingerprint else self

    @property
    def targets(self) -> tuple[Target, ...]:
        each = self.classes if isinstance(self.classes, Targets) else {"": self.classes}
        return tuple(Target(name, [*classes]) for name, classes in each.items())

    @property
    def multi_label(self) -> bool:
        return isinstance(self.classes, Targets) and self.classes.multi_label

    @property
    def paired(self) -> bool:
        return self.train[0].query is not None


def load_corpus(spec: DataSpec, keep_overlap: bool = False, groups_copies: bool = True) -> Corpus:
    """Loads the corpus. Texts that are also in test or --dev_file leave train, unless `keep_overlap`."""
    spec = spec.resolved()
    train, dev = _train_dev(spec, groups_copies)
    classes = checked_classes(train, spec.train_file or spec.dataset)
    _require_dev_labels(dev, classes, spec.dev_file or "the dev set")
    paths = training_paths(spec)
    test_is_dev = bool(spec.train_file and not spec.test_file)
    if test_is_dev:
        test = _dev_as_test(dev)
    else:
        test = _test(as_trained(spec, train), classes)
        if spec.test_file or spec.data_dir:
            paths.append(path_of(spec.test_file or named_path(spec, "test")))
    if train[0].query is not None:
        require_queries(dev, spec.dev_file or "the dev set")
        require_queries(test, spec.test_file or "the test set")
    if spec.rationale_column and not any(example.is_marked for example in test):
        log.warning(
            "No test row has a rationale in --rationale_column=%s. Check the name.", spec.rationale_column
        )
    name = Path(spec.train_file).name or "/".join(filter(None, (spec.dataset, spec.aspect)))
    _log_counts(name, spec, classes, (train, dev, test))
    if not test_is_dev:
        train = without_overlap(train, test, keep_overlap)
    sources = {as_typed(path): sha256(path) for path in dict.fromkeys(paths)}
    corpus = Corpus(name, spec.dataset == "demo", train, dev, test, classes, sources, "", test_is_dev)
    dev_is_spare = bool(spec.train_file and not spec.dev_file)
    corpus = replace(corpus, dev_is_spare=dev_is_spare, groups_copies=groups_copies)
    return _set_apart(corpus, keep_overlap) if spec.dev_file else finished(corpus)


def finished(corpus: Corpus) -> Corpus:
    """The corpus with its fingerprint, and without the rationales that training must not see."""
    train = without_test_rationales(corpus.train, corpus.test)
    dev = [example.unmarked() for example in corpus.dev]
    return replace(corpus, train=train, dev=dev, fingerprint=_fingerprint(train, dev))


def _set_apart(given: Corpus, keep_overlap: bool) -> Corpus:
    """Like `finished`, but first removes the overlap between train and a dev set that the user gave."""
    train, dev = without_dev_overlap(given.train, given.dev, keep_overlap, given.name, given.groups_copies)
    if train is given.train:
        return finished(given)
    corpus = replace(given, train=train, dev=dev, test=dev if given.test_is_dev else given.test)
    return replace(finished(corpus), overlapping=finished(given), dev_was_replaced=dev is not given.dev)


def redacted(corpus: Corpus, redaction: Redaction) -> Corpus:
    """Hides the ignored words and secrets in train and dev, and drops the texts that this leaves empty."""
    train, dev = ([*map(redaction.seen, each)] for each in (corpus.train, corpus.dev))
    changed = sum(map(is_not, train, corpus.train))
    if redaction.ignores and not any(map(redaction.has_ignored, corpus.train)):
        log.warning("No training text has a word of --ignore. It matches whole words.")
    if not (changed or any(map(is_not, dev, corpus.dev))):
        return corpus
    log.info(
        "The model does not see the ignored words or the secrets in %s.", counted(changed, "training text")
    )
    for each in (each for each in train if each.is_correction and not each.tokens):
        raise AgrError(
            f"--ignore leaves no word of the correction on line {each.line}. Remove one or the other."
        )
    train, dev = ([example for example in each if example.tokens] for each in (train, dev))
    for name, after, before in (("training", train, corpus.train), ("dev", dev, corpus.dev)):
        lost = {each for x in before for each in x.classes} - {each for x in after for each in x.classes}
        if (lost and name == "training") or not after:
            raise AgrError(f"--ignore leaves no {name} text of the class {min(lost)[1]!r:.40}. Ignore less.")
    return replace(corpus, train=train, dev=dev, fingerprint=_fingerprint(train, dev), overlapping=None)


def load_test(
    spec: DataSpec,
    classes: Classes,
    test_file: str = "",
    dev_was_replaced: bool = False,
    groups_copies: bool = True,
) -> list[Document]:
    """Loads `test_file`, or else the test set of `spec`, with the labels spelled as in `classes`."""
    spec = replace(spec, test_file=test_file or spec.test_file).with_defaults()
    if not spec.train_file or spec.test_file:
        return _test(spec, classes)
    if spec.dev_file:
        dev = _read(spec.dev_file, spec, classes, "dev")
        if dev_was_replaced:
            train = _read(spec.train_file, spec, classes, "train")
            _, dev = without_dev_overlap(train, dev, False, spec.train_file, groups_copies)
        return _dev_as_test(dev)
    rows = _read(spec.train_file, spec, classes, "train")
    return _dev_as_test(split_dev(rows, spec.train_file, groups_copies)[1])


def file_of_test_set(spec: DataSpec) -> Path | None:
    """Returns the file from which `load_test` reads the test set of `spec`, or None for the demo."""
    spec = spec.with_defaults()
    if own := spec.test_file or spec.dev_file or spec.train_file:
        return fetched(own)
    return None if spec.dataset == "demo" else named_path(spec, "test")


def corpus_from_lists(
    texts: Iterable[Any],
    labels: Iterable[Any],
    dev_texts: Iterable[Any] | None = None,
    dev_labels: Iterable[Any] | None = None,
    environments: Iterable[Any] | None = None,
    rationales: Iterable[Any] | None = None,
    queries: Iterable[Any] | None = None,
    dev_queries: Iterable[Any] | None = None,
    weights: Iterable[float] | None = None,
    multi_label: bool | None = None,
    keep_overlap: bool = False,
) -> Corpus:
    """Builds a corpus from strings or token lists. Without dev texts, a tenth of each class is held out."""
    train = examples_from_lists(
        "texts", texts, labels, environments, None, rationales, queries, multi_label, weights
    )
    classes = checked_classes(train, "labels")
    if (dev_texts is None) != (dev_labels is None):
        raise AgrError("dev_texts and dev_labels go together. Give both, or neither.")
    if (dev_queries is not None) != (queries is not None and dev_texts is not None):
        raise AgrError("dev_queries go with queries and dev_texts. Give all three, or leave dev_queries out.")
    dev = None
    if dev_texts is not None:
        dev = examples_from_lists("dev_texts", dev_texts, dev_labels, None, classes, queries=dev_queries)
    divide = partial(_of_examples, train, dev, keep_overlap)
    return replace(divide(True), divide=divide)


def _of_examples(
    rows: list[Document], given_dev: list[Document] | None, keep_overlap: bool, groups_copies: bool
) -> Corpus:
    train, dev = split_dev(rows, "texts", groups_copies) if given_dev is None else (rows, given_dev)
    classes = checked_classes(train, "labels")
    _require_dev_labels(dev, classes, "dev_labels")
    _log_counts("lists", DataSpec(), classes, (train, dev, dev))
    corpus = Corpus("lists", False, train, dev, dev, classes, {}, "", True)
    corpus = replace(corpus, dev_is_spare=given_dev is None, groups_copies=groups_copies)
    return finished(corpus) if given_dev is None else _set_apart(corpus, keep_overlap)


def _train_dev(spec: DataSpec, groups_copies: bool) -> tuple[list[Document], list[Document]]:
    if spec.dataset == "demo":
        return demo.generate("train", spec.aspect), demo.generate("dev", spec.aspect)
    if spec.train_file:
        train = _read(spec.train_file, spec, None, "train")
        classes = checked_classes(train, spec.train_file)
        if not spec.dev_file:
            return split_dev(train, spec.train_file, groups_copies)
        return train, _read(spec.dev_file, as_trained(spec, train), classes, "dev")
    paths = train_dev_paths(spec)
    if spec.dataset.startswith("beer"):
        train, dev = beer.read_train_dev(spec.dataset, spec.aspect, paths)
    elif spec.dataset == "fever" and paths[0] == paths[1] and eraser.lacks_train(paths[0]):
        log.warning(
            "This copy of FEVER has no train.jsonl, so training is on val.jsonl, less a tenth for dev."
        )
        train, dev = split_dev(_read_named(spec, paths[1], "dev"), paths[1], groups_copies)
    else:
        train = with_queries(_read_named(spec, paths[0], "train"), spec, varying=True)
        dev = _read_named(as_trained(spec, train), paths[1], "dev")
    checked_classes(train, paths[0])
    return train, dev


def as_trained(spec: DataSpec, train: Sequence[Document]) -> DataSpec:
    """Returns the spec for reading dev and test, whose queries are ignored if train has none."""
    return replace(spec, query_column=spec.query_column if train[0].query is not None else NO_QUERY)


def require_queries(examples: Sequence[Document], source: str) -> None:
    if any(example.query is None for example in examples):
        raise AgrError(
            f"The training texts have queries, and {source} has none. Add them, or give --query_column=none."
        )


def _require_dev_labels(dev: Sequence[Document], classes: Classes, source: str) -> None:
    for name in classes if isinstance(classes, Targets) else ():
        if not any(example.label_of(name) for example in dev):
            raise AgrError(f"No row of {source} has a label for {name!r:.40}. Label more rows for it.")


def _read_named(spec: DataSpec, path: Path, split: str) -> list[Document]:
    """Reads a split of Hotel, or of one of ERASER's corpora."""
    if spec.dataset == "hotel":
        return hotel.read_examples(path)
    return with_queries([row.document for row in eraser.read_rows(path, split)], spec)


def _test(spec: DataSpec, classes: Classes) -> list[Document]:
    if spec.test_file:
        return _read(spec.test_file, spec, classes, "test")
    if spec.dataset == "demo":
        return demo.generate("test", spec.aspect)
    path = named_path(spec, "test")
    if not spec.dataset.startswith("beer"):
        return with_classes(_read_named(spec, path, "test"), classes, path)
    test = Source(path, spec).examples(classes)
    if not test:
        log.warning("%s marks no sentence for %s, so there is no test set.", path, spec.aspect)
    return test


def _read(path: str, spec: DataSpec, classes: Classes | None, split: str) -> list[Document]:
    """Reads a user's file. Its labels are mapped on to `classes`, or define the classes if that is None."""
    source = Source(path, spec, need_label=split != "test", split=split)
    examples = source.examples(classes, drop_unlabelled=split != "test")
    require_examples(source, examples)
    examples = source.with_varying_queries(examples) if split == "train" else examples
    source.announce()
    source.notes.report(logging.INFO if source.is_beer else logging.WARNING)
    return examples


def _dev_as_test(dev: list[Document]) -> list[Document]:
    is_marked = any(example.rationale or example.rationales for example in dev)
    marked = f" and {agreeing(len(dev), 'its', 'their')} rationales" if is_marked else ""
    log.info("There is no --test_file, so scores are on the %s%s.", counted(len(dev), "dev row"), marked)
    return dev


def _fingerprint(train: Sequence[Document], dev: Sequence[Document]) -> str:
    digest = hashlib.sha256(f"{len(train)} {len(dev)}".encode())
    for example in (*train, *dev):
        fields = (
            str(len(example.tokens)),
            str(example.label if example.labels is None else [*example.labels.items()]),
            example.environment or "",
            *example.tokens,
            *([] if example.weight == 1 else [repr(example.weight)]),
            *["correction"] * example.is_correction,
            *([] if example.query is None else [example.query]),
            "",
        )
        digest.update("\0".join(fields).encode(errors="surrogatepass"))
    return digest.hexdigest()


def _log_counts(name: str, spec: DataSpec, classes: Classes, splits: Sequence[list[Document]]) -> None:
    name += " (synthetic)" if spec.dataset == "demo" else ""
    published = TABLE_7.get((spec.dataset, spec.aspect))
    for index, (split, examples) in enumerate(zip(("train", "dev", "test"), splits, strict=True)):
        if split == "test" and examples is splits[1]:
            continue
        counts = Counter(example.label for example in examples)
        if isinstance(classes, Targets):
            counts = Counter(target for example in examples for target, _ in example.classes)
        shown = ", ".join(f"{counts[label]:,} {printable(label)}" for label in [*classes][:12])
        shown += ", ..." if len(classes) > 12 else ""
        if published and not (split == "test" and spec.test_file):
            positive, negative = published[index]
            shown += f"; the paper's Table 7 has {negative:,} negative, {positive:,} positive"
        log.info("%s %s: %s (%s)", name, split, counted(len(examples), "example"), shown)


def facts_of(corpus: Corpus, vectors_hash: str = "", marks_hash: str = "") -> DataFacts:
    """What a run records of its corpus, with the sizes of a model without word vectors or environments."""
    weights, targets = np.array([each.weight for each in corpus.train]), []
    for target, labels in zip(corpus.targets, labels_of(corpus.train, corpus.targets).T, strict=True):
        known = labels >= 0
        masses = [] if np.all(weights == 1) else np.bincount(labels[known], weights[known]).tolist()
        targets.append(target._replace(counts=np.bincount(labels[known]).tolist(), masses=masses))
    classes = tuple(len(target.classes) for target in targets)
    sizes = Sizes(
        classes=max(classes),
        environments=1,
        vector_size=1,
        learned_words=0,
        task="multi_label" if corpus.multi_label else "single_label",
        paired=corpus.paired,
        targets=classes if targets[0].name else (),
    )
    origin = corpus.fingerprint, vectors_hash, corpus.sources, marks_hash, corpus.dev_was_replaced
    return DataFacts(
        corpus.name, corpus.synthetic, (*targets,), sizes, *origin, corpus.groups_copies, corpus.corrected
    )
