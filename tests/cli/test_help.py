import re

import pytest

from agr_jax.config import SETTINGS


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_the_help_is_short_and_the_full_one_has_every_flag(agr, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    short, full = (agr(command, flag).out for flag in ("--help", "--helpfull"))
    assert len(short.splitlines()) < 65 and "--train_file" in short and "--lambda_sparsity" not in short
    listed = set(re.findall(r"^  --(?:\[no\])?(\w+)", full, re.MULTILINE))
    assert {name for name, each in SETTINGS.items() if each.help} - listed <= {"seed"}
    assert {"workdir", "option"} <= listed


def test_a_default_is_the_one_that_will_apply(agr):
    text = " ".join(agr("train", "--helpfull").out.split())
    assert "joint training. Default: 0.0015 with agr; other methods differ." in text
    assert "Default: gru." not in text
