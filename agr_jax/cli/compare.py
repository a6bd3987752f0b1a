"""Set runs or sweeps side by side, with the spread over seeds and a paired bootstrap test of each difference.

A run folder is one row. A sweep's folder is a row for each cell of its grid. Every run is read again.
For two models, it also lists the texts whose answer changed.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from agr_jax.cli import comparison_tables, reading_flags
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.evaluation import changes, comparison, scores, test_sets
from agr_jax.inference.explainer import Explainer
from agr_jax.store.folder import RunFolder
from agr_jax.store.model_folder import located
from agr_jax.store.sweep_folders import by_cell, member_folders

POSITIONAL = ("folders", "Run folders, or folders of them.", "+")


def define(flags: absl_flags.FlagValues) -> None:
    reading_flags.define(flags)
    reading_flags.define_test_set(flags)
    del flags.workdir
    absl_flags.DEFINE_enum("format", "text", ["text", "json", "latex"], "Of the tables.", flag_values=flags)
    text = "Most changed texts of each kind that --format=text lists. JSON has all."
    absl_flags.DEFINE_integer("max_texts", 20, text, 0, flag_values=flags)


def _entries(typed: Sequence[str]) -> Iterator[tuple[str, list[Path]]]:
    """A folder goes by its own name, or as it was typed if another has that name."""
    paths = {located(each).path: each for each in typed}
    for path, each in paths.items():
        is_shared = sum(other.name == path.name for other in paths) > 1
        name = each if is_shared or each.startswith("hf:") else path.name
        if RunFolder(path).exists():
            yield name, [path]
        elif members := member_folders(path):
            yield from (
                (f"{name}: {cell}" if len(paths) > 1 else cell, runs) for cell, runs in by_cell(members)
            )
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


def run(flags: absl_flags.FlagValues, folders: Sequence[str]) -> None:
    entries = dict(_entries(folders))
    runs = [folder for own in entries.values() for folder in own]
    targets = [target for folder in runs for target in RunFolder(folder).description().facts.targets]
    lists_changes, read = len(entries) == len(runs) == 2 and flags.format != "latex", []

    def scored(folder: Path) -> comparison.Scored:
        explainer = reading_flags.open_run(flags, folder, lenient_target=True)
        if explainer.history and not explainer.history.finished:
            raise AgrError(f"{folder} has not finished training. Resume it, or name the other runs.")
        examples = test_sets.load_examples(changes.with_classes_of(explainer, targets), flags.test_file)
        reading_flags.require_columns(flags, lambda: examples)
        if lists_changes:
            read.append((explainer, examples))
        return comparison.scored(explainer, scores.read(explainer, examples))

    found = comparison.compared({name: [*map(scored, own)] for name, own in entries.items()})
    found |= _changes(read) if lists_changes else {}
    if flags.format == "text":
        print(comparison_tables.as_text(found, flags.max_texts))
    else:
        print(json.dumps(found) if flags.format == "json" else comparison_tables.as_latex(found))
