"""Give the label and the rationale of new texts: one result for each input, in order.

A text is read whole, however long. A file may be any that `agr inspect` reads, or have one text a line.
"""

from agr_jax.cli import each_text
from agr_jax.cli.flags import Flag, Flags
from agr_jax.cli.outputs import Writers
from agr_jax.cli.writers import eraser, lines

FLAGS = [
    *each_text.FLAGS,
    Flag("label", None, "Give the evidence for this class, whatever was predicted."),
    Flag("versus", None, "Give the evidence against this class alone."),
]
_WRITERS: Writers = {"text": lines.write_text, "jsonl": lines.write_jsonl, "eraser": eraser.write_eraser}


def run(flags: Flags) -> None:
    each_text.run(flags, _WRITERS, explains=True)
