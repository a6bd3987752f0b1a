"""Write a model folder: what inference needs, and nothing else. Every command that reads a run reads it."""

from agr_jax.api.model import load
from agr_jax.cli.flags import CHECKPOINT, WORKDIR, Flag, Flags
from agr_jax.core.log import log

FLAGS = [
    WORKDIR,
    Flag("output", "", "The folder to write. Required."),
    Flag("format", "folder", "onnx: a graph and a tokenizer, for the default model.", ("folder", "onnx")),
    Flag("target", None, "For onnx: the one of several targets to export."),
    Flag("test_file", "", "Score this file for the card. Default: the run's own."),
    CHECKPOINT,
    Flag("method", None, "package.module:NAME, for a run of your own method."),
]


def run(flags: Flags) -> None:
    output = flags.folder("output", "models/tickets")
    model = load(flags.folder(), flags.checkpoint, flags.method)
    model.save(output, flags.format, target=flags.target, test_file=flags.test_file)
    log.info("Wrote %s.", output)
