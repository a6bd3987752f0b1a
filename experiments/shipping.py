"""Adds rows and a class to a model of Tweets, and holds both models' ONNX graphs against the library.

    python -m experiments.shipping

It needs the `onnx` extra, onnxruntime, and the corpora under AGR_DATA_DIR. Run it alone. It resumes.
"""

import csv
import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import agr_jax
from agr_jax.api.model import model_of
from agr_jax.data.spec import data_folder
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import read_snapshot
from experiments.commands import finished
from experiments.jobs import RESULTS, write_result
from experiments.markdown import table
from experiments.samples import columns, tweet_rows

_FILE, _WORKDIR = RESULTS / "agent" / "shipping.json", Path("runs/shipping")
_NEW, _EXPORTED = 100, 300  # rows


def _seconds(name: str, rows: Sequence[Sequence[str]], *flags: str) -> float:
    """Of `agr train` in a new process, with an empty compilation cache."""
    folder, file, record = (_WORKDIR.absolute() / f"{name}{ending}" for ending in ("", ".csv", ".json"))
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        with file.open("w", encoding="utf-8", newline="") as written:
            csv.writer(written).writerows([("text", "label"), *rows])
        command = "-m", "agr_jax", "train", f"--workdir={folder}", f"--train_file={file}", *flags
        with tempfile.TemporaryDirectory() as cache:
            record.write_text(str(finished(Path.cwd(), Path(cache), *command).seconds))
    return float(record.read_text())


def _accuracy(name: str, rows: Sequence[Sequence[str]]) -> float:
    texts, labels = zip(*rows, strict=True)
    return float(np.mean(np.equal(agr_jax.load(_WORKDIR / name).predict(texts), labels)))


def _differences(name: str, texts: Sequence[str]) -> dict[str, Any]:
    """The library is given the tokenizer's words, and multiplies in float32."""
    import onnxruntime
    from tokenizers import Tokenizer

    snapshot = read_snapshot(RunFolder(_WORKDIR / name))
    with tempfile.TemporaryDirectory() as folder:
        model_of(snapshot, None).save(folder, "onnx")
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
        encoded = Tokenizer.from_file(f"{folder}/tokenizer.json").encode_batch(texts)
    inputs = {"input_ids": [x.ids for x in encoded], "attention_mask": [x.attention_mask for x in encoded]}
    probabilities, evidence = session.run(None, inputs)
    owners = [np.array([0 if word is None else word + 1 for word in each.word_ids]) for each in encoded]
    by_word = [np.bincount(whose, own)[1:] for whose, own in zip(owners, evidence, strict=True)]
    words = [
        [text[start:end] for start, end in filter(None, map(each.word_to_chars, range(len(own))))]
        for text, each, own in zip(texts, encoded, by_word, strict=True)
    ]
    model = model_of(replace(snapshot, description=snapshot.description | {"precision": "highest"}), None)
    each = zip(by_word, model.explain(words), strict=True)
    gaps = [np.abs(own - record["evidence"]).max(initial=0) for own, record in each]
    return {
        "probabilities": np.abs(probabilities - model.predict_proba(texts)).max(),
        "median": np.median(gaps),
        "within": np.mean(np.less(gaps, 1e-3)),
    }


def new_rows() -> str:
    found = json.loads(_FILE.read_text())["new_rows"]
    rows = [
        [title, f"{seconds:.0f}", *(f"{100 * each:.1f}" for each in scores)]
        for title, (seconds, *scores) in found.items()
    ]
    return table(["", "Seconds", "Accuracy on tweets", "On the new class"], rows)


def onnx() -> str:
    rows = [
        [title, f"{own['probabilities']:.0e}", f"{own['median']:.0e}", f"{100 * own['within']:.0f}%"]
        for title, own in json.loads(_FILE.read_text())["onnx"].items()
    ]
    header = "Probabilities, most", "A text's evidence, median", "Texts within 1e-3"
    return table(["", *header], rows)


def main() -> None:
    _WORKDIR.mkdir(parents=True, exist_ok=True)
    tweets, banking = [(row["text"], row["sentiment"]) for row in tweet_rows()], data_folder() / "banking77"
    held, rest = tweets[: len(tweets) // 10], tweets[len(tweets) // 10 :]
    examples, queries = columns(banking / "train_10.csv"), columns(banking / "test.csv.gz")[0][::10]
    added, unseen = ([(text, "banking") for text in each] for each in (examples[0][::7][:_NEW], queries))
    first = _seconds("first", rest)
    second = _seconds("second", rest + added, f"--agent_from={_WORKDIR / 'first'}")
    _seconds("banking", [*zip(*examples, strict=True)])
    runs = {
        "The first run": [first, _accuracy("first", held), 0],
        "From it, with the new class": [second, _accuracy("second", held), _accuracy("second", unseen)],
    }
    graphs = {
        "Banking77, frozen": _differences("banking", queries[:_EXPORTED]),
        "Tweets, fine-tuned": _differences("first", [text for text, _ in held[:_EXPORTED]]),
    }
    write_result(_FILE, {"new_rows": runs, "onnx": graphs})
    print(new_rows(), onnx(), sep="\n\n")


if __name__ == "__main__":
    main()
