"""Signs of progress where there is no terminal, on a clock that the tests move."""

import threading
from types import SimpleNamespace

import pytest

from agr_jax.core import progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress, "_last_line", 0.0)
    return clock


def test_short_stages_in_a_row_do_not_pass_in_silence(clock, capsys):
    for stage in ("judge", "agent", "joint"):
        for _ in progress.progress(range(4), stage, 4):
            clock.now += 3
    assert capsys.readouterr().err.splitlines() == ["agent: 1 of 4 steps", "joint: 2 of 4 steps"]


def test_work_without_steps_says_how_long_it_has_taken(clock, monkeypatch):
    lines, shown = [], threading.Event()
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOOKS", 0.001)
    monkeypatch.setattr(progress.tqdm, "write", lambda line, file: (lines.append(line), shown.set()))
    with progress.working("Fitting"):
        clock.now = 20
        assert shown.wait(60)
    assert lines == ["Fitting: 20 s so far"]
