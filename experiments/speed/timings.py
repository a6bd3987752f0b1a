"""What training.py times. Each runs in a process of its own, which starts cold and has its own peak."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from agr_jax import methods
from agr_jax.config import Config
from agr_jax.data.corpus import facts_of, load_corpus
from agr_jax.data.spec import DATASETS, DataSpec, data_folder
from agr_jax.data.vocabularies import build_vocabulary
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.fitting.tuning import TUNING, Tuning
from agr_jax.models.default.pieces import Tokenizer
from agr_jax.nn import devices_for, with_encoder
from agr_jax.nn.transformer.encoder import Transformer
from agr_jax.training import dataset, runtime
from agr_jax.training.devices import STEPS_A_CALL, Placement
from agr_jax.training.for_data import completed
from agr_jax.training.run import Run
from agr_jax.training.sampler import Sampler
from experiments.common.commands import peak_bytes
from experiments.common.results import Figures

BATCH_SIZE, WIDTH, VECTOR_SIZE, HIDDEN_SIZE = 128, 256, 100, 100

# For each real token, in both directions and three gates: the input product and its weight gradient,
# then two passes of the recurrent product with both of its gradients.
FR_FLOPS_A_TOKEN = 2 * 2 * 3 * HIDDEN_SIZE * (2 * VECTOR_SIZE + 2 * 3 * HIDDEN_SIZE)


def _beer() -> tuple[dataset.Dataset, np.ndarray]:
    """Real lengths and words. The vectors are random, since their values cost nothing."""
    corpus = load_corpus(DataSpec("beer_small").resolved())
    data = dataset.encoded(corpus, build_vocabulary(corpus, ""), Config(max_length=WIDTH), "")
    return data, np.random.default_rng(0).normal(0, 0.5, (len(data.vocabulary), VECTOR_SIZE)).astype("f")


def _sampler(data: dataset.Dataset, batch_size: int = BATCH_SIZE, devices: int = 1) -> Sampler:
    return Sampler(data.train, data.sampling_weights(supervised=False), batch_size, 0, 0, devices)


def _median_round(seconds: Callable[[], float]) -> float:
    """Times a round for each line of input, and prints a line whenever it is ready for one."""
    rounds = []
    print("ready", flush=True)
    for _ in sys.stdin:
        rounds.append(seconds())
        print("ready", flush=True)
    return statistics.median(rounds)


def _timed(
    step: Callable[[Any], Any], wait: Callable[[Any], Any], batches: Sequence[Any], size: int
) -> Figures:
    """`size` is the texts of a call. `compile_seconds` is what the first call takes beyond the second."""

    def seconds(some: Sequence[Any]) -> float:
        start = time.perf_counter()
        wait([step(batch) for batch in some][-1])
        return time.perf_counter() - start

    compiling = seconds(batches[:1]) - seconds(batches[:1])
    seconds(batches)
    median = _median_round(lambda: seconds(batches))
    return {"examples_a_second": size * len(batches) / median, "compile_seconds": max(compiling, 0)}


def torch_training(steps: int, padded: bool) -> Figures:
    """Unless `padded`, the same texts are sorted by length, and each batch is as wide as its longest."""
    from experiments.speed.torch_fr import trainer

    data, vectors = _beer()
    rows, lengths = np.concatenate([*map(_sampler(data).strata.rows, range(steps))]), data.train.lengths
    each = np.split(rows if padded else rows[np.argsort(lengths[rows])], steps)
    batches = [data.train.padded(own, WIDTH if padded else lengths[own].max()) for own in each]
    step = trainer(vectors)
    figures = _timed(lambda batch: step(batch.tokens, batch.valid, batch.label), float, batches, BATCH_SIZE)
    return figures | {"compile_seconds": None}


def _trained(run: Run, stage: int, constants: Any, steps: int, seeds: int = 1) -> Figures:
    """The run's steps, as the trainer's loop calls them."""
    config, sizes = run.config, run.data.facts.sizes
    placement = Placement(seeds, config.batch_size, devices_for(config, jax.devices()))
    state, shared = placement.each([run.state_for(stage)] * seeds), placement.shared(constants)
    configs = placement.each([run.fixed_config.replace(seed=seed) for seed in range(seeds)])

    def call(batches: Sequence[Any]) -> Any:
        nonlocal state
        state, logged = placement.steps(run.method, sizes, stage, state, configs, batches, *shared)
        return logged

    draw, count = (
        run.data.batches(config, run.stages[stage], True, placement.shares),
        min(steps, STEPS_A_CALL),
    )
    calls = [[[draw(first + n)] * seeds for n in range(count)] for first in range(0, steps, count)]
    return _timed(call, jax.block_until_ready, calls, count * seeds * config.batch_size)


def jax_training(
    steps: int, name: str, seeds: int = 1, dtype: str = "float32", library: bool = False
) -> Figures:
    """The joint step as `agr train` runs it, as a vmapped `agr sweep` does, or as `agr_jax.train` does."""
    if not library:
        runtime.configure()
    jax.config.update("jax_enable_compilation_cache", False)
    (data, vectors), method = _beer(), methods.find(name)
    config = completed(Config(method=name, batch_size=BATCH_SIZE, dtype=dtype), method, data.train.lengths)
    data = replace(data, facts=replace(data.facts, sizes=data.facts.sizes._replace(learned_words=0)))
    run = Run(config, method, data)
    figures = _trained(run, len(run.stages) - 1, (vectors, None), steps, seeds)
    mean_length = np.average(data.train.lengths, weights=data.sampling_weights(supervised=False))
    return figures | {"tokens_a_second": figures["examples_a_second"] * mean_length}


def fine_tuning(steps: int, model: str, corpus: str, batch_size: int, trainer: str) -> Figures:
    """All layers train. `trainer` is "torch", the default model's "agent", or AGR's "joint" step."""
    runtime.configure()
    jax.config.update("jax_enable_compilation_cache", False)
    spec = DataSpec(corpus) if corpus in DATASETS else DataSpec(train_file=str(data_folder() / corpus))
    texts, method = load_corpus(spec), methods.find("agr")
    settings = {"frozen_layers": 0, "batch_size": batch_size, "decode": "share", "window": WIDTH}
    config = with_encoder(Config(encoder=f"hf:{model}", **settings))
    pretrained = Transformer.fetch(config)
    if trainer == "joint":
        data = dataset.encoded(texts, build_vocabulary(texts, ""), config, "").starting_from(
            pretrained, config
        )
        run = Run(completed(config, method, data.train.lengths), method, data)
        return _trained(run, len(run.stages) - 1, data.constants, steps)
    facts = facts_of(texts)
    encoder = SentenceEncoder(pretrained.weights, Tokenizer(pretrained.splitter, False), config)
    tuning = Tuning(encoder, Rows.of(texts.train, [], facts.targets, False, False), config, facts)
    run = Run(tuning.step_config, TUNING, tuning)
    if trainer == "agent":
        return _trained(run, 0, tuning.constants, steps)
    from experiments.speed import torch_fine_tuning

    batches = [*map(tuning.batches(run.config, run.stages[0], True, 1), range(steps))]
    del encoder, pretrained, run, tuning  # or our weights would count as its memory
    step = torch_fine_tuning.trainer(model, facts.sizes.classes)
    return _timed(step, float, batches, batch_size) | {"compile_seconds": None}


def matrix_products(steps: int = 0) -> Figures:
    """Large float32 products on every device at once: the best of eight, or with `steps` rounds in turn."""
    runtime.configure()
    size, product = 1024 if jax.default_backend() == "cpu" else 8192, jax.jit(lambda x: x @ x)
    matrix = np.random.default_rng(0).random((size, size), np.float32)  # a GPU is faster on constants
    matrices = [jax.device_put(matrix, device) for device in jax.devices()]

    def seconds_for_each(times: int = 1) -> float:
        start = time.perf_counter()
        for _ in range(times):
            products = jax.block_until_ready([product(matrix) for matrix in matrices * 8])
        return (time.perf_counter() - start) / (times * len(products))

    best = min(seconds_for_each() for _ in range(8))
    seconds = _median_round(lambda: seconds_for_each(steps)) if steps else best
    return {"flops": 2 * size**3 / seconds, "device": jax.devices()[0].device_kind}


if __name__ == "__main__":
    measured = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    print(json.dumps({"peak": peak_bytes(resource.getrusage(resource.RUSAGE_SELF))} | measured))
