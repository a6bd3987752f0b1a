"""Adds rows and a class to a model of Tweets, and holds two models' ONNX graphs against the library."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import agr_jax
from agr_jax.api.model import model_of
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import read_snapshot
from experiments.common import commands, samples
from experiments.common.experiment import NO_SEEDS, Experiment, Job
from experiments.common.markdown import table
from experiments.common.results import Figures, Results

_NEW = 100  # This many bank queries are added, as a new class.
_EXPORTED = 300  # A graph is compared with the library on this many texts.


def _seconds(run: Path, rows: samples.Labelled, *flags: str) -> float:
    """Of `agr train` on the rows."""
    file = samples.write_csv(run.with_suffix(".csv"), rows)
    return float(commands.cold_fit(run, f"--train_file={file}", *flags)["seconds"])


def _accuracy(run: Path, rows: Sequence[Sequence[str]]) -> float:
    texts, labels = zip(*rows, strict=True)
    return float(np.mean(np.equal(agr_jax.load(run).predict(texts), labels)))


def _differences(run: Path, texts: Sequence[str]) -> dict[str, Any]:
    """The library is given the tokenizer's words, and multiplies in float32."""
    import onnxruntime
    from tokenizers import Tokenizer

    snapshot = read_snapshot(RunFolder(run))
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


def _measure(job: Job) -> Figures:
    first, second, banking = (job.folder / name for name in ("first", "second", "banking"))
    rest, held = samples.tweets()
    examples = samples.banking("train_10.csv")
    queries = [text for text, _ in samples.banking("test.csv.gz")[::10]]
    added = [(text, "banking") for text, _ in examples[::7][:_NEW]]
    unseen = [(text, "banking") for text in queries]
    first_seconds = _seconds(first, rest)
    second_seconds = _seconds(second, rest + added, f"--agent_from={first}")
    _seconds(banking, examples)
    runs = {
        "The first run": [first_seconds, _accuracy(first, held), 0],
        "From it, with the new class": [second_seconds, _accuracy(second, held), _accuracy(second, unseen)],
    }
    graphs = {
        "Banking77, frozen": _differences(banking, queries[:_EXPORTED]),
        "Tweets, fine-tuned": _differences(first, [text for text, _ in held[:_EXPORTED]]),
    }
    return {"new_rows": runs, "onnx": graphs}


def _new_rows(results: Results) -> str:
    found = results.one("tweets")["new_rows"]
    rows = [
        [title, f"{seconds:.0f}", *(f"{100 * each:.1f}" for each in scores)]
        for title, (seconds, *scores) in found.items()
    ]
    return table(["", "Seconds", "Accuracy on tweets", "On the new class"], rows)


def _onnx(results: Results) -> str:
    rows = [
        [title, f"{own['probabilities']:.0e}", f"{own['median']:.0e}", f"{100 * own['within']:.0f}%"]
        for title, own in results.one("tweets")["onnx"].items()
    ]
    header = "Probabilities, most", "A text's evidence, median", "Texts within 1e-3"
    return table(["", *header], rows)


EXPERIMENT = Experiment({"tweets": NO_SEEDS}, _measure, {"new_rows": _new_rows, "onnx": _onnx})
