import pytest

from agr_jax import AgrError, Config
from agr_jax.cli.main import _COMMANDS


@pytest.mark.parametrize(
    ("flags", "cause", "remedy"),
    [
        (["--train_file=missing.csv"], "missing.csv", "path"),
        (["--vectors=missing.txt"], "missing.txt", "path"),
        (["--method=lime"], "'lime'", "agr, rnp"),
        (["--dataset=beer_small", "--aspect=head"], "head", "appearance"),
        (["--sparsity=1"], "--sparsity", "between 0 and 1"),
        (["--sparsity=0"], "--sparsity", "between 0 and 1"),
        (["--sparsity=nan"], "--sparsity", "finite"),
        (["--steps=3", "--epochs=1"], "--steps and --epochs", "one of them"),
        (["--sparsty=0.2"], "--sparsty", "--help"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(agr, tmp_path, flags, cause, remedy):
    finished = agr("train", f"--workdir={tmp_path / 'run'}", *flags)
    assert (finished.code, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert cause in finished.err
    assert remedy in finished.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("command", _COMMANDS)
def test_each_command_has_its_help(agr, command):
    assert command in agr("--help").out
    finished = agr(command, "--help")
    assert finished.code == 0
    own = {
        "inspect": "FILE",
        "audit": "FILE",
        "compare": "FOLDERS",
        "cite": "--model",
        "prepare": "--data_dir",
    }
    assert own.get(command, "--workdir") in finished.out


def test_flags_come_from_a_flagfile(agr, tmp_path):
    (tmp_path / "flags").write_text(f"--workdir={tmp_path / 'run'}\n--method=lime\n")
    assert "'lime'" in agr("train", f"--flagfile={tmp_path / 'flags'}").err


def test_a_misspelled_setting_gets_a_suggestion():
    with pytest.raises(AgrError, match="Did you mean sparsity"):
        Config(sparsty=0.1)
