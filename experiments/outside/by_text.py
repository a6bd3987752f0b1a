"""Figures with a number for each text, so that two methods can be compared on the same texts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from experiments.common.experiment import Job
from experiments.common.results import Figures, read_figures, write_figures


def measured(job: Job, items: Sequence[Any], measure: Callable[[int, Any], Mapping[str, float]]) -> Figures:
    """A column for each figure. It saves after each item, so that a job that is stopped can resume."""
    so_far = job.folder / "so_far.json"
    columns = read_figures(so_far) if so_far.exists() else {}
    for number in range(max(map(len, columns.values()), default=0), len(items)):
        for key, value in measure(number, items[number]).items():
            columns.setdefault(key, []).append(float(value))
        write_figures(so_far, columns)
    so_far.unlink()
    return columns


def interval(values: Any, form: str = ".3f") -> str:
    """The mean, with the margin of its 95% interval."""
    margin = 1.96 * np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):{form}} ± {margin:{form.lstrip('+')}}"
