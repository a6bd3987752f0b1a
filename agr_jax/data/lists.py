"""Examples from Python sequences: lists, NumPy arrays or pandas Series."""

from typing import Any

from agr_jax.data.examples import Example, interned
from agr_jax.data.files import record_from_text
from agr_jax.data.labels import clean_label
from agr_jax.data.notes import log
from agr_jax.errors import AgrError


def examples_from_lists(name: str, texts: Any, labels: Any, environments: Any) -> list[Example]:
    if isinstance(texts, str):
        raise AgrError(f"{name} is one string. Give a list of texts.")
    texts, labels = _as_list(texts), _as_list(labels)
    environments = [None] * len(texts) if environments is None else _as_list(environments)
    for other, values in (("labels", labels), ("environments", environments)):
        if len(values) != len(texts):
            raise AgrError(f"{len(texts)} {name} but {len(values)} {other}. Give one for each text.")
    examples, skipped = [], []
    for index, (text, label, environment) in enumerate(zip(texts, labels, environments, strict=True)):
        try:
            tokens = () if _is_missing(text) else interned(record_from_text(text).tokens)
            label, environment = (None if _is_missing(x) else clean_label(x) for x in (label, environment))
        except AgrError as error:
            raise AgrError(f"{name}[{index}]: {error}") from None
        if tokens and label is not None:
            examples.append(Example(tokens, label, environment=environment))
        else:
            skipped.append(index)
    if not examples:
        raise AgrError(f"{name} is empty, or no text in it has a label. Give labelled texts.")
    if skipped:
        log.warning("%d of %s skipped: no text or no label (first at %d).", len(skipped), name, skipped[0])
    return examples


def _as_list(values: Any) -> list[Any]:
    """NumPy's and pandas' scalars as Python's."""
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value
