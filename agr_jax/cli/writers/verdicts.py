"""The formats of `agr predict`: those of `agr explain`, less the rationale."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np

from agr_jax.cli.writers import annotations, eraser, lines
from agr_jax.core.documents import NO, YES
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.explanation import Explanation
from agr_jax.inference.results import Rationale, Result

_NO_RATIONALES: dict[int, Rationale] = defaultdict(lambda: Rationale(np.zeros(0, bool), np.zeros(0), None))


def bare(result: Result) -> Result:
    """The result with an empty rationale for each target, as the writers of `agr explain` can take it."""
    return result._replace(rationales=_NO_RATIONALES)


def record(result: Result) -> Explanation:
    found = Explanation(lines.named_text(result.document, "id"), **result.verdict())
    found.setdefault("familiarity", None)  # The file reader knows by this key that `label` is only a guess.
    if "abstain" not in found:
        found["abstain"] = result.abstains
    return found


def columns(explainer: Explainer) -> dict[str, str]:
    """Returns the names of the columns that `cells` fills, with their types in Parquet."""
    targets = explainer.target_names if explainer.only_target is None else ()
    if targets and explainer.multi_label:
        return dict.fromkeys(("predicted_labels", "probabilities", "abstain"), "string")
    found = {}
    for name in targets or [""]:
        prefix = name and f"{name}_"
        found[f"predicted_{name or 'label'}"] = "string"
        found |= {f"{prefix}probability": "double", f"{prefix}runner_up": "string"}
    return found | {"abstain": "string"}


def cells(result: Result) -> lines.Added:
    each, abstain = bare(result).shown(), YES if result.abstains else NO
    if result.lists_labels:
        return [*lines.label_lists(result, each), abstain]
    return [
        *(cell for own in each.values() for cell in (own.label, own.probability, lines.runner_up(own))),
        abstain,
    ]


def _write_text(results: Iterable[Result], out: TextIO) -> None:
    out.writelines(record(result).highlighted() + "\n" for result in results)


def _write_eraser(results: Iterable[Result], out: TextIO) -> None:
    each = (eraser.unexplained(x.document, number, bare(x)) for number, x in enumerate(results, 1))
    lines.write_objects((line for own in each for line in own), out)


def layout(explainer: Explainer) -> lines.RowLayout:
    writers: dict[str, Any] = {
        "text": _write_text,
        "jsonl": lambda results, out: lines.write_objects(map(record, results), out),
        "eraser": _write_eraser,
        "doccano": lambda results, out: annotations.write_doccano(map(bare, results), out),
        "label_studio": lambda results, out: annotations.write_label_studio(map(bare, results), out),
    }
    return lines.RowLayout(writers, columns(explainer), cells)
