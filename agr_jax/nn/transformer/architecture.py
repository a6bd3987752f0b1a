"""A pretrained model's shape, from its config.json, and how it pools."""

from typing import Any, NamedTuple

from agr_jax.core.errors import AgrError
from agr_jax.core.text import hf_tokenizer, hub
from agr_jax.nn.transformer.sentence_model import SentenceModel, read_sentence_model

ACTIVATIONS = ("gelu", "gelu_new", "relu")
_FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta")
_DISTILBERT_NAMES = {
    "n_layers": "num_hidden_layers",
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
}


class Architecture(NamedTuple):
    layers: int
    width: int
    heads: int
    inner: int  # the width of the feed-forward part
    activation: str
    epsilon: float
    pieces: int  # the size of the vocabulary
    positions: int
    first_position: int  # RoBERTa counts from after its padding's id
    kinds: int  # the number of token types; DistilBERT has none
    # A run folder from before format 3 has none of the fields below.
    pooling: str = "mean"  # one of sentence_model.POOLINGS
    prompt: str = ""
    unpooled: int = 0  # how many leading pieces, those of the prompt, the pooling skips
    commit: str = ""  # the model's commit on the Hub
    cls_position: int = 0  # the position that "cls" pooling reads; 0 in folders from before format 4

    @property
    def window(self) -> int:
        """The most pieces that it reads at once."""
        return self.positions - self.first_position

    @property
    def pooled_positions(self) -> tuple[int, int]:
        """The first position of a passage that is pooled, and the end."""
        if self.pooling == "cls":
            return self.cls_position, self.cls_position + 1
        return self.unpooled, self.window


def read_architecture(model: str, reading: SentenceModel | None = None) -> Architecture:
    """`model` is a folder, or a name on the Hub with or without @REVISION. `reading` overrides its own."""
    files = hub.ModelFiles.of(model)
    path = files.require("config.json")
    given = _named_as_bert(files.config())
    _require_supported(model, given)
    family, reading = given["model_type"], reading or read_sentence_model(files)
    unpooled = _unpooled(files, reading)

    def number(name: str, default: float | None = None) -> Any:
        if not isinstance(value := given.get(name, default), int | float):
            raise hub.damaged(path, f"its {name} is {value!r:.40}, and no number")
        return value

    return Architecture(
        layers=int(number("num_hidden_layers")),
        width=int(number("hidden_size")),
        heads=int(number("num_attention_heads")),
        inner=int(number("intermediate_size")),
        activation=given.get("hidden_act", "gelu"),
        epsilon=float(number("layer_norm_eps", 1e-12)),
        pieces=int(number("vocab_size")),
        positions=int(number("max_position_embeddings")),
        first_position=int(number("pad_token_id", 1)) + 1 if "roberta" in family else 0,
        kinds=0 if family == "distilbert" else int(number("type_vocab_size", 2)),
        pooling=reading.pooling,
        prompt=reading.prompt,
        unpooled=unpooled,
        commit=files.commit,
        cls_position=unpooled,
    )


def tokenizer_settings(files: hub.ModelFiles, reading: SentenceModel) -> hf_tokenizer.Settings:
    settings = hf_tokenizer.read_settings(files, reading.tokenizer_arguments)
    if not reading.lowercases:
        return settings
    steps = [{"type": "Lowercase"}, *filter(None, [settings.get("normalizer")])]
    return settings | {"normalizer": {"type": "Sequence", "normalizers": steps}}


def _unpooled(files: hub.ModelFiles, reading: SentenceModel) -> int:
    """How many leading pieces the pooling skips. As in sentence-transformers, it encodes the prompt alone."""
    if reading.pools_prompt or not reading.prompt:
        return 0
    return len(hf_tokenizer.built(tokenizer_settings(files, reading)).encode(reading.prompt).ids) - 1


def _named_as_bert(config: dict[str, Any]) -> dict[str, Any]:
    return {_DISTILBERT_NAMES.get(key, key): value for key, value in config.items()}


def unreadable_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The settings of a config.json that our network does not support."""
    known: dict[str, Any] = {
        "model_type": _FAMILIES,
        "hidden_act": ACTIVATIONS,
        "position_embedding_type": ("absolute",),
        "is_decoder": (False,),
    }
    given = {"model_type": None} | _named_as_bert(config)
    return {key: value for key, value in given.items() if key in known and value not in known[key]}


def _require_supported(model: str, given: dict[str, Any]) -> None:
    for key, value in unreadable_settings(given).items():
        raise AgrError(
            f"hf:{model} has the {key} {value!r:.40}, an architecture that --encoder cannot read. "
            f"Choose a BERT, MiniLM, DistilBERT, RoBERTa or XLM-R encoder, such as hf:{hub.EXAMPLE}."
        )
