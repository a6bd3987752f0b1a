"""Auditing a data set from Python."""

from collections.abc import Iterable
from typing import Any

from agr_jax.config import Config
from agr_jax.core.lists import documents_from_list
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.data.lists import examples_to_score
from agr_jax.evaluation.audit.findings import audited


def audit(
    texts: Iterable[Any],
    labels: Iterable[Any],
    *,
    queries: Iterable[Any] | None = None,
    test_texts: Iterable[Any] | None = None,
    ignore: Iterable[str] | str | None = None,
    encoder: str | None = None,
) -> dict[str, Any]:
    """Finds wrong labels, shortcuts and duplicates. It needs no run, and writes nothing.

    Args:
        texts, labels, queries: as `train` takes them.
        test_texts: of another split, to look for copies in.
        ignore, encoder: as in Config.

    Returns:
        `examples`, `label_issues`, `confused`, `cues` and `duplicates`, which docs/audit.md defines.
    """
    config = Config(method=DEFAULT_METHOD, ignore=ignore, encoder=encoder)
    examples = examples_to_score(texts, labels, None, queries, None)
    others = [] if test_texts is None else documents_from_list("test_texts", test_texts)
    return audited(config, "labels", examples, others, ["train"] * len(examples) + ["test"] * len(others))
