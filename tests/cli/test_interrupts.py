"""A command that is stopped ends at once, and leaves no part of a file."""

import gc
import os
import signal
import threading
import time

import pytest

from agr_jax.inference.explainer import Explainer
from agr_jax.training.signals import Interrupted, raising_on_signals

LONG = 20  # seconds of work that a stopped command must not wait for


def busy():
    end = time.monotonic() + LONG
    while time.monotonic() < end:
        time.sleep(0.01)


def send(number):
    assert callable(signal.getsignal(number)), "it would end the process on the spot"
    os.kill(os.getpid(), number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_explain_gives_up_the_chunk_in_hand(agr, agent_run, tmp_path, monkeypatch, number):
    monkeypatch.setattr(Explainer, "results", lambda *arguments: (send(number), busy()))
    (output := tmp_path / "out.csv").write_text("as it was")
    threads, start = {*threading.enumerate()}, time.monotonic()
    assert agr("explain", f"--workdir={agent_run}", "--text=hi", f"--output={output}").code == 128 + number
    assert time.monotonic() - start < LONG
    assert all(each.daemon for each in {*threading.enumerate()} - threads)
    assert ([*tmp_path.iterdir()], output.read_text()) == ([output], "as it was")


@pytest.mark.parametrize("command", ["export", "report"])
def test_sigterm_during_a_write_leaves_nothing(agr, agent_run, tmp_path, monkeypatch, command):
    monkeypatch.setattr(os, "fsync", lambda descriptor: (send(signal.SIGTERM), busy()))
    stopped = agr(command, f"--workdir={agent_run}", f"--output={tmp_path / 'out.html'}")
    assert (stopped.code, [*tmp_path.iterdir()]) == (143, [])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_signal_that_lands_in_a_garbage_collection_is_not_lost():
    def once(phase, info):
        gc.callbacks.remove(once)
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted, match="SIGTERM"), raising_on_signals():
        gc.callbacks.append(once)
        gc.collect(0)
        busy()
