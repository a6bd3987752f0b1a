"""A pretrained model's shape, from its config.json, and how it pools."""

from typing import Any, NamedTuple

from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.text import hf_tokenizer, hub
from agr_jax.nn.transformer.families import FAMILIES, named_as_bert, unreadable_settings
from agr_jax.nn.transformer.sentence_model import SentenceModel, read_sentence_model


class Architecture(NamedTuple):
    """A run stores these fields among its settings, so each is a number or a string."""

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
    # Folders from before format 4 have none of the fields below. Their defaults are BERT's.
    family: str = "bert"
    dense: str = ""  # the size and the activation of each layer after the pooling, as in "512:tanh 64:none"
    biases: str = "query key value mixing up down norm"  # the parts that have one
    rms: bool = False  # Norms divide by the root mean square, and do not centre.
    norms_first: bool = False  # A norm stands before each part of a layer, and one after the last layer.
    norms_input: bool = True  # The embeddings have a norm, so the first layer needs none before it.
    norms_heads: bool = False  # Each head's queries and keys have a norm.
    gated: bool = False  # The feed-forward part multiplies two products.
    key_heads: int = 0  # Groups of heads share this many keys and values; 0 if each has its own.
    head_size: int = 0  # 0 if the heads divide the width among them
    causal: bool = False  # A piece sees none that follows it.
    relative: bool = False  # Attention has a learned bias for each distance.
    local_layers: str = ""  # a digit for each layer, which is 1 if it sees only `reach` pieces to each side
    reach: int = 0
    theta: float = 0.0  # the base of the rotary positions; 0 if positions are embedded
    local_theta: float = 0.0  # the same in local layers
    # For long texts, rotations below one speed are slowed by a factor, and those above another are kept.
    slowing: float = 1.0
    slowed_below: float = 2.0  # No rotation is this fast, so by default the factor slows them all.
    kept_above: float = 3.0

    @property
    def per_head(self) -> int:
        return self.head_size or self.width // self.heads

    @property
    def dense_layers(self) -> list[tuple[int, str]]:
        parts = (each.partition(":") for each in self.dense.split())
        return [(int(size), activation) for size, _, activation in parts]

    @property
    def vector_width(self) -> int:
        """The size of a text's vector. `width` is that of a piece's state."""
        return self.dense_layers[-1][0] if self.dense else self.width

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
    given = named_as_bert(files.config())

    def number(name: str, default: float | None = None) -> Any:
        if not isinstance(value := given.get(name, default), int | float):
            raise hub.damaged(path, f"its {name} is {value!r:.40}, and no number")
        return value

    try:
        _require_supported(model, given)
        shape = Architecture(
            layers=int(number("num_hidden_layers")),
            width=int(number("hidden_size")),
            heads=int(number("num_attention_heads")),
            inner=int(number("intermediate_size")),
            activation=given.get("hidden_act", "gelu"),
            epsilon=float(number("layer_norm_eps", 1e-12)),
            pieces=int(number("vocab_size")),
            positions=int(number("max_position_embeddings")),
            first_position=0,
            kinds=int(number("type_vocab_size", 2)),
            commit=files.commit,
            family=given["model_type"],
        )._replace(**FAMILIES[given["model_type"]].settings(given))
    except AgrError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise hub.damaged(path, f"a setting is missing or of the wrong kind: {error}") from None
    reading = reading or read_sentence_model(files, shape.causal)
    if reading.left_out:
        log.warning(
            "hf:%s is read without its modules %r. After the pooling, only plain Dense layers with "
            "safetensors weights are applied.",
            model,
            ", ".join(reading.left_out),
        )
    unpooled = _unpooled(files, reading)
    return shape._replace(
        pooling=reading.pooling,
        prompt=reading.prompt,
        unpooled=unpooled,
        cls_position=unpooled,
        dense=" ".join(f"{layer.size}:{layer.activation}" for layer in reading.dense),
    )


def tokenizer_settings(files: hub.ModelFiles, reading: SentenceModel) -> hf_tokenizer.Settings:
    settings = hf_tokenizer.read_settings(files, reading.tokenizer_arguments)
    if not reading.lowercases:
        return settings
    steps = [{"type": "Lowercase"}, *filter(None, [settings.get("normalizer")])]
    return settings | {"normalizer": {"type": "Sequence", "normalizers": steps}}


def _unpooled(files: hub.ModelFiles, reading: SentenceModel) -> int:
    """How many leading pieces the pooling skips. As in sentence-transformers, it encodes the prompt alone."""
    if not reading.unpooled_text:
        return 0
    settings = tokenizer_settings(files, reading)
    ids = hf_tokenizer.built(settings).encode(reading.unpooled_text).ids
    return len(ids) - any(last in hf_tokenizer.special_ids(settings).values() for last in ids[-1:])


def _require_supported(model: str, given: dict[str, Any]) -> None:
    for key, value in unreadable_settings(given).items():
        choice = f"one of the families {', '.join(FAMILIES)}" if key == "model_type" else "a model without it"
        raise AgrError(
            f"hf:{model} has the {key} {value!r:.40}, an architecture that --encoder cannot read. "
            f"Choose {choice}, such as hf:{hub.EXAMPLE}."
        )
