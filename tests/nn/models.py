"""A tiny BERT with random weights, saved as the Hub keeps one. It needs neither PyTorch nor the network."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
# These are one piece each. Any other word is spelled out, a piece for each letter.
WORDS = ["the", "head", "is", "golden", "thick", "murky", "dull", "and", "very", "body", "thin"]
_CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation
PIECES = [*SPECIAL, *WORDS, *_CHARACTERS, *(f"##{each}" for each in _CHARACTERS)]
CONFIG = {
    "model_type": "bert",
    "num_hidden_layers": 3,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "vocab_size": len(PIECES),
    "max_position_embeddings": 64,
}


def write_tokenizer(folder):
    tokenizer = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(PIECES)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = (
        normalizers.BertNormalizer(),
        pre_tokenizers.BertPreTokenizer(),
    )
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))


def write_model(folder, **changes):
    """Returns its --encoder. `changes` alter config.json and not the weights."""
    width, inner, random = CONFIG["hidden_size"], CONFIG["intermediate_size"], np.random.default_rng(0)
    tables = {"word": len(PIECES), "position": CONFIG["max_position_embeddings"], "token_type": 2}
    weights = {
        f"embeddings.{name}_embeddings.weight": random.normal(size=(n, width)) for name, n in tables.items()
    }
    dense = {
        f"attention.{name}": (width, width)
        for name in ("self.query", "self.key", "self.value", "output.dense")
    }
    dense |= {"intermediate.dense": (inner, width), "output.dense": (width, inner)}
    norms = ["embeddings"]
    for layer in (f"encoder.layer.{number}" for number in range(CONFIG["num_hidden_layers"])):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        for name, shape in dense.items():
            weights[f"{layer}.{name}.weight"] = random.normal(0, 0.1, shape)
            weights[f"{layer}.{name}.bias"] = random.normal(0, 0.1, shape[0])
    for name in norms:  # under the names of the first BERTs
        weights |= {f"{name}.LayerNorm.gamma": np.ones(width), f"{name}.LayerNorm.beta": np.zeros(width)}
    folder.mkdir(exist_ok=True)
    save_file({f"bert.{name}": np.float32(x) for name, x in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    write_tokenizer(folder)
    return f"hf:{folder}"


def write_sentence_model(folder, pooling, prompt="", before_pooling=()):
    """The same, as sentence-transformers saves it. `pooling` is the Pooling module's config.json."""
    encoder, kinds = write_model(folder), ["Transformer", *before_pooling, "Pooling", "Normalize"]
    paths = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds) if number)]
    files = {
        "modules.json": [
            {"type": f"sentence_transformers.models.{kind}", "path": path}
            for kind, path in zip(kinds, paths, strict=True)
        ],
        f"{paths[-2]}/config.json": pooling,
        "config_sentence_transformers.json": {
            "prompts": {"query": prompt, "document": "never used: "},
            "default_prompt_name": "query" if prompt else None,
        },
    }
    (folder / paths[-2]).mkdir()
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    return encoder
