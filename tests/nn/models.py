"""Tiny models with random weights, saved as the Hub keeps them. Only `write_family` needs PyTorch."""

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
    encoder = write_model(folder)
    write_modules(folder, pooling, prompt, before_pooling)
    return encoder


def write_modules(folder, pooling, prompt="", before_pooling=()):
    """The files that sentence-transformers adds to a model."""
    kinds = ["Transformer", *before_pooling, "Pooling", "Normalize"]
    paths = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds) if number)]
    files = {
        "modules.json": [
            {"type": f"sentence_transformers.models.{kind}", "path": path, "name": kind}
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


def add_dense_layers(folder, *layers):
    """Puts Dense modules, each a size and PyTorch's activation, after the pooling. Gives their arrays."""
    modules, random = json.loads((folder / "modules.json").read_text()), np.random.default_rng(0)
    found, inputs = [], CONFIG["hidden_size"]
    for number, (size, activation) in enumerate(layers):
        (own := folder / f"{number + 2}_Dense").mkdir()
        arrays = {"linear.weight": random.normal(0, 0.3, (size, inputs))}
        arrays |= {} if number else {"linear.bias": random.normal(0, 0.3, size)}
        save_file({name: np.float32(array) for name, array in arrays.items()}, own / "model.safetensors")
        sizes = {"in_features": inputs, "out_features": size, "bias": not number}
        (own / "config.json").write_text(
            json.dumps(sizes | {"activation_function": f"torch.nn.{activation}"})
        )
        modules.insert(-1, {"type": "sentence_transformers.models.Dense", "path": own.name, "name": own.name})
        found.append(arrays)
        inputs = size
    (folder / "modules.json").write_text(json.dumps(modules))
    return found


def write_byte_tokenizer(folder, template="$A"):
    """As a decoder's: a space belongs to the word after it, and no piece stands for unknown text."""
    merges = [
        *dict.fromkeys((w[:end], w[end]) for x in WORDS for w in (f"Ġ{x}", x) for end in range(1, len(w)))
    ]
    pieces = dict.fromkeys(["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())])
    pieces |= dict.fromkeys(map("".join, merges))
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.TemplateProcessing(
        template, template.replace("$A", "$A $B"), [("<s>", 1), ("</s>", 2)]
    )
    tokenizer.add_special_tokens(["<pad>", "<s>", "</s>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    stated = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(stated | {"bos_token": "<s>"}))


def write_family(folder, family, template="$A", dtype="float32", **changes):
    """A tiny random model that `transformers` writes, in shards. Gives that library's model."""
    import torch
    import transformers

    torch.manual_seed(0)
    given = CONFIG | {"model_type": family, "vocab_size": 384, "num_attention_heads": 4}
    given |= {"max_position_embeddings": 300, "initializer_range": 0.2, "pad_token_id": 0}
    given |= {f"{name}_token_id": 1 for name in ("bos", "eos", "cls", "sep")}
    given |= {"num_key_value_heads": 2} if family in ("llama", "qwen2", "qwen3") else {}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**given | changes))
    for weights in model.parameters():  # Norms start at 1 and biases at 0, which would hide a wrong name.
        weights.data = (weights.data + 0.2 * torch.randn_like(weights)).to(getattr(torch, dtype))
    model.save_pretrained(folder, max_shard_size="40KB")
    if family == "mpnet":
        write_tokenizer(folder)
    else:
        write_byte_tokenizer(folder, template)
    return transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).eval()
