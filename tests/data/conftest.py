"""Every text in these tests was written for them."""

import gzip
import logging
import os
from pathlib import Path

import pytest

from agr_jax.cli.flags import parsed


@pytest.fixture(autouse=True)
def _own_cache_and_log(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("AGR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(logging.getLogger("agr_jax"), "propagate", True)
    caplog.set_level(logging.INFO, "agr_jax")


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes under the test's folder, gzipped if the name says so; returns the path."""

    def write(name, content):
        data = content.encode() if isinstance(content, str) else content
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return str(path)

    return write


@pytest.fixture
def command(capsys):
    """Runs a subcommand's module, and returns what it printed."""

    def command(module, argument, *options):
        module.run(parsed("command", module, [str(argument), *options]))
        return capsys.readouterr().out

    return command


@pytest.fixture
def real_data():
    """Finds a path under AGR_DATA_DIR, or skips."""

    def real_data(name):
        if not os.environ.get("AGR_DATA_DIR"):
            pytest.skip("AGR_DATA_DIR is not set, and the benchmark files may not be redistributed")
        path = Path(os.environ["AGR_DATA_DIR"], name)
        if not path.exists():
            pytest.skip(f"{name} is not in AGR_DATA_DIR")
        return str(path)

    return real_data
