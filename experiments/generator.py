"""The default model's generator: selecting first, the causal reward's worth, and the default's rationales.

    python -m experiments.generator [--notimed] [CORPUS[:SEED] ...]

Each corpus and seed fits one agent, and every way to a rationale goes on from it, as `agr train` would. The
same command resumes. It needs the corpora under AGR_DATA_DIR.
"""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from agr_jax.config import Config
from agr_jax.core.documents import Document
from agr_jax.core.masks import mask_of
from agr_jax.core.redaction import Redaction
from agr_jax.data.corpus import load_test
from agr_jax.data.spec import DataSpec, data_folder
from agr_jax.evaluation import bootstrap, comparison, mask_probe, metrics, rationale_scores
from agr_jax.inference import sufficient
from agr_jax.inference.decoders import Sufficient
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.inquiry import Inquiry
from agr_jax.inference.protocol import Documents
from agr_jax.inference.spans import by_evidence
from agr_jax.models.default.fitting import rankers
from agr_jax.training import runtime
from agr_jax.training.runs.default_run import DefaultRun
from agr_jax.training.runs.launch import opened
from agr_jax.training.runs.loader import Loader
from experiments import column_files, tallies
from experiments.generator_tables import CORPORA, FOLDER, TEACHERS, Corpus
from experiments.jobs import write_result
from experiments.samples import write_fever, write_files

_TIMED = flags.DEFINE_bool("timed", True, "Else no time is recorded, and the machine may do other work.")


def _of_labels(explainer: Explainer, config: Config, examples: Sequence[Document]) -> dict[str, Any]:
    explainer = replace(explainer, redaction=Redaction.of(config))
    results = [*explainer.predicted(examples)]
    counts = comparison.scored(explainer, results).tallies
    found: dict[str, Any] = {
        name: bootstrap.value(counts[name]) for name in counts.keys() & {"accuracy", "sparsity"}
    }
    if explainer.reads_whole:
        return found
    each = [result.of(0) for result in results]
    probes = mask_probe.scores([own.mask for own in each], np.array([own.choice for own in each]))
    return found | probes | {"tally": tallies.packed(counts["accuracy"])}


def _of_marks(explainer: Explainer, examples: Sequence[Document]) -> dict[str, Any]:
    """The rationales with and without the generator. Neutral tweets are marked whole, so AUPRC skips them."""
    documents, targets = Documents(examples), np.zeros(len(examples), int)
    logits, gold = (
        explainer.logits(documents)[:, 0],
        [mask_of(x.rationale or (), len(x.tokens)) for x in examples],
    )
    inquiry = Inquiry(explainer, documents, targets, logits, label=None)
    found, is_ranked = {}, np.array([each.label != "neutral" for each in examples])
    before = replace(explainer, ranker=by_evidence, sufficient=Sufficient())
    for name, own in (("without", before), ("with", explainer)):
        inquiry.reader = own  # Both share the inquiry's evidence, which takes most of the time.
        levels, masks, _ = sufficient.selected(inquiry)
        is_shown = np.array([*map(np.any, masks)])
        for rows, counted in (("all", np.ones_like(is_shown)), ("shown", is_shown)):
            marks = [each & is_counted for each, is_counted in zip(gold, counted, strict=True)]
            ranked = [each & is_counted for each, is_counted in zip(marks, is_ranked, strict=True)]
            scores = {"f1": metrics.token_scores(masks, marks)["f1"], "texts": int(counted.sum())}
            if explainer.paired:
                nearest = map(np.logical_and, map(rationale_scores.nearest_to_query, examples), counted)
                scores["f1_overlap"] = metrics.token_scores([*nearest], marks)["f1"]
            found[f"{name}_{rows}"] = scores | {"auprc": metrics.ranking_scores(levels, ranked)["auprc"]}
    return found


def _measured(corpus: Corpus, seed: int, made: Path) -> dict[str, Any]:
    files = {name: file.format(data=data_folder(), made=made) for name, file in corpus.files.items()}
    start, found = time.perf_counter(), {}
    with opened(made / "run", Config(seed=seed, **files), None, Loader()) as run:
        assert isinstance(run, DefaultRun)
        recipe, trial = run.fitted_agent()
    agent, config = recipe.blended(trial), recipe.config
    seconds = {"agent": time.perf_counter() - start}
    examples = load_test(DataSpec.of(config), recipe.facts.targets[0].classes)[: corpus.scored]
    lessons = None
    for share in corpus.shares:
        for teacher, changes in TEACHERS.items() if share == corpus.ablated else [("full", {})]:
            start = time.perf_counter()
            own = replace(recipe, config=config.replace(sparsity=share, decode="share", **changes))
            agent = own.blended(trial)
            lessons = lessons or rankers.lessons_for(own, agent)
            explainer = rankers.selecting_first(own, trial, agent, lessons).explainer
            seconds.setdefault("selecting", seconds["agent"] + time.perf_counter() - start)
            scored = examples[: None if teacher == "full" else corpus.compared]
            found[f"{share} {teacher}"] = _of_labels(explainer, config, scored)
    if not seed or not corpus.shares:
        start = time.perf_counter()
        explainer = rankers.with_ranker(recipe, trial).explainer
        seconds["default"] = seconds["agent"] + time.perf_counter() - start
        found["default"] = _of_labels(explainer, config, examples)
        marked = column_files.marked(*corpus.marks) if corpus.marks else examples
        if marked := [each for each in marked if each.rationale]:
            found["marks"] = _of_marks(explainer, marked)
    return found | ({"seconds": seconds} if _TIMED.value else {})


def main(arguments: Sequence[str]) -> None:
    runtime.configure()
    for name, _, given in (each.partition(":") for each in arguments[1:] or CORPORA):
        for seed in [int(given)] if given else range(3 if CORPORA[name].shares else 1):
            if not (file := FOLDER / f"{name}-{seed}.json").exists():
                with tempfile.TemporaryDirectory() as made:
                    (write_fever if name == "fever" else write_files)(Path(made))
                    write_result(file, _measured(CORPORA[name], seed, Path(made)))


if __name__ == "__main__":
    app.run(main)
