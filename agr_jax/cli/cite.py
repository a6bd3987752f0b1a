"""Show which sentences or documents of a context a language model's answer rests on."""

import json
import sys
from pathlib import Path

from absl import flags as absl_flags

from agr_jax.cli.outside_flags import named_model
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import input_file
from agr_jax.data.formats.streams import binary_kind, read_lines
from agr_jax.models.outside.citation import citation


def define(flags: absl_flags.FlagValues) -> None:
    text = "hf:MODEL, or package.module:NAME for a function from contexts to log-probabilities. Required."
    absl_flags.DEFINE_string("model", "", text, flags)
    text = "A text file, whose sentences are cited. Repeat it to cite whole documents. Required."
    absl_flags.DEFINE_multi_string("context_file", [], text, flags)
    absl_flags.DEFINE_string("question", None, "What the model is asked.", flags)
    absl_flags.DEFINE_string("answer", None, "The answer to explain. Default: the model's own.", flags)
    absl_flags.DEFINE_integer("calls", 64, "The most contexts that the model scores.", flag_values=flags)
    text = "Default: text on a terminal, json anywhere else."
    absl_flags.DEFINE_enum("format", None, ["json", "text"], text, flag_values=flags)


def _read(path: Path) -> str:
    if kind := binary_kind(path):
        raise AgrError(f"{path} is {kind}, and a context is plain text. Save it as that.")
    return "\n".join(line.rstrip("\r\n") for _, line in read_lines(path)).strip()


def run(flags: absl_flags.FlagValues) -> None:
    if not (flags.model and flags.context_file):
        raise AgrError("Give --model and --context_file, as in --model=hf:google/flan-t5-base.")
    texts = [_read(input_file(name)) for name in flags.context_file]
    context = texts if texts[1:] else texts[0]
    found = citation(named_model(flags.model), context, flags.question, flags.answer, flags.calls)
    for_people = flags.format == "text" if flags.format else sys.stdout.isatty()
    print(found.highlighted() if for_people else json.dumps(found))
