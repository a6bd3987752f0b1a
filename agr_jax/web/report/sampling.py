"""Chooses which texts a page shows. The first ones would not do, since files are often sorted."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.inference.results import Result
from agr_jax.web.report.text_views import class_of, told_of


def _in_turns(*queues: Sequence[int]) -> Iterator[int]:
    return (place for place in chain.from_iterable(zip_longest(*queues)) if place is not None)


def _places(classes: Sequence[Sequence[Hashable]], errors: np.ndarray, most: int) -> list[int]:
    """Picks texts from the classes in turn, worst class first, alternating sure errors with random others.

    Args:
        classes: each text's classes. A text that has several counts under the rarest.
        errors: the probability that the model gave to each text's wrong answer, or 0.
    """
    sizes, members = Counter(chain.from_iterable(classes)), defaultdict(list)
    shuffled = np.random.default_rng(0).permutation(len(classes)).tolist()
    for place in sorted(shuffled, key=lambda place: -errors[place]):
        members[min(classes[place], key=sizes.__getitem__, default=None)].append(place)
    queues = []
    for own in sorted(members.values(), key=lambda own: -np.mean(errors[own] > 0)):
        wrong = np.count_nonzero(errors[own])
        queues.append([*_in_turns(own[:wrong], own[wrong:])])
    return sorted(islice(_in_turns(*queues), most))


def by_label(documents: Iterable[Document], most: int) -> tuple[list[int], int]:
    """Returns the indices of the texts to show, chosen by their labels alone, and the number of texts."""
    classes = [each.classes for each in documents]
    return _places(classes, np.zeros(len(classes)), most), len(classes)


def by_outcome(results: Sequence[Result], most: int) -> list[int]:
    """Returns the indices of the texts to show, errors first. An unlabelled text counts as its prediction."""
    classes, errors = [], np.zeros(len(results))
    for place, result in enumerate(results):
        each = [(target, class_of(own) or own.label, own) for target, own in told_of(result).items()]
        classes.append([(target, label) for target, label, _ in each])
        # Without probabilities, all errors count alike.
        errors[place] = max((own.probability or 1 for _, label, own in each if label != own.label), default=0)
    return _places(classes, errors, most)


def numbered(documents: Iterable[Document]) -> Iterator[Document]:
    """Gives each text that has no id its row number, so that it can still be found in a sample."""
    return (each if each.id else replace(each, id=str(n)) for n, each in enumerate(documents, 1))
