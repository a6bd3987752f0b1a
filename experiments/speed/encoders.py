"""Times each encoder of the default model beside PyTorch."""

from collections.abc import Sequence

from agr_jax.data.spec import data_folder
from experiments.common import pretrained
from experiments.common.experiment import NO_SEEDS, Experiment, Job
from experiments.common.markdown import table
from experiments.common.pretrained import ENCODERS, Pretrained
from experiments.common.results import Figures, Results
from experiments.common.samples import columns, hotel_rows
from experiments.speed.default import BATCHES, WINDOW
from experiments.speed.turns import Reader, rates

_QUERIES = 128  # Speed is measured on this many short texts.
_REVIEWS = 40  # It is also measured on this many long ones.


def _by_torch(model: str, prompt: str) -> dict[str, Reader]:
    """For each kind of text, PyTorch's float32 states, in batches of texts that are sorted by length."""
    import torch
    import transformers

    network = transformers.AutoModel.from_pretrained(model, dtype=torch.float32)
    tokenizer, network.config.use_cache = transformers.AutoTokenizer.from_pretrained(model), False

    def reader(size: int) -> Reader:
        @torch.inference_mode()
        def read(texts: Sequence[str]) -> None:
            each = sorted(tokenizer([prompt + text for text in texts])["input_ids"], key=len)
            for start in range(0, len(each), size):
                network(**tokenizer.pad({"input_ids": each[start : start + size]}, return_tensors="pt"))

        return read

    return {kind: reader(size) for kind, size in BATCHES.items()}


def _measure(job: Job) -> Figures:
    """Texts a second, from the raw text on. Each review fits one window."""
    model = ENCODERS[job.case]
    start = Pretrained(encoder=f"hf:{model}", window=WINDOW)
    reviews = [row["text"] for row in hotel_rows()[: 2 * _REVIEWS] if len(row["text"].split()) <= 200]
    queries = columns(data_folder() / "banking77" / "train.csv.gz")[0][::16]
    texts = {"short": queries[:_QUERIES], "long": reviews[:_REVIEWS]}

    def ours(texts: Sequence[str]) -> None:
        start.encoder.read(start.pieces(texts))

    peers = _by_torch(model, start.prompt)
    return {kind: rates({"ours": ours, "torch": peers[kind]}, texts[kind]) for kind in texts}


def _table(results: Results) -> str:
    def cell(own: dict[str, float]) -> str:
        return f"{own['ours']:.1f} against {own['torch']:.1f} ({own['ours'] / own['torch']:.2f}×)"

    rows = [
        [pretrained.title(encoder), cell(run["short"]), cell(run["long"])]
        for encoder in ENCODERS
        if (run := results.get(encoder))
    ]
    return table(["Encoder", "Bank queries a second", "Hotel reviews a second"], rows)


EXPERIMENT = Experiment(dict.fromkeys(ENCODERS, NO_SEEDS), _measure, {"encoders_speed": _table})
