"""A Hugging Face classifier, with its own head and label names."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.text import hub
from agr_jax.core.wording import listing, matching
from agr_jax.inference.calibration import log_softmax
from agr_jax.models.outside import bert, through_transformers

_ENDING = "ForSequenceClassification"


def hub_classifier(model: str, label: Any = None) -> tuple[Callable[[list[str]], np.ndarray], list[str]]:
    """Returns the model's function from strings to probabilities, and its classes.

    A multi-label model becomes a classifier of two classes: `label`, and not `label`.
    """
    files = hub.ModelFiles.of(model)
    config = files.config()
    kind = str(next(iter(config.get("architectures") or ()), "model of no named kind"))
    if not kind.endswith(_ENDING) or config.get("problem_type") == "regression":
        what = "predicts a number" if kind.endswith(_ENDING) else f"is a {kind:.60}"
        raise AgrError(
            f"hf:{model} {what}, and has no head that classifies a text. Choose a ...{_ENDING} model, "
            "or fit a classifier on it with `agr train --encoder=`."
        )
    is_ours = kind.removesuffix(_ENDING) in bert.HEADS and bert.can_read(config)
    read = (bert.classifier if is_ours else through_transformers.classifier)(files, config)
    names = config.get("id2label") or {}
    classes = [str(names.get(str(place), f"LABEL_{place}")) for place in range(read([""]).shape[1])]
    if len(classes) > 1 and config.get("problem_type") != "multi_label_classification":
        return lambda texts: np.exp(log_softmax(read(texts))), classes
    if not (found := classes if len(classes) == 1 else matching(classes, str(label or ""))):
        raise AgrError(
            f"hf:{model} is multi-label. Name one of {listing(classes, 50)} with --label or label=."
        )
    place = classes.index(found[0])
    return lambda texts: np.exp(log_softmax(read(texts)[:, [place]] * [0, 1])), [f"not {found[0]}", found[0]]
