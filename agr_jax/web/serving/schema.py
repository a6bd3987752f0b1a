"""What the server takes and gives, and its limits."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MOST_BYTES = 2**20  # A request may have this many bytes, since it is held whole in memory.
MOST_TEXTS = 256  # A request may have this many texts, since its answers are held in memory too.
MOST_SECONDS = 60  # A request's body must arrive within this time, so that a stalled client is let go.


class Texts(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    texts: list[str] = Field(description=f"Over {MOST_TEXTS} get the status 413.")
    queries: list[str] | str | None = Field(
        None, description="For a model of pairs: one for each text, or for all."
    )
    target: str | None = Field(None, description="Of a model with several: answer for this one alone.")
    coverage: float | None = Field(None, gt=0, le=1, description="The share of ordinary texts to answer.")


class TextsToExplain(Texts):
    label: str | int | None = Field(
        None, description="Give the evidence for this class, whatever was predicted."
    )
    versus: str | int | None = Field(None, description="Give the evidence against this class alone.")
    unit: Literal["token", "sentence"] | None = None
    decode: Literal["sufficient", "share"] | None = None
    sparsity: float | None = Field(None, gt=0, le=1, description="The share of all tokens to select.")
    calibrate: Literal["dev", "input"] = "dev"


class Chance(BaseModel):
    label: str
    probability: float | None = Field(description="It is null if the model gives only scores or labels.")


class Span(BaseModel):
    """Offsets count Unicode's code points."""

    start: int
    end: int
    text: str


class Flip(BaseModel):
    spans: list[Span]
    label: str


class Verdict(Chance):
    threshold: float | None = None
    runner_up: Chance | None = None


class Reasons(Verdict):
    mask: list[int]
    scores: list[float]
    spans: list[Span]
    predicted: str | None = None
    evidence: list[float] | None = None
    against: list[Span] | None = None
    no_evidence: bool | None = Field(
        None, description="Nothing pointed to another class. The label rests on that, so `spans` is empty."
    )
    alone: float | None = None
    without: float | None = None
    flip: Flip | None = None


class _OfText(BaseModel):
    familiarity: float | None = None
    abstain: bool | None = None


class _OfExplainedText(_OfText):
    text: str
    tokens: list[str]
    query: str | None = None


class Prediction(Verdict, _OfText):
    pass


class PredictionOfTargets(_OfText):
    labels: list[str] | None = None
    targets: dict[str, Verdict]


class Record(Reasons, _OfExplainedText):
    pass


class RecordOfTargets(_OfExplainedText):
    labels: list[str] | None = None
    targets: dict[str, Reasons]


class Predictions(BaseModel):
    results: list[Prediction | PredictionOfTargets]


class Records(BaseModel):
    results: list[Record | RecordOfTargets]


class About(BaseModel):
    targets: dict[str, list[str]] = Field(description='The classes of each. A single label has the name "".')
    multi_label: bool
    paired: bool


class Health(BaseModel):
    status: Literal["ready"]


class Refusal(BaseModel):
    detail: str
