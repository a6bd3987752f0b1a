"""On a GPU or TPU: the tests that touch the device, then the benchmark with bfloat16 and a 16-seed sweep."""

import subprocess
import sys

_TESTS = [
    "tests/nn",
    "tests/test_rewards.py",
    "tests/test_functional.py",
    "tests/core",
    "tests/training/test_compiled_step.py",
]
_BENCHMARK = ["--steps=26", "--seeds=16", "--bfloat16", "--nocommands", "--part=gru"]


def is_present() -> bool:
    """Asked in another process, since one that has opened an accelerator keeps it from the rest."""
    ask = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    return subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip() != "cpu"


def main() -> None:
    if not is_present():
        sys.exit(
            "JAX sees no accelerator. Install '.[cuda]' or '.[tpu]', with the test and benchmark extras."
        )
    commands = ["pytest", "--quiet", "-m", "not slow", *_TESTS], ["experiments.benchmark", *_BENCHMARK]
    sys.exit(max(subprocess.run([sys.executable, "-m", *command]).returncode for command in commands))


if __name__ == "__main__":
    main()
