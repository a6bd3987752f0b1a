"""Times whole commands, as a user runs them."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from experiments.common import hardware
from experiments.common.experiment import ROOT
from experiments.common.results import Figures, read_figures, write_figures


class Finished(NamedTuple):
    seconds: float
    peak: int  # bytes
    last_line: bytes


def peak_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def finished(cache: Path, *arguments: str, checkout: Path = ROOT) -> Finished:
    """Runs Python with these arguments, in this checkout or in that of an earlier commit."""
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


def cold(*arguments: str) -> Finished:
    """With an empty compilation cache. Any pretrained model should be downloaded already."""
    with tempfile.TemporaryDirectory() as cache:
        return finished(Path(cache), *arguments)


def cold_fit(folder: Path, *flags: str) -> Figures:
    """The cost of `agr train`. It is noted beside the run, so that a job that resumes need not fit again."""
    note = folder.with_suffix(".json")
    if not (note.exists() and folder.exists()):
        note.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        ended = cold("-m", "agr_jax", "train", f"--workdir={folder}", *flags)
        write_figures(note, {"seconds": ended.seconds, "peak": ended.peak} | hardware.described())
    return read_figures(note)
