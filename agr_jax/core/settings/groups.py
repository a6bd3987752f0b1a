"""The settings that every method has. A method's own are in its file. Each is a flag of `agr train`."""

from dataclasses import dataclass
from typing import Any

from agr_jax.core.settings.fields import (
    NOT_NEGATIVE,
    POSITIVE,
    RATE,
    SEED,
    SHARE,
    FixedDict,
    Group,
    Optimizer,
    Range,
    number,
    setting,
    source,
)

DEFAULT_METHOD = "agent"  # what --method calls the default model, which is not the agent of the paper
NO_QUERY = "none"  # the value of --query_column that turns queries off
_COVERAGE = Range("above 0 and at most 1", lambda x: 0 < x <= 1)
_WINDOW = Range("16 or more", lambda x: x >= 16)


@dataclass(frozen=True)
class FileSettings(Group):
    """Where the examples are. "" is unset, and nothing set means the synthetic demo."""

    title = "Files and corpora"

    dataset: str = setting(
        "",
        "In place of a file: demo (synthetic), beer, beer_decorrelated, beer_small, hotel, movies or fever.",
    )
    aspect: str = setting(
        "",
        "The score to predict. Beer: appearance (the default), aroma, palate, taste, overall, or several "
        "with commas. Hotel: location (the default), service or cleanliness.",
    )
    data_dir: str = source(
        "Holds beer/, hotel/, movies/ and fever/. Default: $AGR_DATA_DIR, else the cache folder."
    )
    train_file: str = source("Your labelled texts: a CSV, TSV, JSON, Excel, Parquet or fastText file.")
    dev_file: str = source("Texts to check training on. Default: a tenth of each class of --train_file.")
    test_file: str = source("Texts for `agr evaluate` to score. Default: those that training held out.")
    text_column: str = source("The column of the texts, or several with commas. Default: found by its name.")
    label_column: str = source(
        "The column of the labels, or several with commas. Default: found by its name."
    )
    multi_label: bool = setting(
        None, "Each label is a yes-or-no target. Default: if rows have several.", may_change=True
    )
    rationale_column: str = source("The column of words that people marked, for scoring and for --supervise.")
    environment_column: str = source("The column of each row's environment, for --method=invrat.")
    query_column: str = source(
        f"A second text that is always read and never selected. Default: query, if it varies; or {NO_QUERY}."
    )
    header: bool = setting(
        True, "--noheader: a table has none, and its columns are 1, 2, ...", may_change=True
    )
    sheet: str = source("The sheet to read, in a workbook where several hold a table.")


@dataclass(frozen=True)
class TextSettings(Group):
    """How examples become the arrays that the networks read."""

    title = "Reading the texts"

    keep_overlap: bool = setting(False, "Keep training texts that are also in the dev or the test set.")
    ignore: tuple = setting((), "WORD,WORD: words or phrases that the model never sees, in any letter case.")
    redact: bool = setting(
        None,
        "Show the model only the kind of an e-mail address, key or long number. Default: on your own data.",
    )
    vectors: str = source("A GRU's word vectors: a file, or hf:MODEL. Default: they are learned.")
    max_length: int = setting(
        None,
        "Tokens read in training. Default: 256; 1024 for movies, fever and --decode=sufficient.",
        POSITIVE,
    )
    embedding_size: int = setting(100, "Size of learned embeddings, without --vectors.", POSITIVE)
    # Each target's label type, if Python gave numbers or booleans. It is filled in when a run starts.
    label_types: FixedDict = setting(FixedDict(), "", may_change=True)
    dev_examples: int = setting(1500, "Most dev texts that an evaluation reads.", POSITIVE)


@dataclass(frozen=True)
class EncoderSettings(Group):
    title = "The encoder"

    encoder: str = setting(
        "gru",
        "The network that reads a text: gru, or hf:MODEL[@REVISION] on the Hub or in a folder. "
        "Default: MiniLM for the default model, and gru for the other methods.",
    )
    finetune: str = setting(
        "auto",
        "Whether the default model trains its encoder too, which takes minutes. auto decides by the data.",
        choices=("auto", "yes", "no"),
    )
    frozen_layers: int = setting(
        None,
        "hf: the lowest layers that do not train, like the embeddings. Default: by the data.",
        NOT_NEGATIVE,
    )
    window: int = setting(
        None,
        "hf: the most pieces that are read at once. Default: the encoder's limit, and for the default "
        "model at most 256, or 112 for pairs.",
        _WINDOW,
    )
    sentences_apart: bool = setting(True, "hf: the generator reads each sentence by itself.")
    architecture: FixedDict = setting(FixedDict(), "")  # A transformer's is read when a run starts.
    hidden_size: int = setting(100, "GRU units a direction.", POSITIVE)
    dropout: float = setting(0.2, "Dropout before each linear head.", RATE)
    dtype: str = setting(
        "float32",
        "The type of the encoder's matrix products. Default: float32 for a GRU, and auto for a transformer. "
        "auto is bfloat16 in the training steps of a device that has it, and also where the default model "
        "reads on such a CPU.",
        choices=("float32", "bfloat16", "auto"),
    )
    precision: str = setting(
        "default",
        "highest keeps training steps in full float32. Otherwise a GPU uses TF32, and a TPU bfloat16.",
        choices=("default", "highest"),
    )

    @property
    def pretrained_model(self) -> str:
        """The model that --encoder names after `hf:`, or "" for any other encoder."""
        return self.encoder.removeprefix("hf:") if self.encoder.startswith("hf:") else ""


@dataclass(frozen=True)
class MethodSettings(Group):
    """Which method, and the weights of its loss."""

    title = "The method"

    method: str = setting(
        None,
        "agent (the default model), agr, a rival such as fr, or package.module:NAME. Default: agent on your "
        "own data; agr on a --dataset, or with a flag that the default model lacks, such as --steps.",
    )
    preset: str = setting("", "Train with the method's published settings.", choices=("", "paper"))
    sparsity: float = number(
        0.2,
        "Select this share of the tokens first, and give the label from those alone. Default: 0.2 on a "
        "--dataset (0.12 on fever). On your own data, the label comes from the whole text.",
        SHARE,
    )
    target_sparsity: str = setting("", "NAME=SHARE,...: in place of --sparsity, for some of several targets.")
    competition: float = number(
        None, "Weight of the sections, in which topics compete for tokens. Default: by the data and encoder."
    )
    section_steps: int = setting(
        None, "Steps of the model that finds each target's sections. Default: by the data.", POSITIVE
    )
    lambda_sparsity: float = number(1.0, "λ1, the weight of the sparsity term of Ω.")
    lambda_continuity: float = number(1.0, "λ2, the weight of the continuity term of Ω.")
    omega: str = setting(
        "batch",
        "Ω over the batch, for each text, or as the paper prints it (for each text, switches summed).",
        choices=("batch", "text", "printed"),
    )
    method_weight: float = number(1.0, "Weight of the term that sets a rival method apart.")
    supervise: float = setting(
        0.0, "Give 1 to learn from the words that people marked too. It weighs that loss.", NOT_NEGATIVE
    )
    corrections_file: str = source(
        "Rows that the default model must get right. They replace rows of the same text."
    )


@dataclass(frozen=True)
class TrainingSettings(Group):
    title = "Training"

    seed: int = setting(0, "Seeds the weights, the batches and every draw.", SEED, traced=True)
    steps: int = setting(
        None, "Steps of training the generator. Default: by the data.", POSITIVE, may_change=True
    )
    epochs: float = setting(
        None, "Passes over the data, in place of --steps. Default: by the data.", POSITIVE, may_change=True
    )
    balanced_epochs: bool = setting(False, "An epoch has as many rows of each class as the rarest has.")
    class_weight: str = setting("", "Count a rare class as much as a common one.", choices=("", "balanced"))
    skew_predictor: int = setting(
        0, "A stress test: the predictor first trains on first sentences, for this many steps.", NOT_NEGATIVE
    )
    skew_generator: int = setting(
        0, "A stress test: the generator first learns to leak the label, for this many steps.", NOT_NEGATIVE
    )
    schedule_steps: int = setting(None, "Length of schedules. Default: the first --steps.", POSITIVE)
    batch_size: int = setting(
        None, "Texts in a step, over all devices. Default: 8 to 64, by their length.", POSITIVE
    )
    learning_rate: float = number(1e-3, "Adam's rate in joint training.", POSITIVE)
    encoder_learning_rate: float = number(
        None, "hf: the peak rate of a pretrained encoder, in every stage. Default: by its size.", POSITIVE
    )
    # The `optimizer=` of `train`. A folder holds no code, so it records only whether there was one.
    optimizer: Optimizer = setting(False, "")
    averaging: float = number(0.99, "Decay of the weight average that is evaluated; 0 for none.", RATE)
    eval_every: int = setting(250, "Steps between evaluations and saves.", POSITIVE, may_change=True)
    tensorboard: bool = setting(False, "Also log to TensorBoard (an extra).", may_change=True)


@dataclass(frozen=True)
class DecoderSettings(Group):
    title = "From scores to rationales"

    decode: str = setting(
        None,
        "sufficient: each text gets as much as its label needs. share: all texts together get --sparsity. "
        "Default: share with --sparsity, --dataset or --preset, else sufficient.",
        choices=("sufficient", "share"),
    )
    coverage: float = setting(
        0.95, "Share of ordinary texts on which the model does not abstain.", _COVERAGE, may_change=True
    )
    unit: str = setting(
        "token",
        "What a rationale is made of. Default: token, or sentence for the default model on long pairs.",
        choices=("token", "sentence"),
    )
    switch_cost: float = number(None, "κ, the decoder's cost of a span's edge. Default: by text length.")
    sentence_discount: float = number(0.75, "Share of κ that is waived at the end of a sentence.", RATE)
    centring: float = number(0.5, "Share of each text's own high logit that the decoder takes off.", RATE)


@dataclass(frozen=True)
class AgentSettings(Group):
    """The settings of the agent: the full-text classifier that is trained before the players."""

    title = "The agent, which trains first"

    warm_start: bool = setting(False, "Start the encoders from a pretrained full-text classifier.")
    agent_steps: int = setting(None, "Steps of the agent, and of the judge. Default: by the data.", POSITIVE)
    agent_learning_rate: float = number(2e-3, "The agent's first rate; it decays to 0.", POSITIVE)
    agent_hiding: float = number(0.4, "Share of blocks hidden in half of the agent's examples.", RATE)
    agent_from: str = source(
        "Start from the agent of this run or saved model. On other data, from its encoder."
    )


class Settings(EncoderSettings, MethodSettings, TrainingSettings, DecoderSettings, AgentSettings):
    """What a method may count on finding in the Config that it is given."""

    options: Any  # the method's own settings, by name
    own_encoder: Any = None  # the Encoder class of a method that brings one
