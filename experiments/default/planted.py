"""Faults that are put into labelled texts on purpose, for an audit to find."""

from collections.abc import Sequence

import numpy as np

Rows = tuple[list[str], list[str]]

WORD, FIRST, SECOND, CONTEXT = "zorvex", "quilmat", "brenzo", "taskel"
KINDS = ("token", "in context", "ordered pair")


def _with(text: str, words: Sequence[str], random: np.random.Generator) -> str:
    """In this order, at random places."""
    tokens = text.split()
    places = np.sort(random.integers(len(tokens) + 1, size=len(words))).tolist()
    for place, word in reversed([*zip(places, words, strict=True)]):
        tokens.insert(place, word)
    return " ".join(tokens)


def with_word(texts: Sequence[str], labels: Sequence[str], label: str, word: str = WORD) -> list[str]:
    """In 60% of one class."""
    random = np.random.default_rng(0)
    each = zip(texts, labels, strict=True)
    return [
        _with(text, [word], random) if own == label and random.random() < 0.6 else text for text, own in each
    ]


def with_shortcut(texts: Sequence[str], labels: Sequence[str], kind: str, two: Sequence[str]) -> Rows:
    """After Bastings et al. (2022): in a fifth of the rows, made-up words set the label to one of `two`.

    Where it takes two words, a quarter of the other rows get one of them, which says nothing.
    """
    random, found = np.random.default_rng(0), []
    for text, label in zip(texts, labels, strict=True):
        side = int(random.integers(2))
        own, other = (FIRST, SECOND)[:: 1 - 2 * side]
        if random.random() < 0.2:
            words = {"token": [own], "in context": [*random.permutation([own, CONTEXT])]}.get(
                kind, [own, other]
            )
            text, label = _with(text, words, random), two[side]
        elif kind != "token" and random.random() < 0.25:
            text = _with(text, [own], random)
        found.append((text, label))
    return [text for text, _ in found], [label for _, label in found]


def wanted(kind: str) -> list[str]:
    """For each of the two classes, a pattern that the phrase of its shortcut matches."""
    patterns = {
        "token": "^{0}$",
        "in context": f"{{0}} .*{CONTEXT}|{CONTEXT} .*{{0}}",
        "ordered pair": "{0} .*{1}",
    }
    return [patterns[kind].format(*each) for each in ((FIRST, SECOND), (SECOND, FIRST))]


def flipped(labels: Sequence[str], seed: int, vectors: np.ndarray | None = None) -> list[str]:
    """5% get another class: at random, or with the texts' `vectors` the one whose mean is most similar."""
    (classes, given), random = np.unique(labels, return_inverse=True), np.random.default_rng(seed)
    rows = random.permutation(len(given))[: len(given) // 20]
    if vectors is None:
        given[rows] = (given[rows] + random.integers(1, len(classes), len(rows))) % len(classes)
    else:
        means = np.array([vectors[given == each].mean(axis=0) for each in range(len(classes))])
        means /= np.linalg.norm(means, axis=1, keepdims=True)
        given[rows] = (means @ means.T - 2 * np.eye(len(means))).argmax(axis=1)[given[rows]]
    return classes[given].tolist()  # type: ignore[no-any-return]
