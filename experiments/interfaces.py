"""Times each feature of the default model through each interface, on few texts and on many, short and long.

It needs the `benchmark` and `serve` extras, and the corpora under AGR_DATA_DIR. Run it alone. It resumes.
"""

import csv
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging

import agr_jax
from agr_jax.web.serving.warming import warm_up
from experiments import commands, samples, serving
from experiments.agent_speed import peers, rates
from experiments.interface_tables import FILE, rendered
from experiments.jobs import write_result

_CORPORA = {"short": samples.hotel_sentences, "long": samples.imdb_reviews}
_FEW_LABELLED = 100  # rows, since one text can be neither fitted nor audited
# 100,000 texts would take two cores hours for most features. Most of these take under a minute.
# The short fit takes twelve, so it is timed through Python alone.
_MANY = {
    "short": {"fit": 100_000, "predict": 100_000, "explain": 1200, "evaluate": 600, "audit": 10_000},
    "long": {"fit": 500, "predict": 600, "explain": 100, "evaluate": 100, "audit": 500},
}
_SERVED = {"short": 6000, "long": 600}  # at most, which is enough for a steady rate
_CLIENTS = 32
_SINGLES = 15  # calls with one text each
_STREAMED = 20_000  # `streaming` reads this many texts, and then three times as many. It takes five minutes.
_HUGE = 1_000_000  # `agr predict` gives its first row of a file of this many.
_SUGGESTED = 100  # rows
# A process counts the memory of the one that started it, so a small one starts the command and reports on it.
_WITH_PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""

_TEXTS = flags.DEFINE_integer("texts", 0, "Give every feature this many texts, such as 100000.", 0)
_ONLY = flags.DEFINE_string("only", "", "Time again the cells whose name has this, such as short/explain.")


def _seconds(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


class Bench:
    """One corpus, with a model that was fitted on its last rows. Each method times a cell of the table."""

    def __init__(self, length: str, folder: Path) -> None:
        self.length, self.folder, self.rows = length, folder, _CORPORA[length]()

    def columns(self, count: int) -> tuple[list[str], list[str]]:
        """A text that must be repeated gets a number, so that no cache can know it."""
        rounds = (divmod(row, len(self.rows)) for row in range(count))
        rows = [
            (self.rows[row][0] + f" {number}" * bool(number), self.rows[row][1]) for number, row in rounds
        ]
        return [text for text, _ in rows], [label for _, label in rows]

    def file(self, count: int) -> Path:
        with (path := self.folder / f"{count}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *zip(*self.columns(count), strict=True)])
        return path

    @cached_property
    def saved(self) -> Path:
        """Starting a server fills the cache of compiled programs, as earlier use would have."""
        texts, labels = zip(*self.rows[-_FEW_LABELLED:], strict=True)
        model = agr_jax.RationaleClassifier().fit(texts, labels).model_
        model.save(self.folder / "model")
        with serving.served(self.folder / "model"):
            return self.folder / "model"

    @cached_property
    def model(self) -> Any:
        model = agr_jax.load(self.saved)
        warm_up(model._explainer)
        return model

    def python(self, feature: str, count: int) -> dict[str, float]:
        """In a process that has made such a call before."""
        texts, labels = self.columns(max(count, _SINGLES))
        calls: dict[str, Callable[[slice], Any]] = {
            "fit": lambda rows: agr_jax.RationaleClassifier().fit(texts[rows], labels[rows]),
            "predict": lambda rows: self.model.predict(texts[rows]),
            "explain": lambda rows: self.model.explain(texts[rows]),
            "evaluate": lambda rows: self.model.evaluate(texts[rows], labels[rows]),
            "audit": lambda rows: agr_jax.audit(texts[rows], labels[rows]),
            "export": lambda rows: self.model.save(tempfile.mkdtemp(dir=self.folder), "onnx"),
        }
        self.model.predict(texts[:1])
        parts = [slice(count)] if count > 1 else [slice(row, row + 1) for row in range(_SINGLES)]
        return {"seconds": statistics.median(_seconds(calls[feature], rows) for rows in parts)}

    def command(self, feature: str, count: int) -> dict[str, float]:
        """From the start of a new process to its end."""
        file, model, made = self.file(count), f"--workdir={self.saved}", self.folder / "made"
        arguments = {
            "fit": ["train", f"--workdir={made}", f"--train_file={file}"],
            "explain": ["explain", model, f"--input_file={file}", "--format=jsonl"],
            "evaluate": ["evaluate", model, f"--test_file={file}"],
            "audit": ["audit", str(file)],
            "export": ["export", model, f"--output={made}", "--format=onnx"],
        }
        shutil.rmtree(made, ignore_errors=True)
        ran = commands.finished(Path.cwd(), self.folder.parent, "-m", "agr_jax", *arguments[feature])
        return {"seconds": ran.seconds}

    def server(self, feature: str, count: int) -> dict[str, float]:
        texts = self.columns(max(count, _SINGLES))[0]
        with serving.served(self.saved) as port:
            start, each = time.perf_counter(), serving.latencies(port, feature, texts, min(count, _CLIENTS))
            seconds = time.perf_counter() - start if count > 1 else float(np.median(each))
        return {"seconds": seconds, "p99": float(np.quantile(each, 0.99))}

    def first_answers(self) -> dict[str, float]:
        """Seconds from the start of a new process."""
        program = f"import agr_jax; agr_jax.load({str(self.saved)!r}).predict({self.columns(1)[0]!r})"
        ran = partial(commands.finished, Path.cwd())
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (ran(Path(cache), "-c", program).seconds for _ in range(4))
            importing = ran(Path(cache), "-c", "import jax").seconds
        first_row = self._first_row("explain", 100_000)
        return {"cold": cold, "warm": statistics.median(warm), "import": importing, "first_row": first_row}

    def _reading(self, command: str, count: int) -> list[str]:
        return ["-m", "agr_jax", command, f"--workdir={self.saved}", f"--input_file={self.file(count)}"]

    def _first_row(self, command: str, count: int) -> float:
        arguments, start = self._reading(command, count), time.perf_counter()
        with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
            assert process.stdout and process.stdout.readline()
            seconds = time.perf_counter() - start
            process.terminate()
        return seconds

    def streaming(self) -> dict[str, float]:
        """`suggest` and `agr predict`, beside `model.predict` on the same texts."""
        count = _TEXTS.value or _STREAMED
        texts, found = self.columns(count)[0], self.python("predict", count) | {"texts": count}
        for name, model in (("suggest", self.model), ("suggest_first", None)):
            found[name] = _seconds(partial(agr_jax.suggest, model=model), texts, _SUGGESTED)
        for name, rows in (("command", count), ("longer", 3 * count)):
            arguments = *self._reading("predict", rows), f"--output={self.folder / 'predicted.csv'}"
            ran = commands.finished(Path.cwd(), self.folder.parent, "-c", _WITH_PEAK, *arguments)
            found |= {name: ran.seconds, f"{name}_peak": int(ran.last_line)}
        return found | {"first_row": self._first_row("predict", _HUGE), "huge": _HUGE}

    def beside_onnx(self) -> dict[str, float]:
        """Texts a second. ONNX Runtime gets the windows that we read, so both read all of a long text."""
        texts, size = (self.columns(600)[0], 32) if self.length == "short" else (self.columns(60)[0], 4)
        return rates({"predict": self.model.predict, "onnx": peers(size)["onnx"]}, texts)

    def cells(self) -> dict[str, Callable[[], dict[str, float]]]:
        found: dict[str, Any] = {"first": self.first_answers, "peer": self.beside_onnx}
        found |= {"streaming": self.streaming} if self.length == "short" else {}
        for feature, interface in product([*_MANY[self.length], "export"], ("python", "command", "server")):
            if (interface, feature) == ("command", "predict"):  # `streaming` times it.
                continue
            if interface != "server" or feature in ("predict", "explain"):
                for size, count in self._counts(feature, interface).items():
                    found[f"{feature}/{interface}/{size}"] = partial(self._timed, interface, feature, count)
        return found

    def _counts(self, feature: str, interface: str) -> dict[str, int]:
        few = {"few": _FEW_LABELLED if feature in ("fit", "audit") else 2 if feature == "export" else 1}
        if feature == "export" or (feature, interface, self.length) == ("fit", "command", "short"):
            return few
        many = _MANY[self.length][feature]
        return few | {
            "many": _TEXTS.value or (min(many, _SERVED[self.length]) if interface == "server" else many)
        }

    def _timed(self, interface: str, feature: str, count: int) -> dict[str, float]:
        return {"texts": count, **getattr(self, interface)(feature, count)}


def main(unused: Sequence[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    found = json.loads(FILE.read_text()) if FILE.exists() else {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["AGR_CACHE_DIR"] = cache
        for length in _CORPORA:
            (folder := Path(cache, length)).mkdir()
            for name, cell in Bench(length, folder).cells().items():
                name = f"{length}/{name}"
                if _ONLY.value in name if _ONLY.value else name not in found:
                    found |= {"processor": commands.processor(), name: cell()}
                    print(name, found[name], file=sys.stderr)
                    write_result(FILE, found)
    print(rendered())


if __name__ == "__main__":
    app.run(main)
