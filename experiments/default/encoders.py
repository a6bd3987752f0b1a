"""Sets the default model's encoders side by side: their scores, and the cost of a fit."""

import multiprocessing
import random
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.masks import mask_of
from agr_jax.evaluation import mask_probe, metrics, test_sets
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import read_snapshot
from experiments.common import commands, pretrained, samples
from experiments.common.experiment import NO_SEEDS, Experiment, Job
from experiments.common.markdown import percent, table
from experiments.common.pretrained import ENCODERS
from experiments.common.results import Figures, Results
from experiments.common.samples import FILES


class Task(NamedTuple):
    """A fit with the encoder frozen. Samples of the test rows keep the large encoders affordable."""

    corpus: str  # a name in FILES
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


def _of_labels(explainer: Explainer, examples: Sequence[Document]) -> dict[str, Any]:
    results, classes = [*explainer.predicted(examples)], explainer.targets[0].classes
    choices = np.array([result.choices[0] for result in results])
    is_right = choices == [classes.index(str(each.label)) for each in examples]
    found = {"accuracy": is_right.mean(), "accuracy_of_first": is_right[: TASKS["selecting"].scored].mean()}
    if not explainer.reads_whole:
        masks = [result.of(0).mask for result in results]
        found |= mask_probe.scores(masks, choices) | {"sparsity": np.concatenate(masks).mean()}
    return found


def _of_marks(explainer: Explainer, examples: Sequence[Document]) -> dict[str, float]:
    """How well the tokens are ranked. For F1, each text shows as many tokens as people marked in it."""
    gold = [mask_of(each.rationale or (), len(each.tokens)) for each in examples]
    levels = [own.levels for own in explainer.rankings(Documents(examples), np.zeros(len(examples), int))]
    ranks = (np.argsort(np.argsort(-own.astype(float), kind="stable")) for own in levels)
    masks = [own < marks.sum() for own, marks in zip(ranks, gold, strict=True)]
    return {
        "auprc": metrics.ranking_scores(levels, gold)["auprc"],
        "f1": metrics.token_scores(masks, gold)["f1"],
    }


def _measure(job: Job) -> Figures:
    encoder, _, name = job.case.partition("-")
    model, task = ENCODERS[encoder], TASKS[name]
    asked = [f"--encoder=hf:{model}", "--finetune=no", *task.flags]
    with tempfile.TemporaryDirectory() as folder:
        made, run = Path(folder), Path(folder, "run")
        # Linux counts a parent's peak memory as its child's too, so another process prepares the fit.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(pretrained.download, model).result()
            process.submit(samples.write_files, made).result()
        files = [samples.located(flag, made) for flag in FILES[task.corpus].flags.split()]
        ended = commands.cold("-m", "agr_jax", "train", f"--workdir={run}", *files, *asked)
        explainer = read_snapshot(RunFolder(run)).explainer(None)
        every = test_sets.load_examples(explainer)
    examples = random.Random(0).sample(every, len(every))
    found = {"flags": asked, "seconds": ended.seconds, "peak": ended.peak, "examples": task.scored}
    found |= _of_labels(explainer, examples[: task.scored])
    if task.marked:
        if "hotel" in task.corpus:
            examples = random.Random(0).sample(samples.marked("hotel", "cleanliness"), task.marked)
        # Neutral tweets are marked whole.
        marked = [each for each in examples if each.rationale and each.label != "neutral"]
        found |= _of_marks(explainer, marked[: task.marked])
    return found


def _cost(run: dict[str, Any]) -> list[str]:
    return [f"{run['seconds']:.0f}", f"{run['peak'] / 1e9:.1f}"]


def _compared(results: Results) -> str:
    rows = []
    for name in ("banking77_5", "banking77_10", "tweets_2000", "hotel_1000"):
        runs = [(encoder, run) for encoder in ENCODERS if (run := results.get(f"{encoder}-{name}"))]
        for place, (encoder, run) in enumerate(runs):
            scores = (percent([run], key) for key in ("accuracy", "auprc", "f1"))
            rows.append(["" if place else FILES[name].title, pretrained.title(encoder), *scores, *_cost(run)])
    return table(["", "Encoder", "Accuracy", "AUPRC", "Token F1", "Fit (s)", "Peak memory (GB)"], rows)


def _selecting(results: Results) -> str:
    rows = [
        [
            pretrained.title(encoder),
            percent([results.get(f"{encoder}-banking77_10")], "accuracy_of_first"),
            *(percent([run], key) for key in ("accuracy", "sparsity", "mask_probe")),
            *_cost(run),
        ]
        for encoder in ENCODERS
        if (run := results.get(f"{encoder}-selecting"))
    ]
    header = ["Read everything", "Select first", "Selected", "Mask probe", "Fit (s)", "Peak memory (GB)"]
    return table(["Encoder", *header], rows)


EXPERIMENT = Experiment(
    {f"{encoder}-{name}": NO_SEEDS for name, task in TASKS.items() for encoder in task.encoders},
    _measure,
    {"encoders": _compared, "encoders_selecting": _selecting},
)
