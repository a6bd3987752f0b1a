import pickle

import jax
import pytest

from agr_jax import AgrError, Config
from agr_jax.config import SETTINGS
from agr_jax.methods import METHODS, make_agr


def test_attributes_are_the_values_that_training_uses():
    assert (Config().learning_rate, Config().warm_start) == (1.5e-3, True)
    assert (Config(preset="paper").learning_rate, Config(preset="paper").warm_start) == (2e-4, False)
    assert not Config(ablation="embedding").warm_start
    assert Config(preset="paper", learning_rate=0.5).learning_rate == 0.5


def test_replacing_the_method_or_the_preset_brings_its_defaults():
    assert Config(seed=1).replace(method="fr") == Config(method="fr", seed=1)
    assert Config(preset="paper").replace(preset=None) == Config()
    assert Config(learning_rate=0.5).replace(method="fr").learning_rate == 0.5


def test_configs_are_equal_when_they_train_alike():
    general = SETTINGS["learning_rate"].default
    assert Config(learning_rate=general) != Config()
    assert len({Config(learning_rate=Config().learning_rate), Config()}) == 1
    # A method that is not imported yet may have any default.
    assert Config(method="mine:METHOD", learning_rate=general) != Config(method="mine:METHOD")
    assert Config(options={"margin": 1}) != Config(options={"margin": 2})


@pytest.mark.parametrize("name", METHODS)
def test_a_config_survives_pickling_and_json(name):
    config = Config(method=name, preset="paper", seed=3)
    assert pickle.loads(pickle.dumps(config)) == config == Config(**config.as_dict())


def test_the_leaves_are_the_traced_settings():
    doubled = jax.tree.map(lambda value: 2 * value, Config(seed=2, sparsity=0.1))
    assert (doubled.seed, doubled.sparsity, doubled.hidden_size) == (4, 0.2, 100)


def test_options_take_the_kind_of_their_default():
    method = make_agr("mine", options={"margin": 0.6, "tries": 2, "soft": False})
    config = Config(options={"margin": "1", "soft": "true"}).for_method(method)
    assert config.as_dict()["options"] == {"margin": 1.0, "tries": 2, "soft": True}
    with pytest.raises(AgrError, match="option=tries must be a whole number"):
        Config(options={"tries": "1.5"}).for_method(method)
    with pytest.raises(AgrError, match=r"no option 'margn'. It has: margin"):
        Config(options={"margn": 1}).for_method(method)


def test_it_cannot_be_changed_and_names_a_misspelt_setting():
    with pytest.raises(AttributeError, match="replace"):
        Config().seed = 1
    with pytest.raises(AgrError, match="Did you mean sparsity"):
        Config(sparcity=0.1)


@pytest.mark.parametrize(
    ("settings", "decode", "max_length"),
    [
        ({"train_file": "own.csv"}, "sufficient", 1024),
        ({"train_file": "own.csv", "sparsity": 0.2}, "share", 256),
        ({"train_file": "own.csv", "preset": "paper"}, "share", 256),
        ({"dataset": "beer"}, "share", 256),
        ({"dataset": "beer", "decode": "sufficient"}, "sufficient", 1024),
        ({}, None, None),
    ],
)
def test_only_a_users_own_data_is_decoded_by_need(settings, decode, max_length):
    assert (Config(**settings).decode, Config(**settings).max_length) == (decode, max_length)
