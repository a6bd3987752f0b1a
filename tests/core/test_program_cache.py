import os
import subprocess
import sys
from pathlib import Path

import pytest

from agr_jax.core import program_cache

COMPILE = """
import jax
from agr_jax.training import runtime
runtime.configure()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def thrice(x): return 3 * x
print(jax.jit(thrice)(2))
"""


def test_a_truncated_entry_is_replaced_in_silence(tmp_path):
    environment = os.environ | {"AGR_CACHE_DIR": str(tmp_path)}
    del environment["JAX_COMPILATION_CACHE_DIR"]

    def compiled():
        finished = subprocess.run(
            [sys.executable, "-c", COMPILE], env=environment, capture_output=True, text=True
        )
        assert finished.stdout == "6\n" and "cache entry" not in finished.stderr, finished.stderr
        (entry,) = tmp_path.glob("compiled/jit_thrice-*")
        return entry

    entry = compiled()
    entry.write_bytes(entry.read_bytes()[:20])
    assert compiled().stat().st_size > 20


def test_the_entries_used_longest_ago_go_first(tmp_path, monkeypatch):
    monkeypatch.setattr(program_cache, "_MOST_BYTES", 25)
    for name, used in {"new-cache": 300, "old-cache": 100, "middle-cache": 200, "notes.txt": 0}.items():
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (used, 0))
    program_cache.trim(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"new-cache", "middle-cache", "notes.txt"}


def test_the_library_borrows_the_cache_and_leaves_jax_as_it_was(tmp_path):
    program = (
        "import os, jax, agr_jax\n"
        "before = dict(jax.config.values)\n"
        "model = agr_jax.load('tests/fixtures/format_3/run')\n"
        "before |= {name: x for name, x in jax.config.values.items() if name not in before}\n"
        "model.explain(['a golden head'])\n"
        "assert jax.config.values == before\n"
        "ours = os.listdir(os.environ['AGR_CACHE_DIR'] + '/compiled')\n"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0)\n"
        "jax.jit(lambda x: x + 1)(1)\n"
        "assert ours and ours == os.listdir(os.environ['AGR_CACHE_DIR'] + '/compiled')"
    )
    environment = {name: x for name, x in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    environment["AGR_CACHE_DIR"] = str(tmp_path)
    subprocess.run(
        [sys.executable, "-c", program], env=environment, cwd=Path(__file__).parents[2], check=True
    )


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's memory mappings")
def test_programs_are_let_go_before_their_mappings_run_out():
    code = (
        "import jax, numpy as np; from agr_jax.core import program_cache\n"
        "count = lambda: len(open('/proc/self/maps').readlines())\n"
        "function = jax.jit(lambda x: jax.numpy.tanh(x).cumsum()); function(np.ones(2)); before = count()\n"
        "[function(np.ones(size)).block_until_ready() for size in range(3, 23)]\n"
        "program_cache.make_room(); full = count()\n"
        "program_cache._MOST_MAPPINGS = before; program_cache.make_room()\n"
        "assert full > before + 40 and count() < (before + full) / 2, (before, full, count())"
    )
    finished = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
