"""On a GPU or TPU: the tests that touch the device, then the benchmark with bfloat16 and a 16-seed sweep."""

import subprocess
import sys

from experiments.common.hardware import has_accelerator

_TESTS = [
    "tests/nn",
    "tests/test_rewards.py",
    "tests/test_functional.py",
    "tests/core",
    "tests/training/test_compiled_step.py",
]
_BENCHMARK = ["speed.training", "gru", "--steps=26", "--vmapped=16", "--bfloat16", "--norecord"]


def main() -> None:
    if not has_accelerator():
        sys.exit(
            "JAX sees no accelerator. Install '.[cuda]' or '.[tpu]', with the test and benchmark extras."
        )
    commands = ["pytest", "--quiet", "-m", "not slow", *_TESTS], ["experiments", *_BENCHMARK]
    sys.exit(max(subprocess.run([sys.executable, "-m", *command]).returncode for command in commands))


if __name__ == "__main__":
    main()
