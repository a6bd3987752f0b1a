"""Every setting of a run. Each is also a flag of `agr train`."""

import difflib
from collections.abc import Mapping
from typing import Any

import jax

from agr_jax.errors import AgrError
from agr_jax.settings import NOT_NEGATIVE, POSITIVE, RATE, SEED, SHARE, Range, Setting, setting


def _source(help: str) -> Any:
    """Files may move between two starts of a run: their contents are compared instead."""
    return setting(str, "", help, may_change=True)


def _number(default: float | None, help: str, allowed: Range = NOT_NEGATIVE) -> Any:
    return setting(float, default, help, allowed, traced=True)


@jax.tree_util.register_pytree_node_class
class Config:
    """Settings by keyword: `Config(method="fr", sparsity=0.1)`.

    One that is not given takes the preset's value, then the method's, then the default here. As a pytree,
    the leaves are the seed, rates and weights; whatever fixes shapes is static.
    """

    dataset: str = setting(str, "", "demo (synthetic), beer, beer_decorrelated, beer_small, hotel or movies.")
    aspect: str = setting(str, "", "appearance, aroma, palate, taste; or location, service, cleanliness.")
    data_dir: str = _source("Holds beer/, hotel/ and movies/. Default: $AGR_DATA_DIR, else the cache folder.")
    train_file: str = _source("Your own CSV, TSV or JSON Lines file.")
    dev_file: str = _source("Default: a tenth of each class of the training file.")
    test_file: str = _source("What `agr evaluate` scores. Default for your own files: the dev rows.")
    text_column: str = _source("Where the name is not evident. Several, with commas, are joined.")
    label_column: str = _source("Where the name is not evident.")
    rationale_column: str = _source("Where the name is not evident. Used for scoring only.")
    environment_column: str = _source("INVRAT's environments.")
    keep_overlap: bool = setting(bool, False, "Keep training texts that are also in the test set.")
    vectors: str = _source("A word-vector file, or hf:<model>. Without it, embeddings are learned.")
    max_length: int = setting(int, None, "Tokens read in training. Default: 256; 1024 for movies.", POSITIVE)

    method: str = setting(str, "agr", "The rationalization method.")
    preset: str = setting(str, "", "paper: the method's published settings.", choices=("", "paper"))
    sparsity: float = _number(0.2, "Share of the tokens to select.", SHARE)
    seed: int = setting(int, 0, "Seeds the weights, the batches and every draw.", SEED, traced=True)

    steps: int = setting(int, None, "Joint training steps. Default: by the data.", POSITIVE, may_change=True)
    epochs: float = setting(float, None, "In place of --steps.", POSITIVE, may_change=True)
    schedule_steps: int = setting(int, None, "Length of schedules. Default: the first --steps.", POSITIVE)
    batch_size: int = setting(int, None, "Over all devices. Default: 16 to 64, by text length.", POSITIVE)
    learning_rate: float = _number(1e-3, "Adam's rate in joint training.", POSITIVE)
    averaging: float = _number(0.99, "Decay of the weight average that is evaluated; 0 for none.", RATE)
    eval_every: int = setting(int, 250, "Steps between evaluations and saves.", POSITIVE, may_change=True)
    dev_examples: int = setting(int, 1500, "Most dev texts that an evaluation reads.", POSITIVE)
    tensorboard: bool = setting(bool, False, "Also log to TensorBoard (an extra).", may_change=True)

    hidden_size: int = setting(int, 100, "GRU units a direction.", POSITIVE)
    embedding_size: int = setting(int, 100, "Size of learned embeddings, without --vectors.", POSITIVE)
    dropout: float = setting(float, 0.2, "Dropout before each linear head.", RATE)
    dtype: str = setting(str, "float32", "Of the GRU's products.", choices=("float32", "bfloat16"))

    lambda_sparsity: float = _number(1.0, "λ1, the weight of the sparsity term of Ω.")
    lambda_continuity: float = _number(1.0, "λ2, the weight of the continuity term of Ω.")
    omega: str = setting(
        str,
        "batch",
        "Ω over the batch, for each text, or as the paper prints it (for each text, switches summed).",
        choices=("batch", "text", "printed"),
    )
    method_weight: float = _number(1.0, "Weight of the term that sets a rival method apart.")
    switch_cost: float = _number(None, "κ, the decoder's cost of a span's edge. Default: by text length.")
    sentence_discount: float = _number(0.75, "Share of κ that is waived at the end of a sentence.", RATE)
    centring: float = _number(0.5, "Share of each text's own high logit that the decoder takes off.", RATE)
    gold_label: bool = setting(bool, False, "car, dmr: read the gold label at test time, as published.")

    warm_start: bool = setting(bool, False, "Start the encoders from a pretrained full-text classifier.")
    agent_steps: int = setting(int, None, "Of each full-text classifier. Default: by the data.", POSITIVE)
    agent_learning_rate: float = _number(2e-3, "The agent's first rate; it decays to 0.", POSITIVE)
    agent_hiding: float = _number(0.4, "Share of blocks hidden in half of the agent's examples.", RATE)
    agent_from: str = _source("Take the pretrained agent from this run folder, on the same data.")

    ablation: str = setting(
        str,
        "",
        "agr: leave out the causal attribution, the pretrained agent, or both, as in the paper's Table 5.",
        choices=("", "causal", "embedding", "both"),
    )
    pretrained_agent: bool = setting(bool, True, "agr: the agent, not the label, gives the target class.")
    guidance: bool = setting(bool, True, "agr: draw spans, reward them and learn from them.")
    causal: bool = setting(bool, True, "agr: the reward includes the causal attribution.")
    policy: str = setting(
        str,
        "shared",
        "agr: the policy reads the shared encoder, has its own, or is uniformly random.",
        choices=("shared", "own", "random"),
    )
    referee: str = setting(str, "agent", "agr: who scores Z and Z̃.", choices=("agent", "predictor"))
    draws: int = setting(int, 2, "agr: spans tried for each text and step.", POSITIVE)
    control_draw: bool = setting(bool, True, "agr: the last of several draws is uniformly random.")
    span_length: int = setting(
        int, 24, "agr: most tokens in a span; fewer by default in short texts.", POSITIVE
    )
    sentence_spans: bool = setting(bool, True, "agr: spans are sentences or parts of one, not any window.")
    shared_noise: float = _number(0.5, "agr: share of the mask's noise that a span has in common.", RATE)
    isolation: float = _number(0.5, "agr: share of texts whose sentences the generator reads apart.", RATE)
    word_dropout: float = _number(0.1, "agr: share of words hidden from the generator in training.", RATE)
    reward_baseline: bool = setting(bool, True, "agr: take the other draws' mean from each reward.")
    predict_from_guided: bool = setting(bool, False, "agr: the predictor trains on Z̃, not Z.")
    teaching_weight: float = _number(3.0, "agr: weight of teaching the generator the spans that helped.")
    agent_weight: float = _number(1.0, "agr: weight of the frozen agent's cross-entropy on Z.")

    given: dict[str, Any]

    def __init__(self, **settings: Any) -> None:
        for name in settings.keys() - SETTINGS.keys():
            close = difflib.get_close_matches(name, SETTINGS, n=1)
            raise AgrError(f"There is no setting {name!r}." + (f" Did you mean {close[0]}?" if close else ""))
        given = {name: SETTINGS[name].checked(value) for name, value in settings.items() if value is not None}
        object.__setattr__(self, "given", given)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Config cannot be changed. Use config.replace({name}=...).")

    def replace(self, **settings: Any) -> "Config":
        return Config(**(self.given | settings))

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Config":
        return Config(**{**defaults, **self.given})

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self.as_dict() == other.as_dict()

    def __hash__(self) -> int:
        return hash(tuple(self.as_dict().values()))

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value!r}' for name, value in self.given.items())})"

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(self, name) for name in _TRACED], tuple(getattr(self, name) for name in _STATIC)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], traced: list[Any]) -> "Config":
        config = cls()
        config.given.update(zip((*_TRACED, *_STATIC), (*traced, *static), strict=True))  # tracers: unchecked
        return config


SETTINGS = {name: value for name, value in vars(Config).items() if isinstance(value, Setting)}
_TRACED = [name for name, value in SETTINGS.items() if value.traced]
_STATIC = [name for name, value in SETTINGS.items() if not value.traced]
