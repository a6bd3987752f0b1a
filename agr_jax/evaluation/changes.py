"""The texts whose answer differs between two models."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agr_jax.core.documents import NO, YES, Document, Present
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import Target
from agr_jax.data.labels import plain
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.results import Result

GROUPS = ("better", "worse", "other")


def _joined(own: Sequence[str], others: Iterable[str]) -> list[str]:
    """`own`, and then the other names that are not just another spelling of one."""
    names = {plain(name): name for name in others}
    for name in own:
        names.pop(plain(name), None)
    return [*own, *names.values()]


def with_classes_of(explainer: Explainer, others: Sequence[Target]) -> Explainer:
    """A copy that serves only to read labels: it also knows the classes of other models' targets."""

    def widened(own: Target) -> Target:
        # With --target, a model's one nameless label is set beside a column of another model.
        alike = (x for x in others if not (own.name and x.name) or plain(x.name) == plain(own.name))
        return Target(own.name, _joined(own.classes, (name for each in alike for name in each.classes)))

    if not explainer.multi_label:
        return replace(explainer, targets=(*map(widened, explainer.targets),))
    labels = (each.name for each in others if each.name and (*each.classes,) == (NO, YES))
    names = _joined(explainer.target_names, labels)
    return replace(explainer, targets=tuple(Target(name, (NO, YES)) for name in names))


def _label(result: Result) -> Any:
    """The row's own label in the form of an answer, or None if it has none."""
    document, explainer = result.document, result.explainer
    if explainer.only_target is not None:
        return document.label_of(explainer.targets[explainer.only_target].name)
    if isinstance(document.labels, Present):
        return document.labels.names
    return dict(document.classes) or None


def _parts(answer: Any) -> dict[str, str]:
    """An answer by target, spelled so that two models agree. An absent label has no entry."""
    if isinstance(answer, list):
        return {plain(name): YES for name in answer}
    each = answer if isinstance(answer, Mapping) else {"": answer}
    return {plain(name): plain(label) for name, label in each.items() if label is not None}


def _group(first: Result, second: Result) -> str | None:
    """Which of GROUPS a text is in, by how many of its labels each model gets wrong. None if they agree."""
    before, after, label = _parts(first.answer()), _parts(second.answer()), _label(second)
    truth = _parts(label)
    if second.lists_labels:
        changed = before.keys() ^ after.keys()
        unknown = {plain(name) for name, value in (second.document.labels or {}).items() if value is None}
        judged = set() if label is None else changed - unknown
    else:
        changed = {name for name in before.keys() & after.keys() if before[name] != after[name]}
        judged = changed & truth.keys()
    gain = sum((after.get(x) == truth.get(x)) - (before.get(x) == truth.get(x)) for x in judged)
    return "better" if gain > 0 else "worse" if gain < 0 else "other" if changed else None


def _keyed(results: Iterable[Result]) -> Iterator[tuple[Any, Result]]:
    """Gives each result a key that its text has in another test set too. Copies are told apart by order."""
    seen = Counter[Any]()
    for result in results:
        text = result.document.tokens, result.document.query
        seen[text] += 1
        yield (text, seen[text]), result


def _about(document: Document) -> dict[str, Any]:
    known = {"id": document.id, "line": document.line or None, "query": document.query}
    return {key: value for key, value in known.items() if value is not None} | {"text": document.text}


def require_comparable(first: Explainer, second: Explainer) -> None:
    def asked(explainer: Explainer) -> set[str | None]:
        if explainer.only_target is not None:
            return {""}
        return {None} if explainer.multi_label else {*map(plain, explainer.target_names)}

    if asked(first).isdisjoint(asked(second)):
        raise AgrError(
            f"{first} and {second} have no target in common, so their answers cannot be compared. "
            "If one is meant, name it with --target, or target= in Python."
        )


def between(first: Iterable[Result], second: Iterable[Result]) -> dict[str, Any]:
    """The number of texts that both models read, and GROUPS of them. Labels and places are the second's."""
    earlier = dict(_keyed(first))
    found: dict[str, Any] = {"texts": 0} | {group: [] for group in GROUPS}
    for index, (key, after) in enumerate(_keyed(second)):
        if (before := earlier.get(key)) is None:
            continue
        found["texts"] += 1
        if group := _group(before, after):
            answers = {"label": _label(after), "first": before.answer(), "second": after.answer()}
            found[group].append({"index": index, **_about(after.document), **answers})
    return found
