"""Times the default beside its peers, in one run: a fit from a cold process, `predict`, and `explain`.

    python -m experiments.agent_speed

It needs the `benchmark` extra, and the corpora under AGR_DATA_DIR. Run it alone.
"""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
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
from agr_jax.training import runtime
from experiments.agent_tables import FOLDER
from experiments.commands import finished
from experiments.jobs import write_result
from experiments.samples import columns, hotel_rows

_REPEATS, _WINDOW = 3, 256
_QUERIES, _REVIEWS, _BATCHES = 600, 40, {"short": 32, "long": 4}  # small batches have little padding
_READING = "import csv, sys; texts, labels = zip(*list(csv.reader(open(sys.argv[1])))[1:])\n"
_FITS = {
    "ours": "import agr_jax; agr_jax.RationaleClassifier().fit(texts, labels).predict(texts[:1])",
    "peer": f"""from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
encoder = SentenceTransformer("{EXAMPLE}")
LogisticRegression(C=100).fit(encoder.encode(list(texts)), labels).predict(encoder.encode(texts[:1]))""",
}

Reader = Callable[[Sequence[str]], Any]


def _fits(file: Path) -> dict[str, float]:
    """Seconds to the first answer. Ours starts with an empty compilation cache each time."""

    def seconds(program: str) -> float:
        with tempfile.TemporaryDirectory() as cache:
            return finished(Path.cwd(), Path(cache), "-c", _READING + program, str(file)).seconds

    rounds = [[*map(seconds, _FITS.values())] for _ in range(_REPEATS)]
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
        parts = (np.array_split(ids, math.ceil(len(ids) / _WINDOW)) for ids in encoded)
        windows = sorted(chain.from_iterable(parts), key=len)
        for batch in (windows[start : start + size] for start in range(0, len(windows), size)):
            ids = np.array([np.pad(window, (0, len(batch[-1]) - len(window))) for window in batch])
            session.run(None, {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids})

    return {
        "onnx": by_onnx,
        "torch": partial(SentenceTransformer(EXAMPLE, device="cpu").encode, batch_size=size),
    }


def rates(readers: dict[str, Reader], texts: Sequence[str]) -> dict[str, float]:
    """Texts a second. The readers take turns, so that a slow spell of the machine touches all."""
    found: dict[str, list[float]] = {name: [] for name in readers}
    for part in (texts[:20], *[texts] * _REPEATS):
        for name, read in readers.items():
            start = time.perf_counter()
            read(part)
            found[name].append(len(part) / (time.perf_counter() - start))
    return {name: statistics.median(own[1:]) for name, own in found.items()}


def main() -> None:
    banking, tokenizer = data_folder() / "banking77", _tokenizer()
    found: dict[str, Any] = {"cores": len(runtime.cores())}
    found |= {f"fit_{rows}": _fits(banking / f"train_{rows}.csv") for rows in (5, 10)}
    reviews = [row for row in hotel_rows() if len(tokenizer.encode(row["text"]).ids) <= _WINDOW]
    tasks: dict[str, Any] = {
        "short": (columns(banking / "train_10.csv"), columns(banking / "train.csv.gz")[0][::16][:_QUERIES]),
        "long": (
            [[row[name] for row in reviews[-100:]] for name in ("text", "label")],
            [row["text"] for row in reviews[:_REVIEWS]],
        ),
    }
    for name, (rows, texts) in tasks.items():
        model = agr_jax.RationaleClassifier().fit(*rows).model_
        ours: dict[str, Reader] = {"predict": model.predict, "explain": model.explain}
        ours["select"] = partial(model.explain, sparsity=0.2)
        found[name] = rates(ours | peers(_BATCHES[name]), texts)
    write_result(FOLDER / "speed.json", found)
    print(found)


if __name__ == "__main__":
    main()
