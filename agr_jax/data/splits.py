"""Divides examples into train and dev, and keeps dev and test texts out of train."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter

from agr_jax.core.copies import split_keys
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import agreeing, counted


def _how_many(count: int, total: int) -> str:
    return f"{count:,} of {counted(total, 'training text')} {agreeing(count, 'is', 'are')}"


def classes_in(examples: Iterable[Document]) -> set[tuple[str, str]]:
    return {each for example in examples for each in example.classes}


def _keys(examples: Sequence[Document], groups_copies: bool) -> list[bytes]:
    return split_keys(examples) if groups_copies else [example.key for example in examples]


def split_dev(
    examples: Sequence[Document], source: object, groups_copies: bool = True
) -> tuple[list[Document], list[Document]]:
    """Holds out a tenth of each class by the hashes of the texts, so neither seed nor row order matters.

    Without `groups_copies`, only the exact copies within a class stay together, as in older run folders.
    """
    classes: dict[object, dict[bytes, list[int]]] = defaultdict(lambda: defaultdict(list))
    counts = Counter(each for example in examples for each in example.classes)
    rarest = [min(((counts[each], each) for each in example.classes), default=()) for example in examples]
    keys = _keys(examples, groups_copies)
    if groups_copies:  # Copies with different labels all count under the rarest of their classes.
        of_key = dict(sorted(zip(keys, rarest, strict=True), key=itemgetter(1), reverse=True))
        rarest = [*map(of_key.__getitem__, keys)]
    for row, key in enumerate(keys):
        classes[rarest[row]][key].append(row)
    held: set[int] = set()
    for texts in classes.values():
        groups = [texts[key] for key in sorted(texts)]
        size = sum(map(len, groups))
        room = quota = max(1, round(size / 10)) if size > 1 else 0
        for rows in groups:  # The copies of a text stay on one side.
            if len(rows) <= room:
                held.update(rows)
                room -= len(rows)
        if room == quota:  # No group of copies fitted, so the smallest, or a part of it, is held out.
            smallest = min(groups, key=len)
            held.update(smallest if len(groups) > 1 else smallest[:quota])
    kept = classes_in(example for row, example in enumerate(examples) if row not in held)
    # A row with several labels goes back to train if one of its classes would be missing there.
    held = {row for row in held if kept.issuperset(examples[row].classes)}
    if not held and groups_copies:  # The texts are so alike that no group of them can be spared.
        return split_dev(examples, source, False)
    if not held:
        raise AgrError(f"{source}: each class has only one example. Add rows, or check --label_column.")
    train = [example for row, example in enumerate(examples) if row not in held]
    return train, [examples[row] for row in sorted(held)]


def without_overlap(train: list[Document], test: Sequence[Document], keep: bool) -> list[Document]:
    """Removes from train the texts that are also in test, unless `keep` is set or a class would be lost."""
    test_keys = {example.key for example in test}
    rest = [example for example in train if example.key not in test_keys]
    if len(rest) == len(train):
        return train
    found = f"{_how_many(len(train) - len(rest), len(train))} also in the test set"
    if keep or classes_in(rest) != classes_in(train):
        reason = "as asked" if keep else "because a class would be left empty"
        log.warning("%s. The overlap is kept %s, so test scores will flatter the model.", found, reason)
        return train
    log.warning("%s; this overlap is removed from train (--keep_overlap keeps it).", found)
    return rest


def without_dev_overlap(
    train: list[Document], dev: list[Document], keep: bool, source: object, groups_copies: bool = True
) -> tuple[list[Document], list[Document]]:
    """Removes the copies and near-copies of dev texts from train, unless `keep` is set.

    If train would lose a class or most of its rows, they leave dev instead, and a tenth of train joins dev.
    """
    keys = _keys([*train, *dev], groups_copies)
    train_keys, dev_keys = keys[: len(train)], keys[len(train) :]
    shared = {*train_keys} & {*dev_keys}
    rest = [example for example, key in zip(train, train_keys, strict=True) if key not in shared]
    if len(rest) == len(train):
        return train, dev
    found = f"{_how_many(len(train) - len(rest), len(train))} also in the dev set, or nearly so"
    if keep:
        log.warning(
            "%s. The overlap is kept as asked, so dev scores and probabilities will flatter the model.", found
        )
        return train, dev
    if classes_in(rest) == classes_in(train) and 2 * len(rest) >= len(train):
        log.warning("%s; this overlap is removed from train (--keep_overlap keeps it).", found)
        return rest, dev
    log.warning("%s; this overlap is removed from dev, and a tenth of train is held out in its place.", found)
    train, held = split_dev(train, source, groups_copies)
    return train, [example for example, key in zip(dev, dev_keys, strict=True) if key not in shared] + held


def without_test_rationales(train: list[Document], test: Sequence[Document]) -> list[Document]:
    """A test text that stays in train loses its rationale there, so that --supervise cannot learn it."""
    if not any(example.is_marked for example in train):
        return train
    test_keys = {example.key for example in test}
    return [e.unmarked() if e.key in test_keys else e for e in train]
