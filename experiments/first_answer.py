"""Times a new process from its start to its first answer: `agr_jax.load`, then one short text.

    python -m experiments.first_answer RUN_FOLDER...

The first process meets an empty cache folder, and the others find what it compiled. Run it alone.
"""

import statistics
import sys
import tempfile
from itertools import product
from pathlib import Path

from tabulate import tabulate

from experiments.commands import finished

_REPEATS = 5
_PROGRAM = (
    "import sys, agr_jax; getattr(agr_jax.load(sys.argv[1]), sys.argv[2])(['My card has not arrived.'])"
)


def seconds(*program: str) -> tuple[float, float]:
    """With an empty cache, and the median with a full one."""
    with tempfile.TemporaryDirectory() as cache:
        first, *later = (
            finished(Path.cwd(), Path(cache), "-c", *program).seconds for _ in range(1 + _REPEATS)
        )
    return first, statistics.median(later)


if __name__ == "__main__":
    folders = [Path(name).resolve() for name in sys.argv[1:]] or sys.exit(__doc__)
    rows = [["", "import jax", *seconds("import jax")]]
    for folder, call in product(folders, ("predict", "explain")):
        rows.append([folder.name, call, *seconds(_PROGRAM, str(folder), call)])
    print(tabulate(rows, ["Run", "Call", "Empty cache (s)", "Full cache (s)"], "github", ".1f"))
