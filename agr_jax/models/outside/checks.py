"""Checks what a user's model returned for some texts, and turns it into a row for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.wording import counted

_LEAST_LOG = np.log(1e-9)  # Log-probabilities below this are compressed, so that 0 has a moderate one.
_LOWEST_LOG = -1e4  # A language model's log-probability is clipped here, so that it is finite.
_ROUNDING = 0.02  # A row of probabilities may miss a sum of 1 by this much.


def _numbers(texts: list[str], answer: Any, axes: Sequence[int], remedy: str) -> np.ndarray:
    try:
        found = np.array(answer.tolist() if hasattr(answer, "detach") else answer, np.float64)
    except (TypeError, ValueError):
        found = None
    if found is None or answer is None:
        raise AgrError(f"The model returned {answer!r:.80}, which is not an array of numbers. {remedy}")
    if found.ndim not in axes or len(found) != len(texts) or not found.size:
        asked = counted(len(texts), "text")
        raise AgrError(f"The model returned the shape {[*found.shape]} for {asked}. {remedy}")
    _refuse(texts, found, np.isnan(found), "NaN is no answer. Mend the model for such texts.")
    return found


def _refuse(texts: list[str], found: np.ndarray, is_bad: np.ndarray, cause: str) -> None:
    for row in np.nonzero(is_bad)[0][:1]:
        raise refusal(texts[row], found[row].round(3).tolist(), cause)


def refusal(text: str, answer: Any, cause: str) -> AgrError:
    asked = f"{text!r:.60}" if text else "the empty text, which a search asks about"
    return AgrError(f"The model returned {answer!r:.80} for {asked}. {cause}")


def _require_probabilities(texts: list[str], found: np.ndarray, function: str) -> None:
    cause = f"Those are not probabilities. If they are logits, apply a {function}."
    _refuse(texts, found, (found < -1e-6) | (found > 1 + 1e-6), cause)


def _logs(probabilities: np.ndarray) -> np.ndarray:
    logs = np.log(probabilities.clip(np.finfo(float).tiny))
    return logs.clip(_LEAST_LOG) - np.log1p((_LEAST_LOG - logs).clip(0))  # type: ignore[no-any-return]


def probabilities(texts: list[str], answer: Any) -> np.ndarray:
    """The check for a classifier's probabilities. It returns their [N, C] logarithms."""
    remedy = (
        "It must return [N, C] probabilities, with a column for each of two or more classes, or else "
        "N labels. For one probability p, return [1 - p, p]. For scores, name it decision_function."
    )
    found = _numbers(texts, answer, [2], remedy)
    _refuse(texts, found, np.full(len(found), found.shape[1] < 2), remedy)
    _require_probabilities(texts, found, "softmax")
    cause = (
        "Those probabilities do not sum to 1. If they are logits, apply a softmax. "
        "If a text can have several labels, give multi_label=True or --multi_label."
    )
    _refuse(texts, found, np.abs(found.sum(axis=1) - 1) > _ROUNDING, cause)
    return _logs(found)


def has_table_a_label(answer: Any) -> bool:
    """Whether it is a list of [N, 2] arrays, as scikit-learn's models of several outputs return."""
    return isinstance(answer, list) and {getattr(each, "ndim", 0) for each in answer} == {2}


def _of_yes(place: int, table: np.ndarray, outputs: Sequence[Sequence[Any]]) -> np.ndarray:
    if table.shape[1] == 1 and outputs:  # The label was the same in every training row.
        return table[:, 0] * (outputs[place][0] == 1)  # type: ignore[no-any-return]
    if table.shape[1] != 2:
        raise AgrError(
            f"The model's output {place} has {counted(table.shape[1], 'class', 'classes')}, and a label "
            "has two. Give a function that returns the probabilities of one output."
        )
    return table[:, 1]


def label_probabilities(texts: list[str], answer: Any, outputs: Sequence[Sequence[Any]] = ()) -> np.ndarray:
    """The check for each label's own probability. It returns the [N, A, 2] logarithms for `no` and `yes`.

    `outputs` are the classes of each label, as scikit-learn's models of several outputs list them.
    """
    if has_table_a_label(answer):
        answer = np.transpose([_of_yes(place, table, outputs) for place, table in enumerate(answer)])
    found = _numbers(texts, answer, [2], "It must return [N, A] probabilities, with a column for each label.")
    _require_probabilities(texts, found, "sigmoid")
    return _logs(np.stack([1 - found, found], axis=-1))


def margins(texts: list[str], answer: Any, multi_label: bool) -> np.ndarray:
    """The check for a `decision_function`. Its scores serve as logits, [N, C] or multi-label [N, A, 2]."""
    remedy = "decision_function must return [N] scores for two classes, or else [N, C]."
    found = _numbers(texts, answer, [1, 2], remedy).reshape(len(texts), -1)
    _refuse(texts, found, np.isinf(found), "A score must be finite. Clip it.")
    if multi_label:
        return found[..., None] * [0, 1]
    return found * [0, 1] if found.shape[1] == 1 else found


def log_probabilities(texts: list[str], answer: Any) -> np.ndarray:
    """The check for a language model, which must return one log-probability for each context."""
    found = _numbers(texts, answer, [1], "It must return the answer's log-probability under each context.")
    _refuse(texts, found, found > 1e-4, "A log-probability is never above 0. Take the log of a probability.")
    return found.clip(_LOWEST_LOG, 0)
