"""The `agr` command: picks a subcommand, parses its flags and words its errors."""

import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

from tqdm import tqdm

from agr_jax import __version__
from agr_jax.cli.flags import help_page, parsed
from agr_jax.core.errors import AgrError
from agr_jax.core.wording import printable
from agr_jax.training.signals import raising_on_signals

# The summaries are here and not in each module, so that the list shows without importing JAX.
_COMMANDS = {
    "train": "Train one run, or resume it.",
    "evaluate": "Print a run's scores, as a table or as JSON.",
    "explain": "Give the label and the rationale of new texts.",
    "predict": "Give the label of new texts alone, which is far quicker.",
    "suggest": "Pick the rows of a file that are most worth labelling.",
    "cite": "Show which parts of a context a language model's answer rests on.",
    "report": "Write one offline HTML page for a run or a sweep.",
    "export": "Write a small folder that holds a run's model alone.",
    "serve": "Answer over HTTP, with a page to try the model on.",
    "sweep": "Train seeds by a grid of settings, and sum them up.",
    "compare": "Set runs or sweeps side by side, and test their differences.",
    "inspect": "Show what the reader makes of a file.",
    "audit": "Find a file's wrong labels, shortcuts and duplicates.",
    "prepare": "Download, verify and lay out a corpus or GloVe.",
}


def _harmless(message: object) -> str:
    """The message without escape codes, which a quoted file could send to the terminal."""
    return "\n".join(map(printable, str(message).split("\n")))


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + _harmless(record.getMessage()), file=sys.stderr)


def show_logs() -> None:
    log = logging.getLogger("agr_jax")
    log.handlers, log.propagate = [_AboveProgressBar()], False
    log.setLevel(logging.INFO)
    # orbax logs a failed write at length before it raises, and our message says it once.
    logging.getLogger("absl").setLevel(logging.CRITICAL)


def _usage() -> str:
    lines = [f"  {name:9} {summary}" for name, summary in _COMMANDS.items()]
    return "\n".join(["usage: agr COMMAND [flags]", "", *lines, "", "`agr COMMAND --help` lists its flags."])


def run(arguments: Sequence[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name in ("--help", "-h", "help", "--version"):
        print(f"agr_jax {__version__}" if name == "--version" else _usage())
        return
    if name not in _COMMANDS:
        raise AgrError(f"Unknown command {name!r}. Choose from: {', '.join(_COMMANDS)}.")
    command = import_module(f"agr_jax.cli.{name}")
    if {"--help", "-h", "--helpshort", "--helpfull"} & {*arguments}:
        print(help_page(name, command, full="--helpfull" in arguments))
        return
    flags = parsed(name, command, arguments[1:])
    # The server writes no file, and ends on a signal in its own way.
    with nullcontext() if name == "serve" else raising_on_signals():
        command.run(flags)


def main(arguments: Sequence[str] | None = None) -> None:
    show_logs()
    if isinstance(sys.stdout, io.TextIOWrapper):  # it may be Windows-1252, which lacks most characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, `head` for one, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + 13)
    except (AgrError, OSError) as error:
        print(f"agr: {_harmless(error)}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("agr: Out of memory. Give a smaller file, or use a machine with more.", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as stop:
        print(f"agr: {str(stop) or 'Interrupted.'}", file=sys.stderr)
        sys.exit(128 + getattr(stop, "number", signal.SIGINT))
