"""What a user sees of the choice between the native kernel and XLA."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import agr_jax
from agr_jax.encoders.kernel import library
from agr_jax.scorers import runner
from agr_jax.training import runtime

pytestmark = pytest.mark.skipif(
    not library.instruction_set("float32"), reason="the native kernel is not in use"
)

TEXTS = ["The head is golden and very thick. The body is thin and rather flat.", "A murky pour."]


def test_training_names_its_device_and_warns_once_of_a_missing_kernel(caplog, monkeypatch):
    caplog.set_level("INFO", "agr_jax")
    runtime.announce(agr_jax.Config())
    assert "Device: 1 x cpu. Kernel: native (" in caplog.text and "slow path" not in caplog.text
    monkeypatch.delenv("AGR_KERNEL", raising=False)
    monkeypatch.setattr(library, "load", lambda: library.Library(why_absent="this test hides it"))
    for _ in range(2):
        runtime.announce(agr_jax.Config())
    assert caplog.text.count("Kernel: xla") == 2 and caplog.text.count("slow path") == 1


def test_a_folder_opens_on_the_other_path(demo_run):
    program = f"import agr_jax; print(*agr_jax.load({str(demo_run)!r}).predict_proba({TEXTS}).ravel())"
    environment = os.environ | {"AGR_KERNEL": "xla"}
    printed = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, check=True
    )
    native = agr_jax.load(demo_run).predict_proba(TEXTS).ravel()
    assert [*map(float, printed.stdout.split())] == pytest.approx(native, abs=1e-4)


def test_the_agent_still_exports(demo_run):
    model = agr_jax.load(demo_run)
    agent, batch = model.agent, model.batch(TEXTS)

    def logits(mask):
        return agent(batch, mask)

    exported = jax.export.export(jax.jit(logits))(batch.valid)
    assert "agr_gru_" not in exported.mlir_module()
    np.testing.assert_allclose(exported.call(batch.valid), logits(batch.valid), atol=1e-5)


@pytest.mark.parametrize("folder", ["demo_run", "ticket_run"])
def test_three_widths_serve_every_length_up_to_512(folder, request):
    model = agr_jax.load(request.getfixturevalue(folder))
    runner._run.clear_cache()
    model.explain([["word"] * length for length in (64, 256, 512)])
    programs = runner._run._cache_size()
    for length in (1, 20, 65, 200, 300):
        model.explain([["word"] * length])
    assert runner._run._cache_size() == programs
    model.explain([["word"] * 513])
    assert runner._run._cache_size() > programs
