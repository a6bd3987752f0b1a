"""Print a run's scores on its test set as one JSON object of fractions, or on a terminal as tables."""

import json
import sys

from absl import flags as absl_flags

from agr_jax.cli import outside_flags, reading_flags
from agr_jax.cli.score_table import score_table
from agr_jax.core.log import log
from agr_jax.core.wording import agreeing, counted, printable
from agr_jax.evaluation import degeneration, scores, test_sets


def define(flags: absl_flags.FlagValues) -> None:
    reading_flags.define(flags)
    reading_flags.define_test_set(flags)
    outside_flags.define(flags)
    text = "Default: text on a terminal, json anywhere else."
    absl_flags.DEFINE_enum("format", None, ["json", "text"], text, flag_values=flags)


def run(flags: absl_flags.FlagValues) -> None:
    explainer = reading_flags.open_run(flags)
    examples = test_sets.load_examples(explainer, flags.test_file)
    reading_flags.require_columns(flags, lambda: examples)
    with outside_flags.showing_progress(explainer):
        found = scores.summary(explainer, scores.read(explainer, examples), flags.test_file)
    if found["cut"]:
        cut, texts = found["cut"], counted(found["examples"], "text")
        log.info("%d of %s %s cut at the run's --max_length.", cut, texts, agreeing(cut, "is", "are"))
    if found.get("degenerate"):
        log.warning("%s", printable(degeneration.verdict(explainer, found["degeneration"]["symptoms"])))
    for warning in found["warnings"]:
        log.warning("%s: %s", explainer, printable(warning))
    for_people = flags.format == "text" if flags.format else sys.stdout.isatty()
    kind = "test" if flags.test_file or test_sets.has_own(explainer) else "dev"
    print(score_table(found, kind) if for_people else json.dumps(found, allow_nan=False))
