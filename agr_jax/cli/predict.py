"""Give each new text's label, its probability, the runner-up and whether the model abstains.

It searches for no rationale, so it is many times as fast as `agr explain`. A file may be of any size.
"""

from agr_jax.cli import each_text
from agr_jax.cli.flags import Flags
from agr_jax.cli.outputs import Writers
from agr_jax.cli.writers.eraser import write_verdicts
from agr_jax.cli.writers.lines import verdict, write_objects

FLAGS = each_text.FLAGS
_WRITERS: Writers = {
    "text": lambda results, out: out.writelines(verdict(each).highlighted() + "\n" for each in results),
    "jsonl": lambda results, out: write_objects(map(verdict, results), out),
    "eraser": lambda results, out: write_verdicts(((n, x.document, x) for n, x in enumerate(results)), out),
}


def run(flags: Flags) -> None:
    each_text.run(flags, _WRITERS, explains=False)
