"""The benchmark's measurements. Each runs in a process of its own, which starts cold and has its own peak."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from agr_jax import methods
from agr_jax.config import Config
from agr_jax.config.for_data import completed
from agr_jax.core.arrays import Batch
from agr_jax.data.corpus import load_corpus
from agr_jax.data.spec import DATASETS, DataSpec, data_folder
from agr_jax.data.vocabularies import build_vocabulary
from agr_jax.encoders import devices_for, skips_padding, with_encoder
from agr_jax.encoders.kernel import cuda
from agr_jax.encoders.transformer.encoder import Transformer
from agr_jax.training import dataset, runtime
from agr_jax.training.devices import Placement
from agr_jax.training.run import compiled_begin
from agr_jax.training.sampler import Sampler
from agr_jax.training.step import begin_stage
from experiments.commands import peak_bytes

BATCH_SIZE, WIDTH, VECTOR_SIZE, HIDDEN_SIZE = 128, 256, 100, 100
_SETTLING_SECONDS = 10.0

# For each real token, in both directions and three gates: the input product and its weight gradient,
# then two passes of the recurrent product with both of its gradients. The kernel makes the first two only
# once for each distinct word.
FR_FLOPS_A_TOKEN = 2 * 2 * 3 * HIDDEN_SIZE * (2 * VECTOR_SIZE + 2 * 3 * HIDDEN_SIZE)

Figures = dict[str, Any]


def _beer() -> tuple[dataset.Dataset, np.ndarray]:
    """Real lengths and words. The vectors are random, since their values cost nothing."""
    corpus = load_corpus(DataSpec("beer_small").resolved())
    data = dataset.encoded(corpus, build_vocabulary(corpus, ""), Config(max_length=WIDTH), "")
    return data, np.random.default_rng(0).normal(0, 0.5, (len(data.vocabulary), VECTOR_SIZE)).astype("f")


def _sampler(data: dataset.Dataset, cheap_padding: bool = False) -> Sampler:
    return Sampler(
        data.train,
        data.sampling_weights(supervised=False),
        BATCH_SIZE,
        0,
        0,
        cheap_padding,
    )


def _median_round(seconds: Callable[[], float]) -> float:
    """Times a round for each line of input, and prints a line whenever it is ready for one."""
    rounds = []
    print("ready", flush=True)
    for _ in sys.stdin:
        rounds.append(seconds())
        print("ready", flush=True)
    return statistics.median(rounds)


def _timed(step: Callable[[Batch], Any], wait: Callable[[Any], Any], batches: Sequence[Batch]) -> Figures:
    """`compile_seconds` is what the first step of each width takes beyond its second."""

    def seconds(some: Sequence[Batch]) -> float:
        start = time.perf_counter()
        wait([step(batch) for batch in some][-1])
        return time.perf_counter() - start

    one_of_each = list({batch.tokens.shape: batch for batch in batches}.values())
    compiling = seconds(one_of_each) - seconds(one_of_each)
    # The heap takes some seconds to settle, and until then a step pays for fresh pages.
    settling = _SETTLING_SECONDS if jax.default_backend() == "cpu" else 0
    while settling > 0:
        settling -= seconds(batches)
    median = _median_round(lambda: seconds(batches))
    return {
        "examples_a_second": sum(len(batch.valid) for batch in batches) / median,
        "tokens_a_second": sum(float(batch.valid.sum()) for batch in batches) / median,
        "compile_seconds": max(compiling, 0),
    }


def torch_training(steps: int, padded: bool) -> Figures:
    from experiments.torch_fr import trainer

    data, vectors = _beer()
    rows = map(_sampler(data).rows, range(steps))
    batches = [data.train.padded(chosen, WIDTH if padded else width) for chosen, width in rows]
    step = trainer(vectors)
    figures = _timed(lambda batch: step(batch.tokens, batch.valid, batch.label), float, batches)
    return figures | {"compile_seconds": None}


def jax_training(steps: int, name: str, seeds: int = 1, dtype: str = "float32") -> Figures:
    """The joint step as `agr train` runs it, or as a vmapped `agr sweep` does."""
    runtime.configure()
    jax.config.update("jax_enable_compilation_cache", False)
    (data, vectors), method = _beer(), methods.find(name)
    config = completed(Config(method=name, batch_size=BATCH_SIZE, dtype=dtype), method, data.train.lengths)
    sizes, joint = data.facts.sizes._replace(learned_words=0), len(method.stages(config)) - 1
    placement, begin = Placement(seeds, BATCH_SIZE), jax.jit(begin_stage, static_argnums=(0, 1, 2))
    members = [config.replace(seed=seed) for seed in range(seeds)]
    state = placement.each([begin(method, sizes, joint, member, None) for member in members])
    configs, table = placement.each(members), placement.shared(vectors)

    def step(batch: Batch) -> Any:
        nonlocal state
        placed = placement.batches([batch] * seeds)
        state, logged = placement.step(method, sizes, joint, state, configs, placed, table)
        return logged

    sampler = _sampler(data, skips_padding(config))
    figures = _timed(step, jax.block_until_ready, [sampler.batch(number) for number in range(steps)])
    return figures | {rate: seeds * figures[rate] for rate in ("examples_a_second", "tokens_a_second")}


def fine_tuning(steps: int, model: str, corpus: str, batch_size: int, trainer: str) -> Figures:
    """All layers train. `trainer` is "torch", our "agent", which does the same, or AGR's "joint" step."""
    runtime.configure()
    jax.config.update("jax_enable_compilation_cache", False)
    spec = DataSpec(corpus) if corpus in DATASETS else DataSpec(train_file=str(data_folder() / corpus))
    texts, method = load_corpus(spec), methods.find("agr")
    settings = {"frozen_layers": 0, "agent_hiding": 0.0, "batch_size": batch_size, "decode": "share"}
    config = with_encoder(Config(encoder=f"hf:{model}", **settings))
    pretrained = Transformer.fetch(config)
    data = dataset.encoded(texts, build_vocabulary(texts, ""), config, "").starting_from(pretrained, config)
    sampler = Sampler(data.train, data.sampling_weights(False), batch_size, 0, 0, True)
    batches, sizes = [sampler.batch(number) for number in range(steps)], data.facts.sizes
    if trainer == "torch":
        from experiments import torch_fine_tuning

        return _timed(torch_fine_tuning.trainer(model, sizes.classes), float, batches) | {
            "compile_seconds": None
        }
    config, stage = completed(config, method, data.train.lengths), ("agent", "joint").index(trainer)
    placement = Placement(1, batch_size, devices_for(config, jax.devices()))
    state = placement.each([compiled_begin(method, sizes, stage)(config, None)])
    configs, weights = placement.each([config]), placement.shared(pretrained.weights)

    def step(batch: Batch) -> Any:
        nonlocal state
        state, logged = placement.step(
            method, sizes, stage, state, configs, placement.batches([batch]), None, weights
        )
        return jax.block_until_ready(logged) if jax.default_backend() == "cpu" else logged

    return _timed(step, jax.block_until_ready, batches)


def cuda_kernel() -> Figures:
    return {"runs": cuda.runs(HIDDEN_SIZE), "notice": cuda.slow_path_notice(HIDDEN_SIZE)}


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
