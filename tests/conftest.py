"""Fixtures for every test. Compilation is most of the suite's time, so runs share sizes and one cache."""

import atexit
import gc
import io
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest
from filelock import FileLock


def _temporary_folder():
    folder = tempfile.mkdtemp(prefix="agr-tests-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


# Before JAX starts, and in the environment so that commands run as subprocesses have them too.
_CACHE = os.environ.get("AGR_TEST_CACHE") or _temporary_folder()
os.environ["AGR_TEST_CACHE"] = _CACHE
os.environ["AGR_CACHE_DIR"] = _CACHE
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(_CACHE, "compiled"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
# The tests run on every core already, and BLAS's waiting threads would take time from the other workers.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _quick_flags():
    """Lightly optimised programs compile four times as fast. CI's runs outside pytest use the usual ones."""
    light = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
    backend = "-fast-isel,xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer"
    lighter = f"{light} --xla_cpu_parallel_codegen_split_count=1 --xla_backend_extra_options={backend}"
    probe = [sys.executable, "-c", "import jax; assert jax.default_backend() == 'cpu'; jax.numpy.ones(2) + 1"]
    for flags in (f"{lighter} --xla_cpu_use_fusion_emitters=false", lighter, light):
        # Tried apart, since XLA aborts on a flag that it no longer has.
        if not subprocess.run(probe, env=os.environ | {"XLA_FLAGS": flags}, capture_output=True).returncode:
            return flags
    return ""


if "XLA_FLAGS" not in os.environ:
    os.environ["XLA_FLAGS"] = _quick_flags()

# Enough to learn the synthetic demo corpus, whose texts fall in two buckets.
TINY = {
    "steps": 100,
    "agent_steps": 100,
    "eval_every": 50,
    "hidden_size": 16,
    "embedding_size": 16,
    "dev_examples": 200,
    "max_length": 64,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each method costs seconds of compiling, so of a test for all methods only two cases are quick."""
    from agr_jax.methods import METHODS

    for item in items:
        cases = getattr(getattr(item, "callspec", None), "params", {}).values()
        if any(isinstance(case, str) and case in METHODS.keys() - {"agr", "fr"} for case in cases):
            item.add_marker(pytest.mark.slow)


def pytest_sessionfinish():
    """pytest and Python collect garbage several times as they end, and walking JAX's caches is slow."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _room_for_programs():
    """Many tests compile without the trainer, which would otherwise see to this."""
    from agr_jax.core.program_cache import make_room

    make_room()


@pytest.fixture(autouse=True)
def _unoptimised_without_training(request, monkeypatch):
    """Most tests of the methods and networks run each program once, so only its compiling counts."""
    import jax

    is_off = request.path.parent.name in ("methods", "nn") and {"agr", "tmp_path"}.isdisjoint(
        request.fixturenames
    )
    is_off = is_off and jax.default_backend() == "cpu"
    jax.config.update("jax_disable_most_optimizations", is_off)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(is_off))
    yield
    jax.config.update("jax_disable_most_optimizations", False)


class Finished(NamedTuple):
    code: int
    out: str
    err: str


def _agr(*arguments):
    from agr_jax.cli.main import main

    log, out, err, code = logging.getLogger("agr_jax"), io.StringIO(), io.StringIO(), 0
    before = log.handlers, log.propagate
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code or 0
        finally:
            log.handlers, log.propagate = before
    return Finished(code, out.getvalue(), err.getvalue())


@pytest.fixture(scope="session")
def agr():
    """Runs the command in this process: `agr("train", ...)` has `code`, `out` and `err`."""
    return _agr


@pytest.fixture(scope="session")
def tiny():
    """Flags for a small run: `tiny(steps=10)`."""
    return lambda **changes: [f"--{name}={value}" for name, value in (TINY | changes).items()]


@pytest.fixture(scope="session")
def tiny_settings():
    return dict(TINY)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The --encoder of a small random BERT."""
    from tests.nn.models import write_model

    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def shared_run(tmp_path_factory, worker_id):
    """`shared_run(name, flags)` is a finished run, which one worker trains for all.

    `flags` gives those of `agr train`, from a folder for the run's files. Copy a run before changing it.
    """
    base = tmp_path_factory.getbasetemp()

    def finished(name, flags):
        folder = (base if worker_id == "master" else base.parent) / f"shared-{name}"
        with FileLock(f"{folder}.lock"):
            if not (folder / "done").exists():
                folder.mkdir(exist_ok=True)
                trained = _agr("train", f"--workdir={folder / 'run'}", *flags(folder))
                assert trained.code == 0, trained.err
                (folder / "done").touch()
        return folder / "run"

    return finished


@pytest.fixture(scope="session")
def demo_run(shared_run, tiny):
    """An AGR run on the synthetic demo corpus."""
    return shared_run("demo", lambda folder: tiny())


@pytest.fixture(scope="session")
def ticket_run(shared_run, tiny):
    """The same on a user's own file, which lies beside it as tickets.csv."""
    from tests.training.runs.tickets import write_tickets

    def flags(folder):
        write_tickets(folder / "tickets.csv", 1000, seed=0)
        return f"--train_file={folder / 'tickets.csv'}", *tiny()

    return shared_run("tickets", flags)


@pytest.fixture(scope="session")
def agent_run(shared_run, tiny_model):
    """The default method on such a file, with a small random BERT."""
    from tests.training.runs.tickets import write_tickets

    def flags(folder):
        write_tickets(folder / "tickets.csv", 600, seed=0)
        return f"--train_file={folder / 'tickets.csv'}", f"--encoder={tiny_model}"

    return shared_run("agent", flags)


@pytest.fixture(scope="session")
def columns_run(shared_run, tiny):
    """A run on three label columns, decoded by share. Its test rows are marked for `look` and `nose`."""
    from tests.training.runs.several import reviews, written

    def flags(folder):
        for split, count in (("train", 2000), ("test", 60)):
            yield f"--{split}_file={written(folder / f'{split}.csv', reviews(split, count))}"
        yield from ("--label_column=look,nose,body", "--target_sparsity=body=0.4")
        yield from tiny(eval_every=100, section_steps=400)

    return shared_run("columns", flags)


@pytest.fixture(scope="session")
def tags_run(shared_run, tiny):
    """A run on multi-label data, at the default decoding."""
    from tests.training.runs.several import tickets, written

    def flags(folder):
        return f"--train_file={written(folder / 'tickets.csv', tickets(800))}", *tiny(eval_every=100)

    return shared_run("tags", flags)
