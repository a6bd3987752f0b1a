"""Dividing examples into train and dev, and keeping test texts out of train."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from agr_jax.core.errors import AgrError
from agr_jax.data.examples import Example
from agr_jax.data.notes import log


def _text_key(example: Example) -> bytes:
    """Equal for texts that differ only in case or in how they were tokenised. A query is part of its text."""
    tokens = example.tokens if example.query is None else (*example.tokens, "\0", *example.query_tokens)
    return hashlib.sha256("".join(tokens).lower().encode(errors="surrogatepass")).digest()


def _classes(examples: Iterable[Example]) -> set[tuple[str, str]]:
    return {each for example in examples for each in example.classes}


def split_dev(examples: Sequence[Example], source: object) -> tuple[list[Example], list[Example]]:
    """Holds out a tenth of each class, chosen by the hash of the text, so by no seed and no row order."""
    classes: dict[object, dict[bytes, list[int]]] = defaultdict(lambda: defaultdict(list))
    counts = Counter(each for example in examples for each in example.classes)
    for row, example in enumerate(examples):
        rarest = min(((counts[each], each) for each in example.classes), default=None)
        classes[rarest][_text_key(example)].append(row)
    held: set[int] = set()
    for texts in classes.values():
        groups = [texts[key] for key in sorted(texts)]
        size = sum(map(len, groups))
        room = quota = max(1, round(size / 10)) if size > 1 else 0
        for rows in groups:  # copies of a text stay on one side
            if len(rows) <= room:
                held.update(rows)
                room -= len(rows)
        if room == quota:  # unless every text has too many copies for that
            smallest = min(groups, key=len)
            held.update(smallest if len(groups) > 1 else smallest[:quota])
    kept = _classes(example for row, example in enumerate(examples) if row not in held)
    held = {row for row in held if kept.issuperset(examples[row].classes)}  # a row may have two rare ones
    if not held:
        raise AgrError(f"{source}: each class has only one example. Add rows, or check --label_column.")
    train = [example for row, example in enumerate(examples) if row not in held]
    return train, [examples[row] for row in sorted(held)]


def without_overlap(train: list[Example], test: Sequence[Example], keep: bool) -> list[Example]:
    """Train without the texts that are also in test, unless asked to keep them."""
    test_keys = set(map(_text_key, test))
    rest = [example for example in train if _text_key(example) not in test_keys]
    if len(rest) == len(train):
        return train
    found = f"{len(train) - len(rest):,} of {len(train):,} training texts are also in the test set"
    if keep or _classes(rest) != _classes(train):
        reason = "as asked" if keep else "because a class would be left empty"
        log.warning("%s. They are kept %s, so test scores will flatter the model.", found, reason)
        return train
    log.warning("%s; this overlap is removed from train (--keep_overlap keeps it).", found)
    return rest


def without_test_rationales(train: list[Example], test: Sequence[Example]) -> list[Example]:
    """A test text that stays in train loses its rationale there, so that --supervise cannot learn it."""
    if not any(example.is_marked for example in train):
        return train
    test_keys = set(map(_text_key, test))
    return [e.unmarked() if _text_key(e) in test_keys else e for e in train]
