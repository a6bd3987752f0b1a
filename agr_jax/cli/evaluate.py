"""Print a run's scores on its test set as one JSON object. All scores are fractions."""

import json
import logging

from absl import flags as absl_flags

from agr_jax import degeneration, evaluation
from agr_jax.cli import reading_flags

log = logging.getLogger("agr_jax")


def define(flags: absl_flags.FlagValues) -> None:
    reading_flags.define(flags)
    reading_flags.define_test_set(flags)


def run(flags: absl_flags.FlagValues) -> None:
    loaded = reading_flags.open_run(flags)
    examples = evaluation.load_examples(loaded, flags.test_file)
    reading_flags.require_columns(flags, lambda: examples)
    results = evaluation.read(loaded, examples, flags.sparsity, flags.calibrate)
    scores = evaluation.summary(loaded, results, flags.test_file)
    if scores["cut"]:
        limit = loaded.config.max_length
        log.info("%d of %d texts are cut at --max_length=%d.", scores["cut"], scores["examples"], limit)
    if scores.get("degenerate"):
        log.warning("%s", degeneration.verdict(loaded.folder.path, scores["degeneration"]["symptoms"]))
    print(json.dumps(scores, allow_nan=False))
