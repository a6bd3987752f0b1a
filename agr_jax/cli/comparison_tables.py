"""The result of `agr compare`, for a terminal and for a paper."""

from collections.abc import Iterator, Mapping
from typing import Any

from tabulate import tabulate

from agr_jax.core.wording import counted, printable
from agr_jax.evaluation.confusions import NO_LABEL

_TITLES = {"accuracy": "Accuracy", "label_f1": "Label F1", "sparsity": "Sparsity", "f1": "Token F1"}
_GROUPS = {"better": "Better", "worse": "Worse", "other": "Changed, but neither better nor worse"}
_MOST_CHARACTERS = 300  # A longer text is cut on a terminal, so that one review does not fill it.
_SIGNIFICANT = 0.05
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def _scores(found: Mapping[str, Any]) -> list[str]:
    return [score for score in _TITLES if any(score in entry for entry in found["entries"])]


def _cell(spread: Mapping[str, Any] | None, plus_minus: str) -> str:
    if spread is None:
        return "-"
    deviation = "" if spread["sd"] is None else f" {plus_minus} {100 * spread['sd']:.1f}"
    return f"{100 * spread['mean']:.1f}{deviation}"


def _answer(answer: Any) -> str:
    if isinstance(answer, dict):
        return ", ".join(f"{name}: {label}" for name, label in answer.items())
    return ", ".join(answer) or NO_LABEL if isinstance(answer, list) else str(answer)


def _short(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"


def _change(each: Mapping[str, Any]) -> Iterator[str]:
    place = f"line {each['line']}" if "line" in each else f"#{each.get('id', each['index'] + 1)}"
    is_shown = each["label"] not in (None, each["first"], each["second"])
    label = f" (label: {_answer(each['label'])})" if is_shown else ""
    yield f"  {place}: {_answer(each['first'])} -> {_answer(each['second'])}{label}"
    if "query" in each:
        yield f"    Query: {_short(each['query'])}"
    yield f"    {_short(each['text'])}"


def _changes(found: Mapping[str, Any], most: int) -> Iterator[str]:
    """The paragraphs on the texts whose answer changed."""
    changes, (first, second) = found["changes"], (entry["name"] for entry in found["entries"])
    total = sum(len(changes[group]) for group in _GROUPS)
    yield printable(
        f"From {first} to {second}, the answer changed on {total:,} of {counted(changes['texts'], 'text')}: "
        f"{len(changes['better']):,} better, {len(changes['worse']):,} worse."
    )
    for group, title in _GROUPS.items():
        if own := changes[group]:
            lines = [f"{title}: {len(own):,}", *(line for each in own[:most] for line in _change(each))]
            if len(own) > most:
                lines.append(f"  {len(own) - most:,} not shown. Raise --max_texts, or give --format=json.")
            yield "\n".join(map(printable, lines))


def as_text(found: Mapping[str, Any], most_texts: int) -> str:
    scores = _scores(found)
    rows = [
        [printable(entry["name"]), len(entry["seeds"]), *(_cell(entry.get(score), "±") for score in scores)]
        for entry in found["entries"]
    ]
    tests = [
        [
            printable(f"{each['second']} minus {each['first']}"),
            _TITLES[each["score"]],
            f"{100 * each['difference']:+z.1f}",
            f"{100 * each['low']:+z.1f} to {100 * each['high']:+z.1f}",
            f"{each['p']:.3f}",
        ]
        for each in found["differences"]
    ]
    tables = [
        (rows, ["In percent", "Seeds", *map(_TITLES.__getitem__, scores)]),
        (tests, ["Paired bootstrap", "Score", "Difference", "95% interval", "p"]),
    ]
    parts = [tabulate(lines, header, disable_numparse=True) for lines, header in tables if lines]
    return "\n\n".join([*parts, *(_changes(found, most_texts) if "changes" in found else ())])


def as_latex(found: Mapping[str, Any]) -> str:
    """The table in LaTeX, for the booktabs package."""
    scores, first = _scores(found), found["entries"][0]["name"]
    marked = {
        (each["second"], each["score"])
        for each in found["differences"]
        if each["first"] == first and each["p"] < _SIGNIFICANT
    }
    rows = [["", "Seeds", *map(_TITLES.__getitem__, scores)]]
    for entry in found["entries"]:
        name = entry["name"]
        cells = [_cell(entry.get(key), r"$\pm$") + r"$^\dagger$" * ((name, key) in marked) for key in scores]
        rows.append([printable(name).translate(_LATEX), str(len(entry["seeds"])), *cells])
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    note = f"% Percent, mean and sd over seeds. Dagger: paired bootstrap p < {_SIGNIFICANT} against row 1."
    opening = rf"\begin{{tabular}}{{l{'r' * (1 + len(scores))}}}"
    return "\n".join(
        [note, opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )
