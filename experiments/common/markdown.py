"""Tables for the docs, and their cells."""

import statistics
from collections.abc import Iterable, Sequence

from experiments.common.results import Runs


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def mean_percent(shares: Iterable[float], spread: bool = False) -> str:
    """With `spread`, several shares also give their sample standard deviation. No shares give no text."""
    values = [100 * share for share in shares]
    if not values:
        return ""
    deviation = f" ± {statistics.stdev(values):.1f}" if spread and len(values) > 1 else ""
    return f"{statistics.fmean(values):.1f}{deviation}"


def percent(runs: Runs, key: str, spread: bool = False) -> str:
    """The mean of one figure, over the runs that have it."""
    return mean_percent((run[key] for run in runs if run.get(key) is not None), spread)
