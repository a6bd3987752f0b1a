"""The set-ups of experiments/encoders.py, and their result files as Markdown."""

import json
from typing import Any, NamedTuple

from agr_jax.core.text.hub import EXAMPLE
from experiments.agent_tables import SETUPS, percent
from experiments.jobs import RESULTS
from experiments.markdown import table

FOLDER = RESULTS / "encoders"
ENCODERS = {
    "minilm": EXAMPLE,
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "e5": "intfloat/e5-small-v2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "modernbert": "answerdotai/ModernBERT-base",
}
SPEED = "speed"  # This stands in a result file's name in place of a task.


class Task(NamedTuple):
    """A fit with the encoder frozen. Samples of the test rows keep the large encoders affordable."""

    setup: str  # whose files it takes, among those of agent_tables.SETUPS
    scored: int  # the test rows whose labels are scored
    marked: int = 0  # the marked test rows whose rationales are scored
    flags: tuple[str, ...] = ()
    encoders: tuple[str, ...] = tuple(ENCODERS)


TASKS = {
    "banking77_10": Task("banking77_10", 3080),
    "selecting": Task("banking77_10", 1000, flags=("--sparsity=0.3",), encoders=("minilm", "smollm2")),
    "banking77_5": Task("banking77_5", 1000),
    "tweets_2000": Task("tweets_2000", 600, 150),
    "hotel_1000": Task("hotel_1000", 200, 25),
}


def _recorded(encoder: str, task: str) -> dict[str, Any]:
    path = FOLDER / f"{encoder}-{task}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def _title(encoder: str) -> str:
    return ENCODERS[encoder].partition("/")[2]


def _cost(run: dict[str, Any]) -> list[str]:
    return [f"{run['seconds']:.0f}", f"{run['peak'] / 1e9:.1f}"]


def compared() -> str:
    rows = []
    for name in ("banking77_5", "banking77_10", "tweets_2000", "hotel_1000"):
        runs = [(encoder, run) for encoder in ENCODERS if (run := _recorded(encoder, name))]
        for place, (encoder, run) in enumerate(runs):
            scores = (percent([run], key) for key in ("accuracy", "auprc", "f1"))
            rows.append(["" if place else SETUPS[name].title, _title(encoder), *scores, *_cost(run)])
    return table(["", "Encoder", "Accuracy", "AUPRC", "Token F1", "Fit (s)", "Peak memory (GB)"], rows)


def selecting() -> str:
    rows = [
        [
            _title(encoder),
            percent([_recorded(encoder, "banking77_10")], "accuracy_of_first"),
            *(percent([run], key) for key in ("accuracy", "sparsity", "mask_probe")),
            *_cost(run),
        ]
        for encoder in ENCODERS
        if (run := _recorded(encoder, "selecting"))
    ]
    header = ["Read everything", "Select first", "Selected", "Mask probe", "Fit (s)", "Peak memory (GB)"]
    return table(["Encoder", *header], rows)


def speed() -> str:
    def cell(rates: dict[str, float]) -> str:
        return f"{rates['ours']:.1f} against {rates['torch']:.1f} ({rates['ours'] / rates['torch']:.2f}×)"

    rows = [
        [_title(encoder), cell(run["short"]), cell(run["long"])]
        for encoder in ENCODERS
        if (run := _recorded(encoder, SPEED))
    ]
    return table(["Encoder", "Bank queries a second", "Hotel reviews a second"], rows)
