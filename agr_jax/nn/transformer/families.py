"""The families of models that the one network reads. Each is some settings, and a map of weight names."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

Given = dict[str, Any]  # a config.json

ACTIVATIONS = ("gelu", "gelu_new", "relu", "silu")
BUCKETS = 32  # MPNet sorts the distances between pieces into this many buckets.
_FULL, _LOCAL = "full_attention", "sliding_attention"  # the kinds of layer, as config.json names them
# `dynamic` scales only beyond the model's own limit of positions, which is never passed here.
_ROPE_TYPES = ("default", "dynamic", "linear", "llama3")
_BERT_KEYS = {  # from other families' keys in config.json to BERT's
    "n_layers": "num_hidden_layers",
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
    "hidden_activation": "hidden_act",
    "norm_eps": "layer_norm_eps",
    "rms_norm_eps": "layer_norm_eps",
}


class Family(NamedTuple):
    """One `model_type`.

    Attributes:
        settings: from config.json to the fields of Architecture in which the family differs from BERT.
        names: a pattern for the file's name of each of our weights. Weights of one name are the parts of
            one tensor, in this order.
        is_rotary: whether queries and keys turn with their position, which then has no embedding.
    """

    settings: Callable[[Given], dict[str, Any]]
    names: dict[str, str]
    is_rotary: bool = False


def named_as_bert(config: Given) -> Given:
    return config | {ours: config[key] for key, ours in _BERT_KEYS.items() if key in config}


def _rope(given: Given, kind: str) -> Given:
    """The rotary settings of one kind of layer, which transformers 4 and 5 write in different places."""
    found: Any = given.get("rope_scaling") or given.get("rope_parameters") or {}
    found = found.get(kind, found)
    return {"rope_type": found.get("type", "default"), **given, **found}


def _rotary(given: Given, theta: float, local_theta: float, local_layers: list[bool]) -> dict[str, Any]:
    """What all the rotary families share. The arguments hold wherever config.json says nothing newer."""
    rope, kinds = _rope(given, _FULL), given.get("layer_types")
    is_local = [kind == _LOCAL for kind in kinds] if kinds else local_layers
    found = {
        "kinds": 0,
        "norms_first": True,
        "gated": True,
        "theta": float(rope.get("rope_theta", theta)),
        "local_theta": float(_rope(given, _LOCAL).get("rope_theta", local_theta)),
        "local_layers": "".join("01"[each] for each in is_local) if any(is_local) else "",
    }
    if rope["rope_type"] in ("linear", "llama3"):
        found["slowing"] = float(rope["factor"])
    if rope["rope_type"] == "llama3":
        one_turn = 2 * math.pi / rope["original_max_position_embeddings"]
        found["slowed_below"] = one_turn * rope["low_freq_factor"]
        found["kept_above"] = one_turn * rope["high_freq_factor"]
    return found


def _biases(given: Given) -> str:
    flags = {"attention_bias": "query key value mixing", "mlp_bias": "gate up down", "norm_bias": "norm"}
    return " ".join(names for flag, names in flags.items() if given.get(flag))


def _roberta(given: Given) -> dict[str, Any]:
    return {"first_position": int(given.get("pad_token_id", 1)) + 1}


def _modernbert(given: Given) -> dict[str, Any]:
    every = given.get("global_attn_every_n_layers", 3)
    local = [number % every > 0 for number in range(given["num_hidden_layers"])]
    thetas = given.get("global_rope_theta", 160_000), given.get("local_rope_theta", 10_000)
    own = {"reach": given.get("local_attention", 128) // 2, "biases": _biases(given), "norms_input": True}
    return _rotary(given, *thetas, local) | own


def _llama(given: Given) -> dict[str, Any]:
    window, layers = given.get("use_sliding_window") and given["sliding_window"], given["num_hidden_layers"]
    local = [bool(window) and number >= given["max_window_layers"] for number in range(layers)]
    causal = bool(given.get("is_causal", True))
    return _rotary(given, 10_000, 10_000, local) | {
        "reach": window - causal if window else 0,
        "biases": _biases(given),
        "norms_input": False,
        "rms": True,
        "causal": causal,
        "key_heads": int(given.get("num_key_value_heads") or 0),
        "head_size": int(given.get("head_dim") or 0),
    }


_BERT = {
    "pieces": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "kinds": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mixing": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "output_norm": "output.LayerNorm",
}
_DISTILBERT = _BERT | {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "mixing": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "up": "ffn.lin1",
    "down": "ffn.lin2",
    "output_norm": "output_layer_norm",
}
_MPNET = _BERT | {
    "distances": "encoder.relative_attention_bias",
    "query": "attention.attn.q",
    "key": "attention.attn.k",
    "value": "attention.attn.v",
    "mixing": "attention.attn.o",
    "attention_norm": "attention.LayerNorm",
}
_MODERNBERT = {
    "pieces": "embeddings.tok_embeddings",
    "norm": "embeddings.norm",
    "final_norm": "final_norm",
    "attention_norm": "attn_norm",
    "query": "attn.Wqkv",
    "key": "attn.Wqkv",
    "value": "attn.Wqkv",
    "mixing": "attn.Wo",
    "output_norm": "mlp_norm",
    "gate": "mlp.Wi",
    "up": "mlp.Wi",
    "down": "mlp.Wo",
}
_LLAMA = {
    "pieces": "embed_tokens",
    "final_norm": "norm",
    "attention_norm": "input_layernorm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "mixing": "self_attn.o_proj",
    "output_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}

FAMILIES = {
    "bert": Family(lambda given: {}, _BERT),
    "distilbert": Family(lambda given: {"kinds": 0}, _DISTILBERT),
    "roberta": Family(_roberta, _BERT),
    "xlm-roberta": Family(_roberta, _BERT),
    "mpnet": Family(lambda given: {"kinds": 0, "first_position": 2, "relative": True}, _MPNET),
    "modernbert": Family(_modernbert, _MODERNBERT, is_rotary=True),
    "llama": Family(_llama, _LLAMA, is_rotary=True),
    "qwen2": Family(lambda given: _llama(given) | {"biases": "query key value"}, _LLAMA, is_rotary=True),
    "qwen3": Family(lambda given: _llama(given) | {"norms_heads": True}, _LLAMA, is_rotary=True),
}


def unreadable_settings(config: Given) -> Given:
    """The settings of a config.json that our network does not support."""
    given: Given = {"model_type": None} | named_as_bert(config)
    known: dict[str, Any] = {"model_type": [*FAMILIES], "hidden_act": ACTIVATIONS}
    if given["model_type"] in known["model_type"] and FAMILIES[given["model_type"]].is_rotary:
        given = _rope(given, _FULL) | {"local rope_type": _rope(given, _LOCAL)["rope_type"]}
        # A model's own code often lets a decoder read both ways, and its settings do not say so.
        given["own code"] = (given.get("auto_map") or {}).get("AutoModel")
        known |= {
            "rope_type": _ROPE_TYPES,
            "local rope_type": (given["rope_type"],),
            "partial_rotary_factor": (1,),
            "own code": (None,),
        }
    else:
        known |= {
            "position_embedding_type": ("absolute",),
            "is_decoder": (False,),
            "relative_attention_num_buckets": (BUCKETS,),
        }
    return {key: given[key] for key in known if key in given and given[key] not in known[key]}
