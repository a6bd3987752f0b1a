"""Show which sentences or documents of a context a language model's answer rests on."""

import json
from pathlib import Path

from agr_jax.cli.flags import REPEATED, TEXT_OR_JSON, Flag, Flags, named_model
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import input_file
from agr_jax.data.formats.streams import binary_kind, read_lines
from agr_jax.models.outside.citation import citation

FLAGS = [
    Flag("model", "", "hf:MODEL, or package.module:NAME, from contexts to log-probabilities. Required."),
    Flag("context_file", [], "Its sentences are cited. Repeat it to cite whole files. Required.", REPEATED),
    Flag("question", None, "What the model is asked."),
    Flag("answer", None, "The answer to explain. Default: the model's own."),
    Flag("calls", 64, "The most contexts that the model scores.", int),
    TEXT_OR_JSON,
]


def _read(path: Path) -> str:
    if kind := binary_kind(path):
        raise AgrError(f"{path} is {kind}, and a context is plain text. Save it as that.")
    return "\n".join(line.rstrip("\r\n") for _, line in read_lines(path)).strip()


def run(flags: Flags) -> None:
    if not (flags.model and flags.context_file):
        raise AgrError("Give --model and --context_file, as in --model=hf:google/flan-t5-base.")
    texts = [_read(input_file(name)) for name in flags.context_file]
    context = texts if texts[1:] else texts[0]
    found = citation(named_model(flags.model), context, flags.question, flags.answer, flags.calls)
    print(found.highlighted() if flags.for_people else json.dumps(found))
