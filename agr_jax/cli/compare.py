"""Set runs or sweeps side by side, with the spread over seeds and a paired bootstrap test of each difference.

A run folder is one row. A sweep's folder is a row for each cell of its grid. Every run is read again.
For two models, it also lists the texts whose answer changed.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from agr_jax.cli.data_flags import COLUMNS
from agr_jax.cli.flags import REPEATED, Flag, Flags
from agr_jax.cli.reading_flags import READING, TEST_SET, open_run, require_columns
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import counted, printable
from agr_jax.evaluation import changes, comparison, scores, test_sets
from agr_jax.evaluation.confusions import NO_LABEL
from agr_jax.inference.explainer import Explainer
from agr_jax.store.folder import RunFolder
from agr_jax.store.model_folder import located
from agr_jax.store.sweep_folders import by_cell, member_folders

POSITIONAL = Flag("folders", None, "Run folders, or folders of them.", REPEATED)
FLAGS = [
    *READING,
    *TEST_SET,
    *COLUMNS,
    Flag("format", "text", "Of the tables.", ("text", "json", "latex")),
    Flag("max_texts", 20, "Most changed texts of each kind that text lists. JSON has all.", int, (0,)),
]
_TITLES = {"accuracy": "Accuracy", "label_f1": "Label F1", "sparsity": "Sparsity", "f1": "Token F1"}
_GROUPS = {"better": "Better", "worse": "Worse", "other": "Changed, but neither better nor worse"}
_MOST_CHARACTERS = 300  # A longer text is cut on a terminal, so that one review does not fill it.
_SIGNIFICANT = 0.05
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def _scores(found: Mapping[str, Any]) -> dict[str, str]:
    """The title of each score that some entry has."""
    return {key: title for key, title in _TITLES.items() if any(key in entry for entry in found["entries"])}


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


def _paragraphs(found: Mapping[str, Any], most: int) -> Iterator[str]:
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


def _as_text(found: Mapping[str, Any], most_texts: int) -> str:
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
        (rows, ["In percent", "Seeds", *scores.values()]),
        (tests, ["Paired bootstrap", "Score", "Difference", "95% interval", "p"]),
    ]
    parts = [tabulate(lines, header, disable_numparse=True) for lines, header in tables if lines]
    return "\n\n".join([*parts, *(_paragraphs(found, most_texts) if "changes" in found else ())])


def as_latex(found: Mapping[str, Any]) -> str:
    """The table in LaTeX, for the booktabs package."""
    scores, first = _scores(found), found["entries"][0]["name"]
    marked = {
        (each["second"], each["score"])
        for each in found["differences"]
        if each["first"] == first and each["p"] < _SIGNIFICANT
    }
    rows = [["", "Seeds", *scores.values()]]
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


def _entries(typed: Sequence[str]) -> Iterator[tuple[str, list[Path]]]:
    """A folder goes by its own name, or as it was typed if another has that name."""
    paths = {located(each).path: each for each in typed}
    for path, each in paths.items():
        is_shared = sum(other.name == path.name for other in paths) > 1
        name = each if is_shared or each.startswith("hf:") else path.name
        if RunFolder(path).exists():
            yield name, [path]
        elif members := member_folders(path):
            for cell, runs in by_cell(members):
                yield f"{name}: {cell}" if len(paths) > 1 else cell, runs
        else:
            raise AgrError(f"{each} is neither a run folder nor a sweep's: no config.json is in or below it.")


def _changes(read: Sequence[tuple[Explainer, list[Document]]]) -> dict[str, Any]:
    """The `changes` between two models. If they have none to compare, it warns and gives nothing."""
    try:
        changes.require_comparable(*(explainer for explainer, _ in read))
    except AgrError as error:
        log.warning("%s", error)
        return {}
    found = changes.between(*(scores.predicted(*each) for each in read))
    if found["texts"] < max(len(examples) for _, examples in read):
        log.warning(
            "Changes are sought in the texts that both test sets have. --test_file gives them one set."
        )
    return {"changes": found}


def run(flags: Flags) -> None:
    entries = dict(_entries(flags.folders))
    runs = [folder for own in entries.values() for folder in own]
    targets = [target for folder in runs for target in RunFolder(folder).description().facts.targets]
    lists_changes, read = len(entries) == len(runs) == 2 and flags.format != "latex", []

    def scored(folder: Path) -> comparison.Scored:
        explainer = open_run(flags, folder, lenient_target=True)
        if explainer.history and not explainer.history.finished:
            raise AgrError(f"{folder} has not finished training. Resume it, or name the other runs.")
        examples = test_sets.load_examples(changes.with_classes_of(explainer, targets), flags.test_file)
        require_columns(flags, lambda: examples)
        if lists_changes:
            read.append((explainer, examples))
        return comparison.scored(explainer, scores.read(explainer, examples))

    found = comparison.compared({name: [*map(scored, own)] for name, own in entries.items()})
    found |= _changes(read) if lists_changes else {}
    if flags.format == "text":
        print(_as_text(found, flags.max_texts))
    else:
        print(json.dumps(found) if flags.format == "json" else as_latex(found))
