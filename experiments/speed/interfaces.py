"""Times each feature of the default model through each interface, on few texts and on many, short and long.

A case is LENGTH/FEATURE/INTERFACE/SIZE, such as short/explain/server/few. It needs the `serve` extra too.
"""

import atexit
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import agr_jax
from agr_jax.web.serving.warming import warm_up
from experiments.common import commands, samples
from experiments.common.experiment import NO_SEEDS, Experiment, Job, Option, in_one_process
from experiments.common.results import Figures
from experiments.speed import interface_tables, serving
from experiments.speed.default import BATCHES, peers
from experiments.speed.turns import rates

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
        return samples.write_csv(self.folder / f"{count}.csv", zip(*self.columns(count), strict=True))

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
        ran = commands.finished(self.folder.parent, "-m", "agr_jax", *arguments[feature])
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
        with tempfile.TemporaryDirectory() as empty:
            cold, *warm = (commands.finished(Path(empty), "-c", program).seconds for _ in range(4))
            importing = commands.finished(Path(empty), "-c", "import jax").seconds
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

    def streaming(self, count: int) -> dict[str, float]:
        """`suggest` and `agr predict`, beside `model.predict` on the same texts."""
        texts, found = self.columns(count)[0], self.python("predict", count) | {"texts": count}
        for name, model in (("suggest", self.model), ("suggest_first", None)):
            found[name] = _seconds(partial(agr_jax.suggest, model=model), texts, _SUGGESTED)
        for name, rows in (("command", count), ("longer", 3 * count)):
            arguments = *self._reading("predict", rows), f"--output={self.folder / 'predicted.csv'}"
            ran = commands.finished(self.folder.parent, "-c", _WITH_PEAK, *arguments)
            found |= {name: ran.seconds, f"{name}_peak": int(ran.last_line)}
        return found | {"first_row": self._first_row("predict", _HUGE), "huge": _HUGE}

    def beside_onnx(self) -> dict[str, float]:
        """Texts a second. ONNX Runtime gets the windows that we read, so both read all of a long text."""
        texts = self.columns(600 if self.length == "short" else 60)[0]
        return rates({"predict": self.model.predict, "onnx": peers(BATCHES[self.length])["onnx"]}, texts)


def _counts(length: str, feature: str, interface: str) -> dict[str, int]:
    """How many texts are "few" and "many". A size that is not timed is left out."""
    if (interface, feature) == ("command", "predict"):  # `streaming` times it.
        return {}
    if interface == "server" and feature not in ("predict", "explain"):
        return {}
    few = {"few": _FEW_LABELLED if feature in ("fit", "audit") else 2 if feature == "export" else 1}
    if feature == "export" or (feature, interface, length) == ("fit", "command", "short"):
        return few
    many = _MANY[length][feature]
    return few | {"many": min(many, _SERVED[length]) if interface == "server" else many}


def _cases() -> list[str]:
    found = []
    for length in _CORPORA:
        found += [f"{length}/first", f"{length}/peer"]
        if length == "short":
            found.append("short/streaming")
        for feature, interface in product([*_MANY[length], "export"], ("python", "command", "server")):
            found += [
                f"{length}/{feature}/{interface}/{size}" for size in _counts(length, feature, interface)
            ]
    return found


@cache
def _cache_folder() -> Path:
    """An empty cache, which this process and its commands share until it ends."""
    folder = os.environ["AGR_CACHE_DIR"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@cache
def _bench(length: str) -> Bench:
    folder = _cache_folder() / length
    folder.mkdir()
    return Bench(length, folder)


def _measure(job: Job) -> Figures:
    length, feature, *way = job.case.split("/")
    bench, asked = _bench(length), job.options["texts"]
    if feature == "first":
        return bench.first_answers()
    if feature == "peer":
        return bench.beside_onnx()
    if feature == "streaming":
        return bench.streaming(asked or _STREAMED)
    interface, size = way
    count = asked if asked and size == "many" else _counts(length, feature, interface)[size]
    return {"texts": count, **getattr(bench, interface)(feature, count)}


EXPERIMENT = Experiment(
    dict.fromkeys(_cases(), NO_SEEDS),
    _measure,
    {"interfaces": interface_tables.rendered},
    {"texts": Option(0, "Give every feature this many texts, such as 100000.")},
    in_one_process,
)
