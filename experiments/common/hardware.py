"""What a figure was measured on. It imports no JAX, so that a process can pin itself first."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any


def cores() -> list[int]:
    """Those that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return [*range(os.cpu_count() or 1)]


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1] if named else platform.machine()


def has_accelerator() -> bool:
    """Asked in another process, since one that has opened an accelerator keeps it from the rest."""
    ask = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    return subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip() != "cpu"


def described() -> dict[str, Any]:
    """The fields that every result file gets."""
    return {"cores": len(cores()), "processor": processor()}
