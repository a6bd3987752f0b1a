"""Give the label and the rationale of new texts: one result for each input, in order.

A text is read whole, however long. A file may be any that `agr inspect` reads, or have one text a line.
"""

from absl import flags as absl_flags

from agr_jax.cli import each_text
from agr_jax.cli.writers import annotations, eraser, lines
from agr_jax.inference.explainer import Explainer


def define(flags: absl_flags.FlagValues) -> None:
    each_text.define(flags)
    absl_flags.DEFINE_string(
        "label", None, "Give the evidence for this class, whatever was predicted.", flags
    )
    absl_flags.DEFINE_string("versus", None, "Give the evidence against this class alone.", flags)


def _layout(explainer: Explainer) -> lines.RowLayout:
    writers: lines.Writers = {
        "text": lines.write_text,
        "jsonl": lines.write_jsonl,
        "eraser": eraser.write_eraser,
        "doccano": annotations.write_doccano,
        "label_studio": annotations.write_label_studio,
    }
    return lines.RowLayout(writers, lines.our_columns(explainer), lines.added_cells)


def run(flags: absl_flags.FlagValues) -> None:
    each_text.run(flags, _layout, explains=True)
