"""The result files of the benchmarks of outside models, and their tables."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from experiments.jobs import RESULTS, write_result
from experiments.markdown import table

FOLDER = RESULTS / "outside"
OURS = "Ours"


def recorded(name: str) -> dict[str, list[float]]:
    """A column for each figure, with a number for each text."""
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(name: str, items: Sequence[Any], measure: Callable[[int, Any], Mapping[str, float]]) -> None:
    """Measures the items that the file does not have yet, and saves after each."""
    columns = recorded(name)
    for number in range(max(map(len, columns.values()), default=0), len(items)):
        for key, value in measure(number, items[number]).items():
            columns.setdefault(key, []).append(float(value))
        write_result(FOLDER / f"{name}.json", columns)


def _interval(values: Any, form: str = ".3f") -> str:
    margin = 1.96 * np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):{form}} ± {margin:{form.lstrip('+')}}"


def _beside(columns: Mapping[str, list[float]], key: str, ours: str, form: str = ".3f") -> Iterable[str]:
    """A figure, and ours less it on the same texts."""
    values = columns[key]
    yield _interval(values, form)
    yield "" if key == ours else _interval(np.subtract(columns[ours][: len(values)], values), f"+{form}")


def classifiers() -> str:
    rows = [
        [title, key, str(len(columns[key])), *_beside(columns, key, OURS)]
        for title, columns in (("Tweets", recorded("tweets")), ("Hotel reviews", recorded("reviews")))
        for key in columns
    ]
    return table(["", "Method", "Texts", "Area", "Our lead"], rows)


def contexts() -> str:
    columns, peer = recorded("contexts"), "ContextCite, 64 calls"

    def cells(method: str) -> Iterable[str]:
        for figure in ("top 1", "top 3"):
            own = columns[f"{method}: {figure}"]
            yield _interval(own, ".2f")
            yield "" if method == peer else _interval(np.subtract(own, columns[f"{peer}: {figure}"]), "+.2f")
        yield _interval(100 * np.array(columns[f"{method}: holds"]), ".0f")

    methods = [key.removesuffix(": holds") for key in columns if key.endswith(": holds")]
    header = "Fall without the top 1", "Over ContextCite", "Without the top 3", "Over ContextCite"
    return table(
        ["", *header, "The top one holds the answer (%)"], [[each, *cells(each)] for each in methods]
    )


def policy() -> str:
    columns = recorded("policy")
    methods, budgets = ({key.split(": ")[side]: None for key in columns} for side in (0, 1))
    rows = [
        [method, *(_interval(own) if (own := columns.get(f"{method}: {calls}")) else "" for calls in budgets)]
        for method in methods
    ]
    return table(["Area, by calls", *budgets], rows)
