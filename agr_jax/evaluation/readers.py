"""What two other readers, the judge and TF-IDF, make of a text and of its rationale."""

import logging
from collections.abc import Sequence
from itertools import compress

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.data.batching import Texts
from agr_jax.data.corpus import load_corpus
from agr_jax.data.examples import Example
from agr_jax.data.formats.streams import sha256
from agr_jax.data.spec import training_paths
from agr_jax.evaluation.judge import judge_of
from agr_jax.inference.loaded import LoadedRun
from agr_jax.linear.tfidf import Tfidf
from agr_jax.store.array_file import ArrayFile
from agr_jax.tasks.several import columns_of

log = logging.getLogger("agr_jax")


def _stored(run: LoadedRun, file: ArrayFile) -> Tfidf:
    model = Tfidf(**file.read())
    return model if run.target is None else model.only(columns_of(run.facts.sizes.targets)[run.target])


def baseline_of(run: LoadedRun) -> Tfidf | None:
    """A folder of format 1 has none, so it is fitted again if the training files are as they were."""
    if run.folder.format_version() > 1:
        return _stored(run, run.folder.baseline)
    try:
        spec = run.spec.resolved()
        if not run.from_lists and {*map(sha256, training_paths(spec))} <= {*run.facts.sources.values()}:
            train = load_corpus(spec, run.config.keep_overlap).train
            labels = run.task.encode([each.label for each in train], run.facts.classes)
            if run.task.counts(labels[labels >= 0]) == run.facts.class_counts:
                return Tfidf.fit((each.tokens for each in train), labels)
    except AgrError as error:
        log.debug("%s", error)
    log.info("There is no TF-IDF baseline: this folder has none, and its training data is not at hand.")
    return None


def verdicts(
    run: LoadedRun, examples: Sequence[Example], texts: Texts, masks: Sequence[np.ndarray]
) -> dict[tuple[str, str], np.ndarray]:
    """[N, C] probabilities, by reader and by what it was shown. `random` has the rationale's size."""
    random = np.random.default_rng(0)
    parts = {"rationale": masks, "random": [random.permutation(mask) for mask in masks]}
    judge, counts = judge_of(run), run.facts.class_counts
    found = {
        ("judge", view): run.task.probabilities(judge.predict(texts, shown), counts)
        for view, shown in (parts | {"text": None, "rest": [~mask for mask in masks]}).items()
    }
    if baseline := baseline_of(run):
        found["baseline", "text"] = baseline.probabilities(
            each.query_tokens + each.tokens for each in examples
        )
        for view, shown in parts.items():
            words = (
                [*each.query_tokens, *compress(each.tokens, mask)]
                for each, mask in zip(examples, shown, strict=True)
            )
            found["baseline", view] = baseline.probabilities(words)
    if run.facts.sizes.paired:
        of_query = _stored(run, run.folder.query_baseline)
        found["baseline", "query"] = of_query.probabilities(each.query_tokens for each in examples)
    return found
