"""Checks that a change leaves training as it was: a few steps of every method, before and after.

    git worktree add ../before COMMIT
    PYTHONPATH=../before python experiments/same_steps.py record before.npz
    python experiments/same_steps.py record after.npz
    python experiments/same_steps.py compare before.npz after.npz [--tolerance=1e-4]

It trains through the public interface alone, so it records any release. Bit for bit holds on one machine,
with the same packages and number of cores.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]

# The synthetic demo corpus, cut so that all texts share one width and some are padded.
_SMALL = {"steps": 4, "agent_steps": 4, "hidden_size": 12, "embedding_size": 10, "max_length": 48}
_FEW_TEXTS = {"batch_size": 16, "dev_examples": 32}
_TEXTS = ["the head is golden and very thick . the body is thin and rather flat .", "a murky pour"]


def _cases(folder: Path) -> dict[str, dict[str, Any]]:
    from agr_jax.methods import METHODS

    vectors, random = folder / "vectors.txt", np.random.default_rng(0)
    words = sorted({word for text in _TEXTS for word in text.split()})
    vectors.write_text("".join(f"{word} {' '.join(map(str, random.normal(size=7)))}\n" for word in words))
    return {name: {"method": name} for name in METHODS} | {
        "agr, paper preset": {"preset": "paper"},
        "agr, frozen vectors": {"vectors": str(vectors)},
    }


def _outcome(workdir: Path, settings: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """The last checkpoint in the layout of format 1, what was logged, and the records of two texts."""
    import orbax.checkpoint as ocp

    import agr_jax

    model = agr_jax.train(agr_jax.Config(**_SMALL | _FEW_TEXTS | settings), workdir=workdir)
    for key, array in ocp.PyTreeCheckpointer().restore(max(workdir.glob("checkpoints/*"))).items():
        field, _, rest = key.partition(".")
        if field == "frozen":
            yield from ((f"{copy}.{rest}", array) for copy in ("params", "average"))
        elif field in ("step", "params", "average", "optimizers", "carried"):
            yield key, array
    for line in map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines()):
        yield from ((f"log.{line['stage']}.{key}", line[key]) for key in line.keys() - {"stage", "time"})
    records = model.explain(_TEXTS)
    for key in ("scores", "mask", "probability"):
        yield f"explain.{key}", np.hstack([each[key] for each in records])


def record(output: Path, only: list[str]) -> None:
    arrays: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, settings in _cases(Path(folder)).items():
            if not only or name in only:
                arrays |= {f"{name}/{key}": value for key, value in _outcome(Path(folder, name), settings)}
    np.savez(output, **arrays)


def differences(before: Arrays, after: Arrays, tolerance: float = 0.0) -> dict[str, float]:
    """The arrays that differ by more than `tolerance`, and by how much, in the cases that `after` has.

    With a tolerance, only the losses and Adam's averages of the gradients count, relative to the largest
    entry. Adam turns a gradient that is rounding error into a whole step, and a threshold does the like.
    """
    cases, found = {key.partition("/")[0] for key in after}, {}
    for key in sorted(key for key in {*before, *after} if key.partition("/")[0] in cases):
        if key not in before or key not in after or before[key].shape != after[key].shape:
            found[key] = np.inf
        elif before[key].tobytes() != after[key].tobytes():
            gap = float(np.abs(before[key] - after[key]).max() / max(np.abs(before[key]).max(), 1e-3))
            smooth = ".mu." in key or (key.endswith("loss") and "dev_" not in key)
            if not tolerance or (smooth and not gap <= tolerance):
                found[key] = gap
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(dest="command", required=True)
    recording, comparing = commands.add_parser("record"), commands.add_parser("compare")
    recording.add_argument("output", type=Path)
    recording.add_argument("--only", nargs="*", default=[], help="some of the methods")
    comparing.add_argument("records", type=Path, nargs=2)
    comparing.add_argument("--tolerance", type=float, default=0.0, help="default: bit for bit")
    arguments = parser.parse_args()
    if arguments.command == "record":
        return record(arguments.output, arguments.only)
    before, after = (dict(np.load(path)) for path in arguments.records)
    found = differences(before, after, arguments.tolerance)
    print(*(f"{key}: {gap:.2g}" for key, gap in found.items()), sep="\n")
    print(f"{len(found)} of {len(after)} arrays differ.")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
