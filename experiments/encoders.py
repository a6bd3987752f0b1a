"""Sets the default model's encoders side by side: scores, the cost of a fit, and speed beside PyTorch.

    python -m experiments.encoders [--encoders=minilm,mpnet] [--tasks=banking77_10,speed]

Runs go one at a time, so run it alone. The same command resumes. It needs the `benchmark` extra, and the
corpora under AGR_DATA_DIR.
"""

import multiprocessing
import random
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from agr_jax.config import Config
from agr_jax.core.documents import Document
from agr_jax.core.masks import mask_of
from agr_jax.data.spec import data_folder
from agr_jax.evaluation import mask_probe, metrics, test_sets
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.pieces import Tokenizer
from agr_jax.nn.transformer import defaults
from agr_jax.nn.transformer.encoder import Transformer
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import read_snapshot
from agr_jax.training import runtime
from experiments import column_files
from experiments.agent_speed import Reader, rates
from experiments.agent_tables import SETUPS
from experiments.commands import finished, processor
from experiments.encoder_tables import ENCODERS, FOLDER, SPEED, TASKS, Task
from experiments.jobs import write_result
from experiments.samples import columns, hotel_rows, write_files

_ENCODERS = flags.DEFINE_list("encoders", [*ENCODERS], "Which to run.")
_TASKS = flags.DEFINE_list("tasks", [SPEED, *TASKS], "What to run them on.")

_WINDOW = 256  # This is the default model's window.
_QUERIES = 128  # Speed is measured on this many short texts.
_REVIEWS = 40  # It is also measured on this many long ones.
_BATCHES = {"short": 32, "long": 4}  # PyTorch reads batches of these sizes, which have little padding.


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


def _fitted(model: str, task: Task, made: Path) -> dict[str, Any]:
    """The fit is that of a new process with an empty compilation cache."""
    setup = SETUPS[task.setup]
    train, test = (file.format(data=data_folder(), made=made) for file in (setup.train, setup.test))
    asked = [f"--encoder=hf:{model}", "--finetune=no", *task.flags]
    with tempfile.TemporaryDirectory() as folder:
        run, cache = Path(folder, "run"), Path(folder, "cache")
        files = f"--workdir={run}", f"--train_file={train}", f"--test_file={test}"
        ended = finished(Path.cwd(), cache, "-m", "agr_jax", "train", *files, *asked)
        explainer = read_snapshot(RunFolder(run)).explainer(None)
        every = test_sets.load_examples(explainer)
    examples = random.Random(0).sample(every, len(every))
    found = {"flags": asked, "seconds": ended.seconds, "peak": ended.peak, "examples": task.scored}
    found |= _of_labels(explainer, examples[: task.scored])
    if task.marked:
        if "hotel" in task.setup:
            examples = random.Random(0).sample(column_files.marked("hotel", "cleanliness"), task.marked)
        # Neutral tweets are marked whole.
        marked = [each for each in examples if each.rationale and each.label != "neutral"]
        found |= _of_marks(explainer, marked[: task.marked])
    return found


def _by_torch(model: str, prompt: str) -> dict[str, Reader]:
    """For each kind of text, PyTorch's float32 states, in batches of texts that are sorted by length."""
    import torch
    import transformers

    network = transformers.AutoModel.from_pretrained(model, dtype=torch.float32)
    tokenizer, network.config.use_cache = transformers.AutoTokenizer.from_pretrained(model), False

    def reader(size: int) -> Reader:
        @torch.inference_mode()
        def read(texts: Sequence[str]) -> None:
            each = sorted(tokenizer([prompt + text for text in texts])["input_ids"], key=len)
            for start in range(0, len(each), size):
                network(**tokenizer.pad({"input_ids": each[start : start + size]}, return_tensors="pt"))

        return read

    return {kind: reader(size) for kind, size in _BATCHES.items()}


def _speed(model: str) -> dict[str, Any]:
    """Texts a second, from the raw text on. Each review fits one window."""
    config = defaults.of_model(Config(encoder=f"hf:{model}", window=_WINDOW))
    start = Transformer.fetch(config)
    encoder = SentenceEncoder(start.weights, Tokenizer(start.splitter, False), config)
    reviews = [row["text"] for row in hotel_rows()[: 2 * _REVIEWS] if len(row["text"].split()) <= 200]
    queries = columns(data_folder() / "banking77" / "train.csv.gz")[0][::16]
    texts = {"short": queries[:_QUERIES], "long": reviews[:_REVIEWS]}

    def ours(texts: Sequence[str]) -> None:
        encoder.read(encoder.tokenizer([*map(Document.of, texts)]), None)

    peers = _by_torch(model, config.architecture["prompt"])
    return {kind: rates({"ours": ours, "torch": peers[kind]}, texts[kind]) for kind in texts}


def main(unused: list[str]) -> None:
    for given, known in ((_ENCODERS.value, [*ENCODERS]), (_TASKS.value, [SPEED, *TASKS])):
        if unknown := {*given} - {*known}:
            sys.exit(f"Unknown: {', '.join(sorted(unknown))}. Choose from: {', '.join(known)}.")
    machine = {"cores": len(runtime.cores()), "processor": processor()}
    with tempfile.TemporaryDirectory() as made:
        write_files(Path(made))
        for task in _TASKS.value:
            for name in (name for name in _ENCODERS.value if task == SPEED or name in TASKS[task].encoders):
                if (file := FOLDER / f"{name}-{task}.json").exists():
                    continue
                model = ENCODERS[name]
                Transformer.fetch(defaults.of_model(Config(encoder=f"hf:{model}")))  # No download is timed.
                job = (
                    partial(_speed, model)
                    if task == SPEED
                    else partial(_fitted, model, TASKS[task], Path(made))
                )
                # Linux counts a parent's peak memory as its child's too, so each fit gets a new parent.
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    found = process.submit(job).result()
                write_result(file, found | machine)
                print(file.stem, found, file=sys.stderr)


if __name__ == "__main__":
    app.run(main)
