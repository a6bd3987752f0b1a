"""Set runs or sweeps side by side, with the spread over seeds and a paired bootstrap test of each difference.

A run folder is one row. A sweep's folder is a row for each cell of its grid. Every run is read again.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags as absl_flags

from agr_jax.cli import comparison_tables, reading_flags
from agr_jax.core.errors import AgrError
from agr_jax.evaluation import comparison, scores, test_sets
from agr_jax.store.folder import RunFolder
from agr_jax.store.model_folder import located
from agr_jax.store.sweep_folders import by_cell, member_folders

POSITIONAL = ("folders", "Run folders, or folders of them.", "+")


def define(flags: absl_flags.FlagValues) -> None:
    reading_flags.define(flags)
    reading_flags.define_test_set(flags)
    del flags.workdir
    absl_flags.DEFINE_enum("format", "text", ["text", "json", "latex"], "Of the tables.", flag_values=flags)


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


def run(flags: absl_flags.FlagValues, folders: Sequence[str]) -> None:
    def scored(folder: Path) -> comparison.Scored:
        explainer = reading_flags.open_run(flags, folder, lenient_target=True)
        if explainer.history and not explainer.history.finished:
            raise AgrError(f"{folder} has not finished training. Resume it, or name the other runs.")
        examples = test_sets.load_examples(explainer, flags.test_file)
        reading_flags.require_columns(flags, lambda: examples)
        return comparison.scored(explainer, scores.read(explainer, examples))

    found = comparison.compared({name: [*map(scored, runs)] for name, runs in [*_entries(folders)]})
    formats = {"json": json.dumps, "text": comparison_tables.as_text, "latex": comparison_tables.as_latex}
    print(formats[flags.format](found))  # type: ignore[operator]
