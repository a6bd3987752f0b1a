"""The tables of interfaces.py."""

from collections.abc import Mapping

from experiments.common.markdown import table
from experiments.common.results import Results

_LENGTHS = ("short", "long")
_FEATURES = ("fit", "predict", "explain", "evaluate", "audit", "export")
_INTERFACES = {"python": "Python", "command": "command", "server": "server"}
_FIRST = {
    "import": "`import jax` alone",
    "cold": "`load` and `predict` of one text, with an empty cache",
    "warm": "The same with a full cache",
    "first_row": "The first record of `agr explain`, from 100,000 rows",
}


def _rate(cell: Mapping[str, float]) -> float:
    return cell["texts"] / cell["seconds"]


def _cells(results: Results, length: str, feature: str, interface: str) -> list[str]:
    few = results.one(f"{length}/{feature}/{interface}/few")["seconds"]
    cells = [f"{1000 * few:.0f} ms" if few < 1 else f"{few:.1f} s", "", ""]
    if many := results.get(f"{length}/{feature}/{interface}/many"):
        cells[1] = f"{_rate(many):,.1f} ({many['texts']:,})"
        if interface != "python":
            cells[2] = f"{_rate(many) / _rate(results.one(f'{length}/{feature}/python/many')):.0%} of Python"
        elif feature == "predict":
            peer = results.one(f"{length}/peer")
            cells[2] = f"{peer['predict'] / peer['onnx']:.2f} × ONNX Runtime"
        else:
            cells[2] = f"{_rate(results.one(f'{length}/predict/python/many')) / _rate(many):.1f} predictions"
    return cells


def _streaming(cell: Mapping[str, float]) -> str:
    count, library = cell["texts"], cell["seconds"]
    rows = [[f"`model.predict` of {count:,}", f"{library:.1f}", "", ""]]
    for key, times in (("command", 1), ("longer", 3)):
        rate, peak = f"{times * library / cell[key]:.0%} of the rate", f"{cell[f'{key}_peak'] / 1e6:,.0f} MB"
        rows.append(
            [f"`agr predict` of {times * count:,}, start-up included", f"{cell[key]:.1f}", rate, peak]
        )
    rows.append([f"Its first row, from {cell['huge']:,}", f"{cell['first_row']:.1f}", "", ""])
    for key, title in (("suggest", "with the model"), ("suggest_first", "without a model")):
        beside = f"{cell[key] / library:.2f} × the time"
        rows.append([f"`suggest` of 100 from {count:,}, {title}", f"{cell[key]:.1f}", beside, ""])
    return table(["Short texts", "Seconds", "Beside `model.predict`", "Peak memory"], rows)


def rendered(results: Results) -> str:
    first = results.one("short/first")
    rows = [
        [
            f"{feature}, {title}",
            *(cell for each in _LENGTHS for cell in _cells(results, each, feature, interface)),
        ]
        for feature in _FEATURES
        for interface, title in _INTERFACES.items()
        if results.has(f"short/{feature}/{interface}/few")
    ]
    columns = [title for each in _LENGTHS for title in (f"Few {each}", f"Many {each}, a second", "Beside")]
    firsts = [
        [title, *(f"{results.one(f'{each}/first')[key]:.1f}" for each in _LENGTHS)]
        for key, title in _FIRST.items()
    ]
    tables = (
        table(["", *columns], rows),
        table(["Seconds from the start of a process", "Short", "Long"], firsts),
        _streaming(results.one("short/streaming")),
    )
    return "\n\n".join([f"On {first['cores']} cores of {first['processor']}:", *tables])
