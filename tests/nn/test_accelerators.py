"""What a transformer does on a GPU or TPU, traced or run on whatever device there is."""

import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import agr_jax
from agr_jax import Config
from agr_jax.core.documents import Document
from agr_jax.core.packing import GAP, packed, token_slots
from agr_jax.models.default import encoder as agent_encoder
from agr_jax.models.default.pieces import Tokenizer
from agr_jax.models.players import runner
from agr_jax.nn import precision, with_encoder
from agr_jax.nn.precision import bulk_dtype, product_dtype
from agr_jax.nn.transformer import network, passages
from agr_jax.training import runtime
from tests.methods import specimens
from tests.methods.specimens import Specimen
from tests.nn import models
from tests.nn.reader import Reader, batch_of

FIXTURES = Path(__file__).parents[1] / "fixtures"


def pretend(monkeypatch, backend, **device):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(**device)])


@pytest.mark.parametrize(
    ("backend", "device", "dtype"),
    [
        ("cpu", {}, "float32"),
        ("gpu", {"compute_capability": "7.5"}, "float32"),
        ("gpu", {"compute_capability": "8.0"}, "bfloat16"),
        ("gpu", {"compute_capability": "12.0"}, "bfloat16"),
        ("tpu", {}, "bfloat16"),
    ],
)
def test_products_are_bfloat16_only_on_a_device_that_has_it(backend, device, dtype, tiny_model, monkeypatch):
    made_elsewhere = [with_encoder(Config(encoder=tiny_model, dtype=given)) for given in (None, "bfloat16")]
    exact = with_encoder(Config(encoder=tiny_model, precision="highest"))
    pretend(monkeypatch, backend, **device)
    assert {*map(product_dtype, [*made_elsewhere, Config(dtype="bfloat16")])} == {dtype}
    assert product_dtype(exact) == product_dtype(Config()) == "float32"


def test_bfloat16_is_near_float32(tiny_model, monkeypatch):
    exact = Reader(tiny_model, dtype="float32")("The head is golden.")[1]
    pretend(monkeypatch, "tpu")
    assert 1e-4 < np.abs(Reader(tiny_model)("The head is golden.")[1] - exact).max() < 0.1


def loops_are_fixed(module):
    """For each loop, whether it compares its counter with a constant."""
    for function in module.split("func.func"):
        constants = re.findall(r"(%\w+) = stablehlo.constant", function)
        for condition in re.findall(r"cond \{(.*?)\} do \{", function, re.DOTALL):
            bound = re.search(r"stablehlo.compare +LT, %iterArg\w*, (%\w+),", condition)
            yield bool(bound) and bound[1] in constants


def test_a_loop_that_waits_for_a_value_is_told_from_a_fixed_one():
    def loops(count):
        return [jax.lax.fori_loop(0, end, lambda n, total: total + n, count) for end in (5, count)]

    assert [*loops_are_fixed(jax.export.export(jax.jit(loops))(np.int32(3)).mlir_module())] == [True, False]


@pytest.mark.parametrize(("platform", "capability"), [("cuda", "7.5"), ("cuda", "9.0"), ("tpu", "")])
@pytest.mark.slow
def test_a_step_lowers_with_no_loop_or_branch_that_waits_for_a_value(
    platform, capability, tiny_model, monkeypatch
):
    subject = Specimen("fr", encoder=tiny_model, frozen_layers=1, warm_start=False)
    pretend(monkeypatch, platform.replace("cuda", "gpu"), compute_capability=capability)
    monkeypatch.setattr(passages, "_FIXED_AT_ONCE", 40)  # several chunks
    monkeypatch.setattr(
        specimens, "_compiled_step", specimens.train_step
    )  # or another device's trace would serve
    module = jax.export.export(jax.jit(subject.step), platforms=[platform])(subject.start).mlir_module()
    assert bool(re.search("xbf16>|precision_type = bf16", module)) == (capability != "7.5")
    assert not re.search(r"callback|stablehlo\.(case|if)\b", module)
    assert {*loops_are_fixed(module)} == {True}


def sums_and_slopes(reader, batch, mask, segments=None):
    def total(tuned, mask):
        prepared = reader.encoder.prepare(reader.weights | {"tuned": tuned}, batch, None)
        found = reader.encoder.pool(prepared, mask, None), reader.encoder.encode(prepared, mask, segments)
        return sum((each * np.sin(np.arange(each.size)).reshape(each.shape)).sum() for each in found), found

    return jax.jit(jax.grad(total, (0, 1), has_aux=True))(reader.weights["tuned"], mask)


@pytest.mark.parametrize(
    ("words", "query"), [(8, None), pytest.param(70, "is the body thin", marks=pytest.mark.slow)]
)
def test_rows_of_a_fixed_number_give_what_packed_ones_do(words, query, tiny_model, monkeypatch):
    """The batch is no wider than it must be, and one text is all sentence ends."""
    random, reader = np.random.default_rng(0), Reader(tiny_model, window=16, dtype="float32")
    texts = [" ".join(random.choice([*models.WORDS, ".", "isn't"], words)), "." + " ." * words, "thin", ""]
    batch = batch_of([*map(partial(Document.of, query=query), texts)], reader.pretrained.splitter, 16)
    mask = batch.valid * np.float32(random.uniform(-0.5, 2, batch.valid.shape).clip(0, 1).round(1))
    mask[1] = batch.valid[1]
    of_a_cpu, width = sums_and_slopes(reader, batch, mask), mask.shape[1]
    extents = np.array([width, width, 14, 10])  # The last two share a lane, if the width allows.
    lanes = packed(extents.clip(0, width), width, GAP)
    batch = batch._replace(lanes=token_slots(lanes, extents.clip(0, width), len(lanes) + 1, width))
    pretend(monkeypatch, "gpu")
    monkeypatch.setattr(passages, "_FIXED_AT_ONCE", 400)
    for ours, theirs in zip(
        *map(jax.tree.leaves, (sums_and_slopes(reader, batch, mask), of_a_cpu)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=2e-4 * max(1, np.abs(theirs).max()), equal_nan=False)


def test_segments_that_do_not_fit_are_not_left_out_in_silence(tiny_model, monkeypatch):
    reader = Reader(tiny_model, dtype="float32")
    batch = reader.batch("head " * 14, width=16)
    pretend(monkeypatch, "gpu")
    prepared = reader.encoder.prepare(reader.weights, batch, None)
    assert np.isnan(jax.jit(reader.encoder.encode)(prepared, batch.valid, batch.valid)).all()


def products(traced):
    """The type and the precision of each product, as lowered for a GPU."""
    module = traced.lower(lowering_platforms=("cuda",)).as_text()
    lines = [line for line in module.splitlines() if "stablehlo.dot_general" in line]
    return {
        ("bf16" if "xbf16>" in x else "f32", "".join(re.findall(r"precision = \[(\w+)", x))) for x in lines
    }


@pytest.mark.parametrize(
    ("own", "settings", "expected"),
    [
        (None, {}, {("f32", "HIGHEST")}),
        ("tensorfloat32", {}, {("f32", "HIGH")}),
        ("tensorfloat32", {"precision": "highest"}, {("f32", "HIGHEST")}),
    ],
)
def test_the_default_model_reads_in_float32_or_as_the_user_set(
    own, settings, expected, tiny_model, monkeypatch
):
    reader = Reader(tiny_model, **settings)
    encoder = agent_encoder.SentenceEncoder(
        reader.pretrained.weights, Tokenizer(reader.pretrained.splitter, False), reader.config
    )
    encoded, found, layer = encoder.tokenizer([Document.of("head")]), set(), network._layer

    def lowering(*arguments):
        found.update(products(layer.trace(*arguments)))
        return arguments[3]

    pretend(monkeypatch, "gpu", compute_capability="9.0")
    monkeypatch.setattr(network, "_layer", lowering)
    with jax.default_matmul_precision(own):
        encoder.read(encoded, toward=lambda _, sums: sums)
    assert found == expected


def test_on_an_accelerator_a_second_batch_compiles_nothing(tiny_model, monkeypatch, caplog):
    reader = Reader(tiny_model)
    encoder = agent_encoder.SentenceEncoder(
        reader.pretrained.weights, Tokenizer(reader.pretrained.splitter, False), reader.config
    )
    pretend(monkeypatch, "gpu", compute_capability="9.0")
    encoder.read(encoder.tokenizer([Document.of("head")]))
    with jax.log_compiles():
        encoder.read(encoder.tokenizer([Document.of("body")]))
    assert "Compiling" not in caplog.text


def test_on_an_accelerator_only_training_steps_are_bfloat16_unasked(tiny_model, monkeypatch):
    config = with_encoder(Config(encoder=tiny_model))
    pretend(monkeypatch, "gpu", compute_capability="9.0")
    assert (product_dtype(config), bulk_dtype(config)) == ("bfloat16", "float32")
    assert bulk_dtype(config.replace(dtype="bfloat16")) == "bfloat16"
    with jax.default_matmul_precision("highest"):
        assert product_dtype(config) == "float32"


@pytest.mark.parametrize("has_it", [False, True])
def test_a_cpu_reads_and_trains_in_bfloat16_if_it_has_it_and_nothing_else_was_asked(
    has_it, tiny_model, monkeypatch
):
    narrow = with_encoder(Config(encoder=tiny_model))
    wide = narrow.replace(architecture={**narrow.architecture, "width": 384})
    pretend(monkeypatch, "cpu")
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: has_it)
    assert {bulk_dtype(wide), product_dtype(wide)} == {"bfloat16" if has_it else "float32"}
    others = (
        narrow,
        wide.replace(dtype="float32"),
        wide.replace(precision="highest"),
        Config(dtype="bfloat16"),
    )
    assert {*map(bulk_dtype, others), *map(product_dtype, others)} == {"float32"}


def test_the_gradients_of_a_rounded_product_are_rounded_too_and_near_the_exact_ones():
    left, right = (np.random.default_rng(0).normal(size=size).astype("f") for size in ((2, 5, 7), (2, 7, 3)))

    def gradients(dtype):
        return jax.jit(jax.grad(lambda *each: jax.numpy.sin(precision.product(dtype, *each)).sum(), (0, 1)))

    assert re.findall(r"dot_general.*: \((.*)\) ->", gradients("bfloat16").lower(left, right).as_text()) == [
        "tensor<2x5x7xbf16>, tensor<2x7x3xbf16>",
        "tensor<2x5x7xbf16>, tensor<2x5x3xbf16>",
        "tensor<2x5x3xbf16>, tensor<2x7x3xbf16>",
    ]
    rounded, exact = (gradients(dtype)(left, right) for dtype in ("bfloat16", "float32"))
    for each in zip(rounded, exact, strict=True):
        np.testing.assert_allclose(*each, atol=0.05)


@pytest.mark.parametrize("own, expected", [(None, "HIGHEST"), ("tensorfloat32", "HIGH")])
@pytest.mark.parametrize("name", ["format_3", "format_2_transformer"])
def test_trained_players_read_in_float32_or_as_the_user_set(name, own, expected, monkeypatch):
    model, found, run = agr_jax.load(FIXTURES / name / "run"), set(), runner._run

    class Lowered(Exception):
        pass

    def lowering(*arguments):
        with monkeypatch.context() as patch:
            pretend(patch, "gpu", compute_capability="9.0")
            found.update(products(jax.jit(partial(run.__wrapped__, *arguments[:3])).trace(*arguments[3:])))
        raise Lowered

    monkeypatch.setattr(runner, "_run", lowering)
    with jax.default_matmul_precision(own), pytest.raises(Lowered):
        model.predict(["the head is golden"])
    assert found == {("f32", expected)}


@pytest.mark.parametrize(
    ("settings", "members", "count"),
    [({"method": "agent"}, 1, 1), ({"batch_size": 12}, 1, 6), ({"batch_size": 12}, 2, 2)],
)
def test_the_log_counts_the_devices_that_train(settings, members, count, tiny_model, monkeypatch, caplog):
    config = with_encoder(Config(encoder=tiny_model, **{"method": "agr"} | settings))
    pretend(monkeypatch, "gpu", compute_capability="9.0")
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(device_kind="H100")] * 8)
    caplog.set_level("INFO", "agr_jax")
    runtime.announce(config, members)
    assert f"Device: {count} x H100. Steps multiply in bfloat16." in caplog.text
