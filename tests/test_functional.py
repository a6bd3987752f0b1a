"""AGR as pure functions. docs/functional.md's own examples show that they learn."""

import json
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import agr_jax
from agr_jax import AgrError, functional
from agr_jax.core.sampling import name_code
from agr_jax.methods.agent import GROUPS
from agr_jax.training.runs import launch
from agr_jax.training.runs.loader import Loader

SIZES = {"vocabulary_size": 30, "classes": 3, "hidden_size": 4, "embedding_size": 5}
TOKENS = np.random.default_rng(0).integers(1, 30, (4, 9)) * (np.arange(9) < np.array([[9], [6], [3], [1]]))
BATCH = functional.Batch(tokens=TOKENS, valid=TOKENS > 0, label=np.array([0, 1, 2, 1]))
MASK = np.float32(TOKENS % 2)
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def agr_functions():
    return functional.agr(**SIZES)


@pytest.fixture(scope="module")
def params(agr_functions):
    return agr_functions.init(KEY)


def networks(agr, params, tokens, valid, mask, target):
    return (
        agr.generator(params, tokens, valid) * valid,
        agr.predictor(params, tokens, mask),
        agr.agent(params, tokens, mask),
        agr.policy(params, tokens, valid, mask, target) * valid,
    )


def test_the_networks_take_any_leading_axes_and_vmap(agr_functions, params):
    def read(*arguments):
        return networks(agr_functions, params, *arguments)

    inputs = TOKENS, BATCH.valid, MASK, BATCH.label
    whole = read(*inputs)
    assert [each.shape for each in whole] == [(4, 9), (4, 3), (4, 3), (4, 9)]
    chex.assert_trees_all_close(jax.jit(jax.vmap(read))(*inputs), whole, atol=1e-5)
    squares = jax.tree.map(lambda x: x.reshape(2, 2, *x.shape[1:]), (inputs, whole))
    chex.assert_trees_all_close(read(*squares[0]), squares[1], atol=1e-5)


def test_hidden_words_and_padding_change_no_logit(agr_functions, params):
    found = agr_functions.predictor(params, TOKENS, MASK)
    others = np.where(MASK > 0, TOKENS, 7 * (TOKENS > 0))
    np.testing.assert_array_equal(agr_functions.predictor(params, others, MASK), found)
    assert not np.allclose(agr_functions.predictor(params, others, others > 0), found)
    wider = (np.pad(each, [(0, 0), (0, 11)]) for each in (TOKENS, MASK))
    np.testing.assert_allclose(agr_functions.predictor(params, *wider), found, atol=1e-5)


@pytest.mark.parametrize("name", ["loss", "agent_loss"])
def test_each_loss_is_the_sum_of_its_terms_and_trains_its_own_networks(agr_functions, params, name):
    (loss, terms), grads = jax.value_and_grad(getattr(agr_functions, name), has_aux=True)(params, BATCH, KEY)
    np.testing.assert_allclose(loss, sum(terms[key] for key in terms if key.endswith("_loss")), rtol=1e-5)
    moved = {group for group, own in grads.items() if optax.tree.norm(own) > 0}
    assert moved == ({*GROUPS} if name == "agent_loss" else params.keys() - {*GROUPS})


def test_a_bonus_is_added_to_the_reward(agr_functions, params):
    paid = functional.agr(**SIZES, bonus=lambda batch, mask, spans: jnp.full(spans.shape[:2], 5.0))
    (plain, before), (loss, after) = (each.loss(params, BATCH, KEY) for each in (agr_functions, paid))
    np.testing.assert_allclose([after["reward"], loss], [before["reward"] + 5, plain], atol=1e-5)
    with pytest.raises(AgrError, match=r"The bonus has the shape \(4,\)"):
        functional.agr(**SIZES, bonus=lambda batch, mask, spans: mask.sum(1)).loss(params, BATCH, KEY)


@pytest.mark.slow
def test_a_bonus_draws_the_generator_to_words_that_say_nothing_of_the_label():
    def selected(bonus):
        """The share that is selected of the paid word 3, and of the unpaid word 4."""
        agr = functional.agr(10, 2, bonus=bonus, hidden_size=16, embedding_size=16, span_length=1)
        optimizer, random = optax.adam(5e-3), np.random.default_rng(0)
        tokens, label = random.integers(3, 10, (400, 32, 12)), random.integers(2, size=(400, 32))
        tokens[..., 0] = 1 + label
        batches = functional.Batch(random.permuted(tokens, axis=-1), np.ones(tokens.shape), label=label)

        def step(carried, inputs):
            grads, _ = jax.grad(agr.loss, has_aux=True)(carried[0], *inputs)
            updates, state = optimizer.update(grads, carried[1])
            return (optax.apply_updates(carried[0], updates), state), None

        first = agr.init(KEY)
        (params, _), _ = jax.lax.scan(
            step, (first, optimizer.init(first)), (batches, jax.random.split(KEY, 400))
        )
        chosen = agr.generator(params, batches.tokens[0], batches.valid[0]) > 0
        return [chosen[batches.tokens[0] == word].mean() for word in (3, 4)]

    paid, unpaid = selected(lambda batch, mask, spans: 5 * jnp.sum(spans * (batch.tokens == 3)[:, None], -1))
    assert paid > 0.8 and unpaid < 0.2 and selected(None)[0] < 0.5


def test_forward_mode_is_refused_by_name(agr_functions, params):
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda mask: agr_functions.agent(params, TOKENS, mask), (MASK,), (MASK,))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda agr, params: functional.agr(30, 1), "classes must be"),
        (lambda agr, params: functional.agr(30, 2, sparsty=0.2), "Did you mean sparsity"),
        (lambda agr, params: functional.agr(30, 2, encoder="hf:any"), "model.functions"),
        (lambda agr, params: functional.agr(30, 2, vectors="glove.txt"), "vectors must be an array"),
        (lambda agr, params: agr.generator(params, TOKENS + 1, BATCH.valid), "from 0 to 29, and one is 30"),
        (lambda agr, params: agr.predictor(params, 1.0 * TOKENS, MASK), "must be an integer"),
        (lambda agr, params: agr.loss(params, BATCH._replace(label=None), KEY), r"\[B\] labels"),
        (lambda agr, params: agr.loss(params, BATCH._replace(label=BATCH.label + 1), KEY), "label must be"),
        (lambda agr, params: functional.agr(30, 2, ablation="both").agent(params, TOKENS, MASK), "no agent"),
    ],
)
def test_a_mistake_is_named(agr_functions, params, mistake, cause):
    with pytest.raises(AgrError, match=cause):
        mistake(agr_functions, params)


@pytest.mark.slow
def test_a_loop_of_ones_own_takes_the_steps_that_train_does(tiny_settings, tmp_path):
    settings = tiny_settings | {"steps": 3, "agent_steps": 3, "averaging": 0.0, "seed": 4, "dev_examples": 20}
    model = agr_jax.train(agr_jax.Config(**settings), workdir=tmp_path)
    with launch.opened(tmp_path, agr_jax.Config(), None, Loader()) as run:
        config, sizes = run.config, run.data.facts.sizes
    keywords = {name: getattr(config, name) for name in ("hidden_size", "embedding_size", "span_length")}
    agr = functional.agr(sizes.learned_words, sizes.classes, **keywords)
    params, rates = agr.init(jax.random.key(4)), (optax.cosine_decay_schedule(2e-3, 3), 1.5e-3)
    for stage, loss, rate in zip(run.stages, (agr.agent_loss, agr.loss), rates, strict=True):
        params = agr.warm_start(params) if stage.name == "joint" else params
        chain = optax.chain(optax.clip_by_global_norm(5.0), optax.adam(rate))
        optimizer = optax.partition(dict.fromkeys(params, chain), {group: group for group in params})
        state, batch_of = optimizer.init(params), run.data.batches(config, stage, stage.name == "joint", 1)
        for step in range(3):
            key = jax.random.key(4)
            for number in (name_code(stage.name), step, 0):
                key = jax.random.fold_in(key, number)
            grads, _ = jax.grad(loss, has_aux=True)(params, batch_of(step), key)
            updates, state = optimizer.update(grads, state)
            params = optax.apply_updates(params, updates)
    chex.assert_trees_all_close(params, model.params, atol=2e-5)
    assert not np.allclose(params["encoder"]["input"], params["agent_encoder"]["input"], atol=1e-3)


def test_a_trained_run_hands_out_its_functions_and_parameters(demo_run, agent_run):
    model, texts = agr_jax.load(demo_run), ["the head is golden and very thick .", "murky and dull"]
    batch, agr, params = model.batch(texts), model.functions, model.params
    np.testing.assert_allclose(agr.agent(params, batch.tokens, batch.valid), model.agent(batch), atol=1e-5)
    np.testing.assert_allclose(agr.agent(params, batch, batch.valid), model.agent(batch), atol=1e-5)
    chex.assert_trees_all_equal_shapes(params, jax.eval_shape(agr.init, KEY))
    params.clear()
    assert model.params
    with pytest.raises(AgrError, match="Only a run of AGR"):
        agr_jax.load(agent_run).functions  # noqa: B018


@pytest.mark.slow
@pytest.mark.parametrize("fixture", ["format_3_columns", "format_2_transformer"])
def test_a_run_that_reads_more_than_word_ids_takes_its_batch(fixture):
    model = agr_jax.load(Path(__file__).parent / "fixtures" / fixture / "run")
    batch = model.batch(["the head is thick .", "dull"], target=next(iter(model.targets), None))
    agr, params, batch = model.functions, model.params, batch._replace(label=np.array([1, 0]))
    with pytest.raises(AgrError, match=r"model\.batch"):
        agr.predictor(params, batch.tokens, batch.valid)
    np.testing.assert_allclose(agr.agent(params, batch, batch.valid), model.agent(batch), atol=1e-5)
    chex.assert_tree_all_finite([agr.loss(params, batch, KEY), agr.agent_loss(params, batch, KEY)])
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda mask: agr.agent(params, batch, mask), (batch.valid,), (batch.valid,))


_SHARDED = """
import json, sys, jax, optax
jax.config.update("jax_num_cpu_devices", 2)
from agr_jax import functional
tokens = jax.random.randint(jax.random.key(0), (4, 9), 1, 30)
batch, agr, key = functional.Batch(tokens, tokens > 0, label=tokens[:, 0] % 2), functional.agr(30, 2, hidden_size=4), jax.random.key(1)
params, grad = agr.init(key), jax.jit(jax.grad(agr.loss, has_aux=True))
expected, gaps = (grad(params, batch, key), agr.generator(params, tokens, batch.valid)), []
for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(kind,))
    rows, copies = (jax.device_put(x, jax.NamedSharding(mesh, p)) for x, p in ((batch, jax.P("rows")), (params, jax.P())))
    found = jax.device_get((grad(copies, rows, key), agr.generator(copies, rows.tokens, rows.valid)))
    gaps.append(float(optax.tree.norm(optax.tree.sub(found, expected))))
    own = lambda params, batch: jax.lax.pmean(agr.loss(params, batch, key)[0], "rows")
    mapped = jax.shard_map(own, mesh=mesh, in_specs=(jax.P(), jax.P("rows")), out_specs=jax.P())
    assert optax.tree.norm(jax.device_get(jax.jit(jax.grad(mapped))(copies, rows))) > 0
heavy = {"orbax", "agr_jax.data", "agr_jax.store", "agr_jax.training"} & {*sys.modules}
print(json.dumps([gaps, [*heavy]]))
"""  # noqa: E501


@pytest.mark.slow
def test_it_is_sharded_over_devices_and_needs_no_folder_reader_or_orbax():
    finished = subprocess.run([sys.executable, "-c", _SHARDED], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    gaps, heavy = json.loads(finished.stdout)
    assert max(gaps) < 1e-4 and heavy == []
