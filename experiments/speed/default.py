"""Times the default model beside its peers: a fit from a cold process, `predict`, and `explain`."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import agr_jax
from agr_jax.core.text.hub import EXAMPLE
from agr_jax.data.spec import data_folder
from experiments.common import commands
from experiments.common.experiment import NO_SEEDS, Experiment, Job
from experiments.common.markdown import table
from experiments.common.results import Figures, Results
from experiments.common.samples import columns, hotel_rows
from experiments.speed.turns import REPEATS, Reader, rates

WINDOW = 256  # This is the default model's window.
BATCHES = {"short": 32, "long": 4}  # The peers read batches of these sizes, which have little padding.
_QUERIES = 600  # The case `short` reads this many bank queries.
_REVIEWS = 40  # The case `long` reads this many hotel reviews, each of which fits one window.
_READ = {"short": "Banking77's queries", "long": "Hotel reviews"}
_FITTED = {"fit_5": 5, "fit_10": 10}  # Banking77's rows for each class
_READING = "import csv, sys; texts, labels = zip(*list(csv.reader(open(sys.argv[1])))[1:])\n"
_FITS = {
    "ours": "import agr_jax; agr_jax.RationaleClassifier().fit(texts, labels).predict(texts[:1])",
    "peer": f"""from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
encoder = SentenceTransformer("{EXAMPLE}")
LogisticRegression(C=100).fit(encoder.encode(list(texts)), labels).predict(encoder.encode(texts[:1]))""",
}


def _fits(file: Path) -> dict[str, float]:
    """Seconds to the first answer. Ours starts with an empty compilation cache each time."""

    def seconds(program: str) -> float:
        return commands.cold("-c", _READING + program, str(file)).seconds

    rounds = [[*map(seconds, _FITS.values())] for _ in range(REPEATS)]
    return dict(zip(_FITS, np.median(rounds, axis=0).tolist(), strict=True))


def _tokenizer() -> Any:
    tokenizer = Tokenizer.from_file(hf_hub_download(EXAMPLE, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def peers(size: int) -> dict[str, Reader]:
    """They only encode, in batches of texts that are sorted by length."""
    import onnxruntime
    from sentence_transformers import SentenceTransformer

    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokenizer = _tokenizer()

    def by_onnx(texts: Sequence[str]) -> None:
        encoded = (each.ids for each in tokenizer.encode_batch(texts))
        parts = (np.array_split(ids, math.ceil(len(ids) / WINDOW)) for ids in encoded)
        windows = sorted(chain.from_iterable(parts), key=len)
        for batch in (windows[start : start + size] for start in range(0, len(windows), size)):
            ids = np.array([np.pad(window, (0, len(batch[-1]) - len(window))) for window in batch])
            session.run(None, {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids})

    return {
        "onnx": by_onnx,
        "torch": partial(SentenceTransformer(EXAMPLE, device="cpu").encode, batch_size=size),
    }


def _measure(job: Job) -> Figures:
    banking, tokenizer = data_folder() / "banking77", _tokenizer()
    if job.case in _FITTED:
        return _fits(banking / f"train_{_FITTED[job.case]}.csv")
    rows: Any
    texts: Sequence[str]
    if job.case == "short":
        rows = columns(banking / "train_10.csv")
        texts = columns(banking / "train.csv.gz")[0][::16][:_QUERIES]
    else:
        reviews = [row for row in hotel_rows() if len(tokenizer.encode(row["text"]).ids) <= WINDOW]
        rows = [[row[name] for row in reviews[-100:]] for name in ("text", "label")]
        texts = [row["text"] for row in reviews[:_REVIEWS]]
    model = agr_jax.RationaleClassifier().fit(*rows).model_
    ours: dict[str, Reader] = {"predict": model.predict, "explain": model.explain}
    ours["select"] = partial(model.explain, sparsity=0.2)
    return rates(ours | peers(BATCHES[job.case]), texts)


def _table(results: Results) -> str:
    def part(corner: str, titles: Mapping[str, str], headings: Mapping[str, str]) -> str:
        rows = [
            [title, *(f"{found[key]:.1f}" for key in headings)]
            for case, title in titles.items()
            if (found := results.get(case))
        ]
        return table([corner, *headings.values()], rows)

    readers = {
        "predict": "`predict`",
        "onnx": "ONNX Runtime",
        "torch": "PyTorch",
        "select": "`explain(sparsity=0.2)`",
        "explain": "`explain`",
    }
    fitters = {"ours": "The default", "peer": "sentence-transformers and logistic regression"}
    fits = {case: f"Banking77, {rows} rows a class" for case, rows in _FITTED.items()}
    return part("Texts a second", _READ, readers) + "\n\n" + part("Seconds to fit and answer", fits, fitters)


EXPERIMENT = Experiment(dict.fromkeys([*_FITTED, *_READ], NO_SEEDS), _measure, {"agent_speed": _table})
