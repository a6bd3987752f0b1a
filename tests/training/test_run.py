import numpy as np
import pytest

from agr_jax import Config
from agr_jax.data.corpus import load_corpus
from agr_jax.data.spec import DataSpec
from agr_jax.data.vocabularies import build_vocabulary
from agr_jax.methods import METHODS
from agr_jax.training.dataset import encoded
from agr_jax.training.for_data import completed
from agr_jax.training.loop import train_together
from agr_jax.training.run import Run


@pytest.mark.slow
def test_the_core_trains_in_memory(tiny_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGR_CACHE_DIR", str(tmp_path))
    config, corpus = Config(**tiny_settings), load_corpus(DataSpec().resolved(), False)
    data = encoded(corpus, build_vocabulary(corpus, ""), config, "")
    run = Run(completed(config, METHODS["agr"], data.train.lengths), METHODS["agr"], data)
    train_together([run])
    assert run.finished and [*tmp_path.iterdir()] == []
    assert [(line["stage"], line["step"]) for line in run.lines[1::2]] == [("agent", 100), ("joint", 100)]
    assert run.lines[1]["loss"] < run.lines[0]["loss"]
    assert run.state.frozen.keys() == {"agent_encoder", "agent_head"}
    assert not np.array_equal(*(run.weights()[group]["scale"] for group in ("encoder", "agent_encoder")))
