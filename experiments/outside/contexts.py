"""Sets `agr_jax.cite` beside ContextCite's recipe and leaving one sentence out, with flan-t5 on XQuAD."""

import gzip
import json
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler

import agr_jax
from agr_jax.core.documents import shortened
from agr_jax.data.spec import data_folder
from agr_jax.models.outside.answers import Answers
from agr_jax.models.outside.checks import log_probabilities
from agr_jax.models.outside.citation import parts_of
from agr_jax.models.outside.language_model import LanguageModel
from experiments.common.experiment import NO_SEEDS, Experiment, Job
from experiments.common.markdown import table
from experiments.common.results import Figures, Results
from experiments.outside import by_text
from experiments.outside.by_text import interval

MODEL = "google/flan-t5-small"
_QUESTIONS, _ROOM = 100, 500  # the pieces for a context and its question, of a window of 512
_OUR_CALLS, _DRAWS, _LASSO = (32, 16), 64, 0.01

Reader = Callable[[np.ndarray], np.ndarray]  # from [M, S] masks of sentences to log-probabilities


class Task(NamedTuple):
    context: str
    question: str
    place: int  # of the first character of people's answer


def tasks(size: Callable[[str], int]) -> Iterator[Task]:
    """In a fixed random order. Paragraphs of other articles are put around the right one while they fit."""
    with gzip.open(data_folder() / "xquad" / "xquad.en.json.gz") as file:
        paragraphs = [(own["title"], each) for own in json.load(file)["data"] for each in own["paragraphs"]]
    sizes, draws = {each["context"]: size(each["context"]) for _, each in paragraphs}, random.Random(0)
    for title, paragraph in draws.sample(paragraphs, len(paragraphs)):
        asked, right = draws.choice(paragraph["qas"]), paragraph["context"]
        chosen, left = [right], _ROOM - size(asked["question"]) - sizes[right]
        for other, each in draws.sample(paragraphs, len(paragraphs)):
            if other != title and sizes[each["context"]] <= left:
                chosen.insert(draws.randint(0, len(chosen)), each["context"])
                left -= sizes[each["context"]]
        if left >= 0:
            context = "\n\n".join(chosen)
            yield Task(context, asked["question"], context.index(right) + asked["answers"][0]["answer_start"])


def by_context_cite(read: Reader, sentences: int, pieces: int) -> np.ndarray:
    """Cohen-Wang et al. (2024): a lasso from random halves to the answer's log-odds, by piece."""
    masks = np.random.default_rng(0).random((_DRAWS, sentences)) < 0.5
    logs, scaler = read(masks), StandardScaler().fit(masks)
    log_odds = logs - np.log(-np.expm1(logs.clip(max=-1e-9)))
    return Lasso(_LASSO).fit(scaler.transform(masks), log_odds / pieces).coef_ / scaler.scale_  # type: ignore[no-any-return]


def _scores(model: LanguageModel, _: int, task: Task) -> dict[str, float]:
    answer, (context, offsets) = model.answer(task.context, task.question), parts_of(task.context)
    answers = Answers(
        partial(model.log_probabilities, question=task.question, answer=answer), log_probabilities
    )

    def read(masks: Any) -> np.ndarray:
        return answers(shortened(context, offsets, mask) for mask in masks)

    count = len(offsets)
    whole, *without = read(~np.eye(count + 1, count, -1, bool))
    rankings = {
        f"Ours, {n} calls": np.array(agr_jax.cite(answers, context, calls=n).evidence) for n in _OUR_CALLS
    }
    rankings[f"ContextCite, {_DRAWS} calls"] = by_context_cite(read, count, len(model.pieces(answer)))
    rankings["Leaving one out"] = whole - np.array(without)
    found: dict[str, float] = {"sentences": count}
    for name, ranking in rankings.items():
        order = np.argsort(-ranking, kind="stable")
        found |= {f"{name}: top {k}": whole - read([np.argsort(order) >= k])[0] for k in (1, 3)}
        found[f"{name}: holds"] = offsets[order[0]][0] <= task.place < offsets[order[0]][1]
    return found


def _measure(job: Job) -> Figures:
    model = LanguageModel(MODEL)
    model._model.bfloat16()  # twice as fast where the processor has it, and the same for every method
    chosen = [*tasks(lambda text: len(model.pieces(text)))][:_QUESTIONS]
    return by_text.measured(job, chosen, partial(_scores, model))


def _table(results: Results) -> str:
    columns, peer = results.one("xquad"), "ContextCite, 64 calls"

    def cells(method: str) -> Iterable[str]:
        for figure in ("top 1", "top 3"):
            own = columns[f"{method}: {figure}"]
            yield interval(own, ".2f")
            yield "" if method == peer else interval(np.subtract(own, columns[f"{peer}: {figure}"]), "+.2f")
        yield interval(100 * np.array(columns[f"{method}: holds"]), ".0f")

    methods = [key.removesuffix(": holds") for key in columns if key.endswith(": holds")]
    header = "Fall without the top 1", "Over ContextCite", "Without the top 3", "Over ContextCite"
    return table(
        ["", *header, "The top one holds the answer (%)"], [[each, *cells(each)] for each in methods]
    )


EXPERIMENT = Experiment({"xquad": NO_SEEDS}, _measure, {"outside_contexts": _table})
