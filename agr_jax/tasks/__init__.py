"""What is predicted. A task owns the labels' form, their loss, the probabilities and the label scores."""

from agr_jax.core.records import Sizes
from agr_jax.tasks.base import Task
from agr_jax.tasks.several import MultiLabel
from agr_jax.tasks.single_label import SingleLabel

TASKS: dict[str, type[Task]] = {"single_label": SingleLabel, "multi_label": MultiLabel}


def task_of(sizes: Sizes, target: int | None = None) -> Task:
    """With several targets, that of any row of a batch, or of one `target`."""
    return TASKS[sizes.task](sizes.classes if target is None else sizes.targets[target])
