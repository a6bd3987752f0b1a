"""A Hugging Face classifier, with its own head and label names."""

from collections.abc import Callable

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.text import hub
from agr_jax.inference.calibration import log_softmax
from agr_jax.models.outside import bert, through_transformers

_ENDING = "ForSequenceClassification"


def is_multi_label(model: str) -> bool:
    return hub.ModelFiles.of(model).config().get("problem_type") == "multi_label_classification"


def hub_classifier(
    model: str, multi_label: bool = False, paired: bool = False
) -> tuple[Callable[..., np.ndarray], list[str]]:
    """Returns the model's function from texts, and any queries, to probabilities; and its classes."""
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
    is_ours &= not (paired and through_transformers.entails(config))  # Our encoder reads the query first.
    read = (bert.classifier if is_ours else through_transformers.classifier)(files, config)
    names = config.get("id2label") or {}
    count = read([""], [""] if paired else None)[0].shape[1]
    classes = [str(names.get(str(place), f"LABEL_{place}")) for place in range(count)]

    def probabilities(texts: list[str], queries: list[str] | None = None) -> np.ndarray:
        of_windows, rows = read(texts, queries)
        logits = np.zeros((len(texts), count))
        np.add.at(logits, rows, of_windows)
        logits /= np.bincount(rows)[:, None]  # A long text gets its windows' mean.
        if multi_label:
            return np.exp(-np.logaddexp(0, -logits))  # type: ignore[no-any-return]
        return np.exp(log_softmax(logits * [0, 1] if count == 1 else logits))

    return probabilities, [f"not {classes[0]}", *classes] if count == 1 and not multi_label else classes
