"""Print a run's scores on its test set as one JSON object of fractions, or on a terminal as tables."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tabulate import tabulate

from agr_jax.cli.data_flags import COLUMNS
from agr_jax.cli.flags import TEXT_OR_JSON, Flags
from agr_jax.cli.reading_flags import MODEL, TEST_SET, open_run, require_columns, showing_calls
from agr_jax.core.log import log
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.wording import agreeing, counted, printable
from agr_jax.evaluation import confusions, degeneration, test_sets
from agr_jax.evaluation.scores import read, summary
from agr_jax.inference.history import baseline_name

FLAGS = [*MODEL, *TEST_SET, *COLUMNS, TEXT_OR_JSON]
# The tables have the scores that people look at first: as rows for one label, and as columns for several.
_ROWS = {
    "accuracy": "Accuracy",
    "commonest_accuracy": "  always the commonest class",
    "baseline_accuracy": "  {baseline}, from the whole text",
    "full_text_accuracy": "  a full-text classifier",
    "query_only_accuracy": "  {baseline}, from the query alone",
    "coverage": "Share of the texts answered",
    "answered_accuracy": "  accuracy on those",
    "calibration_error": "Calibration error",
    "sparsity": "Share of the tokens in the rationale",
    "closed_accuracy": "Accuracy with the gaps closed",
    "mask_probe": "Label told from the rationale's shape",
    "length_probe": "  from the text's length",
    "f1": "Token F1 against the marked words",
    "f1_random": "  random words",
    "f1_overlap": "  the sentence of most word overlap",
    "f1_ceiling": "  the most at this share",
}
_COLUMNS = {
    "accuracy": "Accuracy",
    "commonest_accuracy": "… commonest",
    "baseline_accuracy": "… {baseline}",
    "label_f1": "Label F1",
    "baseline_label_f1": "… {baseline}",
    "sparsity": "Tokens",
    "f1": "Token F1",
}


def _by_target(scores: Mapping[str, Any]) -> str:
    keys = [key for key in _COLUMNS if key in scores]
    rows = [
        [printable(name), *(None if own.get(key) is None else 100 * own[key] for key in keys)]
        for name, own in (*scores["targets"].items(), ("(mean)", scores))
    ]
    titles = [_COLUMNS[key].format(baseline=baseline_name(scores.get("method", ""))) for key in keys]
    return tabulate(rows, ["Target", *titles], floatfmt=".1f")


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def _named_table(rows: list[list[str]], titles: list[str], names: int) -> str:
    """The first `names` columns hold class names, which stay as they are even if they look like numbers."""
    sides = ["left"] * names + ["right"] * (len(titles) - names)
    cells = [[*map(printable, row)] for row in rows]
    return tabulate(cells, [*map(printable, titles)], disable_numparse=True, colalign=sides)


def _by_class(scores: Mapping[str, Any]) -> Iterator[str]:
    """For each label column, a table of its classes and one of its commonest confusions."""
    for name, own in confusions.by_column(scores).items():
        rows = [
            [label, f"{each['examples']:,}", *(_percent(each[key]) for key in ("precision", "recall", "f1"))]
            for label, each in confusions.worst_first(own["classes"])
        ]
        yield _named_table(rows, [f"{name or 'Class'}, worst first", "Texts", "Precision", "Recall", "F1"], 1)
        if pairs := [[label, chosen, f"{count:,}"] for label, chosen, count in confusions.commonest(own)]:
            yield _named_table(pairs, [f"Most confused: {name or 'label'}", "Taken for", "Texts"], 2)


def score_table(scores: Mapping[str, Any], kind: str) -> str:
    """`kind` says what was scored: "test" or "dev" texts."""
    return "\n\n".join([_overall(scores, kind), *_by_class(scores)])


def _overall(scores: Mapping[str, Any], kind: str) -> str:
    notes = "".join(f", {name}" for name in ("synthetic", "supervised") if scores.get(name))
    method = scores.get("method", "")  # An outside model has none.
    about = f"{method} on {scores['dataset']}{notes}: " if method else ""
    heading = f"{about}{counted(scores['examples'], kind + ' text')}, in percent"
    if "targets" in scores:
        return f"{printable(heading)}\n{_by_target(scores)}"
    # The default model is that classifier, and so is an outside one, unless it selects first.
    own = "full_text_accuracy" if method in (DEFAULT_METHOD, "") and scores["decode"] != "share" else ""
    rows = [
        (name.format(baseline=baseline_name(method)), 100 * scores[key])
        for key, name in _ROWS.items()
        if scores.get(key) is not None and key != own
    ]
    tables = [tabulate(rows, floatfmt=".1f", preserve_whitespace=True)]
    if count := scores.get("no_evidence"):
        tables.append(
            f"In {counted(count, 'text')} nothing pointed to another class. "
            f"The probes and token F1 leave {agreeing(count, 'it', 'them')} out."
        )
    if steps := [each for each in scores.get("accuracy_by_coverage", ()) if each["accuracy"] is not None]:
        names = {"asked": "--coverage", "coverage": "Answered", "accuracy": "Accuracy"}
        lines = [[name, *(100 * each[key] for each in steps)] for key, name in names.items()]
        tables.append(tabulate(lines, floatfmt=".1f", tablefmt="plain"))
    return "\n".join([printable(heading), *tables])


def run(flags: Flags) -> None:
    explainer = open_run(flags)
    examples = test_sets.load_examples(explainer, flags.test_file)
    require_columns(flags, lambda: examples)
    with showing_calls(explainer):
        found = summary(explainer, read(explainer, examples), flags.test_file)
    if cut := found["cut"]:
        texts = counted(found["examples"], "text")
        log.info("%d of %s %s cut at the run's --max_length.", cut, texts, agreeing(cut, "is", "are"))
    if found.get("degenerate"):
        log.warning("%s", printable(degeneration.verdict(explainer, found["degeneration"]["symptoms"])))
    for warning in found["warnings"]:
        log.warning("%s: %s", explainer, printable(warning))
    kind = "test" if flags.test_file or test_sets.has_own(explainer) else "dev"
    print(score_table(found, kind) if flags.for_people else json.dumps(found, allow_nan=False))
