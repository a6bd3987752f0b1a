"""The settings of each row that is not a method at its defaults."""

from collections.abc import Mapping
from itertools import accumulate
from operator import or_
from typing import Any

from experiments.paper import published

Variants = Mapping[str, Mapping[str, Any]]

_WITHOUT_CAUSAL = {"ablation": "causal"}

ABLATIONS: Variants = {
    "without_causal": _WITHOUT_CAUSAL,
    "without_embedding": {"ablation": "embedding"},
    "without_both": {"ablation": "both"},
    "random_spans": {"policy": "random"},
    "no_guidance": {"guidance": False},
}

# Where the advantages with and without the attribution should differ. Each is run both ways.
CAUSAL: Variants = {
    "skewed_start": {"skew_predictor": 200, "skew_generator": 200},
    "four_draws": {"draws": 4},
    "three_actions": {"actions": 3},
}

# For the tasks whose unit is the sentence.
BY_TOKEN: Variants = {f"{name}_by_token": {"method": name, "unit": "token"} for name in ("rnp", "mgr", "agr")}

_COLD_RNP = {"method": "rnp", "warm_start": False, "steps": 200}
# Made to degenerate, for the study of the check.
DEGENERATE: Variants = {
    "skewed_generator": _COLD_RNP | {"skew_generator": 200},
    "skewed_predictor": _COLD_RNP | {"skew_predictor": 200},
    "heavy_omega": _COLD_RNP | {"lambda_sparsity": 10.0, "lambda_continuity": 5.7},
    "high_rate": _COLD_RNP | {"learning_rate": 0.02},
    "sharp_logits": {"method": "sharp_logits", "steps": 200},
}

_SHORT_PRESET = {"preset": "paper", "steps": 1100, "batch_size": 32, "learning_rate": 1.5e-3}
# From the preset to the default, which then differs only in its Ω. Each has those before it too.
_ADDITIONS: Variants = {
    "short_preset": _SHORT_PRESET,
    "plus_decoder": {"switch_cost": 8.0, "centring": 0.5, "averaging": 0.99},
    "plus_warm_start": {"warm_start": True, "agent_hiding": 0.4},
    "plus_sentences": {"sentence_spans": True, "span_length": 24, "referee": "agent", "policy": "shared"},
    "plus_teaching": {
        "teaching_weight": 3.0,
        "predict_from_guided": False,
        "reward_baseline": True,
        "draws": 2,
        "control_draw": True,
    },
    "plus_agent_loss": {"agent_weight": 1.0},
    "plus_disturbance": {"isolation": 0.5, "word_dropout": 0.1, "shared_noise": 0.5},
}
LADDER: Variants = {
    "follow_up_omega": _SHORT_PRESET | {"lambda_sparsity": 11.0, "lambda_continuity": 6.8},
    "short_preset_unguided": _SHORT_PRESET | {"ablation": "both"},
    **dict(zip(_ADDITIONS, accumulate(map(dict, _ADDITIONS.values()), or_), strict=True)),
}


def at_sparsity(method: str, percent: int) -> str:
    return method if percent == 20 else f"{method}_at_{percent}"


VARIANTS: Variants = {
    **ABLATIONS,
    **CAUSAL,
    **{f"{name}_without_causal": {**settings, **_WITHOUT_CAUSAL} for name, settings in CAUSAL.items()},
    **BY_TOKEN,
    **DEGENERATE,
    **LADDER,
    **{
        at_sparsity(method, percent): {"method": method, "sparsity": percent / 100}
        for method in published.TABLE_2
        for percent in published.SPARSITIES
        if percent != 20
    },
    "agr_preset": {"preset": "paper"},
    "fr_preset": {"method": "fr", "preset": "paper"},
    "by_sentence": {"unit": "sentence", "centring": 0.0, "sentence_discount": 0.0},
    "fr_same_time": {"method": "fr", "steps": 2000},
}
