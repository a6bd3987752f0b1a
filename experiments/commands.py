"""Times whole commands, as a user runs them, in this checkout or in that of an earlier commit."""

import json
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from agr_jax.data.corpus import load_corpus
from agr_jax.data.spec import DataSpec, data_folder

EXPLAINED = 20_000

# It uses the public interface alone. The first call compiles, as does the first at each new width.
_LATENCY = """
import json, statistics, sys, time
import agr_jax
model = agr_jax.load(sys.argv[1])
def seconds(length):
    start = time.perf_counter()
    model.explain([" ".join(["head"] * length)])
    return time.perf_counter() - start
first, warm = seconds(12), statistics.median(seconds(12) for _ in range(50))
print(json.dumps({"first": first, "warm": warm, "new_length": max(map(seconds, (30, 60, 90, 200, 512)))}))
"""


class Finished(NamedTuple):
    seconds: float
    peak: int  # bytes
    last_line: bytes


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1] if named else platform.machine()


def peak_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def finished(checkout: Path, cache: Path, *arguments: str) -> Finished:
    environment = os.environ | {"PYTHONPATH": str(checkout), "AGR_CACHE_DIR": str(cache)}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], stdout=output, stderr=errors, cwd=checkout, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(errors.read().decode(errors="replace"))
        return Finished(seconds, peak_bytes(usage), b"".join(output.read().splitlines()[-1:]))


def measured(checkout: Path) -> dict[str, Any]:
    """The README's Appearance command from a cold cache, and then explaining with the run that it made."""
    reviews = load_corpus(DataSpec("beer_small").resolved()).train[:EXPLAINED]
    vectors = data_folder() / "vectors" / "explosion.50k.100d.txt.gz"
    with tempfile.TemporaryDirectory() as folder:
        run, file, cache = (Path(folder, name) for name in ("run", "reviews.jsonl", "cache"))

        def agr(command: str, *flags: str) -> Finished:
            return finished(checkout, cache, "-m", "agr_jax", command, f"--workdir={run}", *flags)

        trained = agr(
            "train", "--dataset=beer_small", "--aspect=appearance", "--sparsity=0.2", f"--vectors={vectors}"
        )
        scores = json.loads(agr("evaluate", "--calibrate=input").last_line)
        file.write_text("".join(json.dumps({"text": " ".join(review.tokens)}) + "\n" for review in reviews))
        # The first fills the compilation cache.
        _, *explained = (agr("explain", f"--input_file={file}", "--format=jsonl") for _ in range(2))
        latency = json.loads(finished(checkout, cache, "-c", _LATENCY, str(run)).last_line)
    return {
        "train": {"seconds": trained.seconds, "peak": trained.peak, "f1": scores["f1"]},
        "explain": {
            "seconds": statistics.median(each.seconds for each in explained),
            "peak": max(each.peak for each in explained),
        },
        "one_text": latency,
    }
