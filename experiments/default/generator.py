"""The default model's generator: selecting first, the causal reward's worth, and the default's rationales.

Each corpus and seed fits one classifier, and every way to a rationale goes on from it, as `agr train` would.
"""

import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agr_jax.config import Config
from agr_jax.core.documents import Document
from agr_jax.core.masks import mask_of
from agr_jax.core.redaction import Redaction
from agr_jax.data.corpus import load_test
from agr_jax.data.spec import DataSpec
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
from experiments.common import samples, tallies
from experiments.common.experiment import ONE_SEED, THREE_SEEDS, UNTIMED, Experiment, Job
from experiments.common.markdown import mean_percent, percent, table
from experiments.common.results import Figures, Results
from experiments.common.samples import FILES


class Setup(NamedTuple):
    shares: Sequence[float] = ()  # at which it selects first; the first is timed
    ablated: float = 0  # the share at which each of TEACHERS is tried
    compared: int | None = None  # the test rows on which those are compared; None for all
    scored: int | None = None  # the test rows that are scored at all
    marks: tuple[str, ...] = ()  # a marked test set, if its own has no marks


CORPORA = {
    "banking77_10": Setup((0.2, 0.3, 0.5), 0.2),
    "tweets": Setup((0.3,), 0.3),
    "hotel_1000": Setup((0.2,), 0.2, 1000, marks=("hotel", "cleanliness")),
    "movies": Setup((0.2,)),
    "imdb": Setup(),
    "fever": Setup(scored=1500),
}
TEACHERS: dict[str, dict[str, Any]] = {
    "full": {},
    "sign": {"causal": False},
    "random": {"policy": "random"},
    "closed": {"guidance": False},
}
_TITLES = {"sign": "±1 alone", "random": "Random spans", "closed": "The closed form alone"}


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


def _every_way(job: Job, made: Path) -> Figures:
    corpus, seed, files = CORPORA[job.case], job.seed, FILES[job.case]
    train, test = (samples.located(file, made) for file in (files.train, files.test))
    start, found = time.perf_counter(), {}
    with opened(made / "run", Config(seed=seed, train_file=train, test_file=test), None, Loader()) as run:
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
        marked = samples.marked(*corpus.marks) if corpus.marks else examples
        if marked := [each for each in marked if each.rationale]:
            found["marks"] = _of_marks(explainer, marked)
    return found | ({} if job.options["untimed"] else {"seconds": seconds})


def _measure(job: Job) -> Figures:
    runtime.configure()
    with tempfile.TemporaryDirectory() as made:
        (samples.write_fever if job.case == "fever" else samples.write_files)(Path(made))
        return _every_way(job, Path(made))


def _at_share(results: Results, name: str, share: float, teacher: str = "full") -> list[dict[str, Any]]:
    return [run[f"{share} {teacher}"] for run in results.runs(name)]


def _selecting_first(results: Results) -> str:
    rows = [
        [
            f"{FILES[name].title}, at {share:.0%}",
            str(len(runs)),
            percent(runs, "accuracy", spread=True),
            *(percent(runs, key) for key in ("sparsity", "mask_probe", "length_probe")),
        ]
        for name, corpus in CORPORA.items()
        for share in corpus.shares
        if (runs := _at_share(results, name, share))
    ]
    return table(["", "Seeds", "Accuracy", "Selected", "Mask probe", "Length alone"], rows)


def _ways(results: Results) -> str:
    """The first seed's accuracy and time in each way."""
    rows = []
    for name, corpus in CORPORA.items():
        run = results.get(f"{name}-0")
        if corpus.shares and "seconds" in run:
            ways = {"default": run["default"], "selecting": run[f"{corpus.shares[0]} full"]}
            whole, first = (
                f"{percent([own], 'accuracy')} in {run['seconds'][way]:.0f} s" for way, own in ways.items()
            )
            players = percent(Results.of("default.accuracy").runs(f"{name}_share"), "score")
            rows.append([FILES[name].title, whole, f"{first}, from {corpus.shares[0]:.0%}", players])
    return table(["", "Read everything", "Select first", "Select first, with no pretrained model"], rows)


def _teachers(results: Results) -> str:
    def tallied(name: str, teacher: str) -> list[bootstrap.Tally]:
        corpus = CORPORA[name]
        each = (tallies.unpacked(run["tally"]) for run in _at_share(results, name, corpus.ablated, teacher))
        return [[counts[: corpus.compared] for counts in tally] for tally in each]

    def change(name: str, teacher: str) -> str:
        found = bootstrap.paired_test(tallied(name, "full"), tallied(name, teacher))
        return f"{100 * found.difference:+.1f} ({100 * found.low:+.1f} to {100 * found.high:+.1f})"

    rows = [
        [
            f"{FILES[name].title}, at {corpus.ablated:.0%}",
            mean_percent(map(bootstrap.value, tallied(name, "full")), spread=True),
            *(change(name, teacher) for teacher in _TITLES),
        ]
        for name, corpus in CORPORA.items()
        if corpus.ablated and results.runs(name)
    ]
    return table(["", "The full reward", *_TITLES.values()], rows)


def _marks(results: Results) -> str:
    def cell(found: Mapping[str, Any], rows: str, key: str) -> str:
        return " to ".join(percent([found[f"{way}_{rows}"]], key) for way in ("without", "with"))

    rows = []
    for name in CORPORA:
        for found in (run["marks"] for run in results.runs(name) if "marks" in run):
            differ = any(
                found[f"{way}_shown"]["texts"] < found["with_all"]["texts"] for way in ("without", "with")
            )
            for kind in ("all", "shown")[: 1 + differ]:
                own, title = (
                    found[f"with_{kind}"],
                    FILES[name].title if kind == "all" else "… those with a rationale",
                )
                scores = cell(found, kind, "auprc"), cell(found, kind, "f1"), percent([own], "f1_overlap")
                rows.append([title, f"{own['texts']:,}", *scores])
    return table(["", "Texts", "AUPRC", "Token F1", "F1 of the sentence of most overlap"], rows)


EXPERIMENT = Experiment(
    {name: THREE_SEEDS if corpus.shares else ONE_SEED for name, corpus in CORPORA.items()},
    _measure,
    {"ways": _ways, "selecting": _selecting_first, "teachers": _teachers, "marks": _marks},
    UNTIMED,
)
