"""Write a model folder: what inference needs, and nothing else. Every command that reads a run reads it."""

from absl import flags as absl_flags

from agr_jax.api.model import load
from agr_jax.cli import shared_flags
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log


def define(flags: absl_flags.FlagValues) -> None:
    shared_flags.define_workdir(flags)
    absl_flags.DEFINE_string("output", "", "The folder to write. Required.", flags)
    text = "onnx: a graph and a tokenizer, for the default model."
    absl_flags.DEFINE_enum("format", "folder", ["folder", "onnx"], text, flag_values=flags)
    absl_flags.DEFINE_string("target", None, "For onnx: the one of several targets to export.", flags)
    absl_flags.DEFINE_string("test_file", "", "Score this file for the card. Default: the run's own.", flags)
    absl_flags.DEFINE_enum("checkpoint", "last", ["last", "best"], "best is by dev loss.", flag_values=flags)
    absl_flags.DEFINE_string("method", None, "package.module:NAME, for a run of your own method.", flags)


def run(flags: absl_flags.FlagValues) -> None:
    if not flags.output:
        raise AgrError("--output is missing. Name a folder, such as --output=models/tickets.")
    model = load(shared_flags.workdir(flags), flags.checkpoint, flags.method)
    model.save(flags.output, flags.format, target=flags.target, test_file=flags.test_file)
    log.info("Wrote %s.", flags.output)
