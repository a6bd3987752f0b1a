"""Give each new text's label, its probability, the runner-up and whether the model abstains.

It searches for no rationale, so it is many times as fast as `agr explain`. A file may be of any size.
"""

from absl import flags as absl_flags

from agr_jax.cli import each_text
from agr_jax.cli.writers import verdicts

define = each_text.define


def run(flags: absl_flags.FlagValues) -> None:
    each_text.run(flags, verdicts.layout, explains=False)
