"""Flattens a task of Label Studio's JSON export into one row."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from agr_jax.core.errors import AgrError
from agr_jax.data.formats.answers import path_name
from agr_jax.data.notes import Notes


def is_task(cells: Mapping[str, Any]) -> bool:
    return isinstance(cells.get("data"), dict) and "text" not in cells


def flattened(task: Mapping[str, Any], number: int, notes: Notes) -> dict[str, Any]:
    """Returns a task's data and its annotators' answers as one row. Model predictions are left out."""
    cells = dict(task["data"])
    if "id" in task:
        cells.setdefault("id", task["id"])
    annotations = task.get("annotations", task.get("completions"))
    if annotations is None:
        return cells | {k: v for k, v in task.items() if k not in (*cells, "data", "predictions")}
    try:
        done = list(filter(_stands, annotations))
        answers = [_answers(each) for each in [each for each in done if each.get("ground_truth")] or done]
        agreed = all(each | {"rationale": []} == answers[0] | {"rationale": []} for each in answers)
    except (AttributeError, LookupError, TypeError):
        raise AgrError(
            f"{notes.path}, {notes.unit} {number}: not annotations as Label Studio writes them. "
            "Export the project again, as JSON."
        ) from None
    if annotations and not done:
        notes.add("without a label, because it was skipped or rejected", number)
    elif not agreed:
        notes.add("without a label, because its annotators disagree", number)
    answer = answers[-1] if answers and agreed else {}
    # Imported fields that have an answer's name are renamed, so that they cannot pass for answers.
    return {f"data.{k}" if k in ("label", "rationale", *answer) else k: v for k, v in cells.items()} | answer


def _stands(annotation: Mapping[str, Any]) -> bool:
    """Whether the annotation was neither skipped by its annotator nor rejected by every reviewer."""
    verdicts = [review["accepted"] for review in annotation.get("reviews") or ()]
    return not (annotation.get("was_cancelled") or annotation.get("skipped")) and any(verdicts or [True])


def _answers(annotation: Mapping[str, Any]) -> dict[str, Any]:
    by_role: dict[str, list[Any]] = defaultdict(list)
    by_name: dict[str, list[Any]] = defaultdict(list)
    for result in annotation["result"]:
        value = result.get("value", {})  # A relation between two spans has no value.
        if "start" in value:
            by_role["rationale"].append(value)
        elif chosen := value.get("choices") or [*map(path_name, value.get("taxonomy", ()))]:
            by_role["label"] += chosen
            by_name[str(result.get("from_name", "label"))] += chosen
        elif "rating" in value:
            by_name[str(result.get("from_name", "rating"))].append(value["rating"])
    answers = by_role | by_name
    return {k: v[0] if len(v) == 1 and k != "rationale" else v for k, v in answers.items()}
