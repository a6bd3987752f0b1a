"""Times a whole run of trained players, and explaining with it, as a user would do both."""

import json
import statistics
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from experiments.common import commands, samples
from experiments.common.markdown import table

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


def measured(checkout: Path) -> dict[str, Any]:
    """The README's Appearance command from a cold cache, and then explaining with the run that it made."""
    reviews = samples.beer_reviews()[0][:EXPLAINED]
    vectors = samples.located(samples.VECTORS)
    with tempfile.TemporaryDirectory() as folder:
        run, file, cache = (Path(folder, name) for name in ("run", "reviews.jsonl", "cache"))
        python = partial(commands.finished, cache, checkout=checkout)

        def agr(command: str, *flags: str) -> commands.Finished:
            return python("-m", "agr_jax", command, f"--workdir={run}", *flags)

        trained = agr(
            "train", "--dataset=beer_small", "--aspect=appearance", "--sparsity=0.2", f"--vectors={vectors}"
        )
        scores = json.loads(agr("evaluate", "--calibrate=input").last_line)
        file.write_text("".join(json.dumps({"text": " ".join(review.tokens)}) + "\n" for review in reviews))
        # The first fills the compilation cache.
        _, *explained = (agr("explain", f"--input_file={file}", "--format=jsonl") for _ in range(2))
        latency = json.loads(python("-c", _LATENCY, str(run)).last_line)
    return {
        "train": {"seconds": trained.seconds, "peak": trained.peak, "f1": scores["f1"]},
        "explain": {
            "seconds": statistics.median(each.seconds for each in explained),
            "peak": max(each.peak for each in explained),
        },
        "one_text": latency,
    }


def rendered(checkouts: Mapping[str, Any]) -> str:
    rows = [
        ("The README's Appearance command, from a cold cache (s)", "train", "seconds", 1, 0),
        ("Its token F1", "train", "f1", 100, 1),
        ("Its peak memory (GB)", "train", "peak", 1e-9, 2),
        ("`agr explain` on 20,000 reviews, with its start (s)", "explain", "seconds", 1, 1),
        ("Its peak memory (GB)", "explain", "peak", 1e-9, 2),
        ("`model.explain` on one short text, once compiled (ms)", "one_text", "warm", 1e3, 1),
    ]
    cells = [
        [title, *(f"{each[part][key] * scale:,.{digits}f}" for each in checkouts.values())]
        for title, part, key, scale, digits in rows
    ]
    return table(["", *(checkouts if len(checkouts) > 1 else ["Measured"])], cells)
