"""The set-ups of experiments/generator.py, and their result files as Markdown."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agr_jax.evaluation import bootstrap
from experiments import agent_tables, tallies
from experiments.agent_tables import SETUPS, percent
from experiments.jobs import RESULTS
from experiments.markdown import table

FOLDER = RESULTS / "generator"


class Corpus(NamedTuple):
    title: str
    files: Mapping[str, str]
    shares: Sequence[float] = ()  # at which it selects first; the first is timed
    ablated: float = 0  # the share at which each of TEACHERS is tried
    compared: int | None = None  # the test rows on which those are compared; None for all
    scored: int | None = None  # the test rows that are scored at all
    marks: tuple[str, ...] = ()  # a marked test set, if its own has no marks

    @classmethod
    def of(cls, name: str, *fields: Any, **more: Any) -> "Corpus":
        title, train, test, *_ = SETUPS[name]
        return cls(title, {"train_file": train, "test_file": test}, *fields, **more)


CORPORA = {
    "banking77_10": Corpus.of("banking77_10", (0.2, 0.3, 0.5), 0.2),
    "tweets": Corpus.of("tweets", (0.3,), 0.3),
    "hotel_1000": Corpus.of("hotel_1000", (0.2,), 0.2, 1000, marks=("hotel", "cleanliness")),
    "movies": Corpus.of("movies", (0.2,)),
    "imdb": Corpus("IMDb", {"train_file": "{made}/imdb.jsonl", "test_file": "{made}/imdb_test.jsonl"}),
    "fever": Corpus.of("fever", scored=1500),
}
TEACHERS: dict[str, dict[str, Any]] = {
    "full": {},
    "sign": {"causal": False},
    "random": {"policy": "random"},
    "closed": {"guidance": False},
}
_TITLES = {"sign": "±1 alone", "random": "Random spans", "closed": "The closed form alone"}


def _recorded(name: str) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in sorted(FOLDER.glob(f"{name}-*.json"))]


def _selecting(name: str, share: float, teacher: str = "full") -> list[dict[str, Any]]:
    return [run[f"{share} {teacher}"] for run in _recorded(name)]


def selecting() -> str:
    rows = [
        [
            f"{corpus.title}, at {share:.0%}",
            str(len(runs)),
            percent(runs, "accuracy", spread=True),
            *(percent(runs, key) for key in ("sparsity", "mask_probe", "length_probe")),
        ]
        for name, corpus in CORPORA.items()
        for share in corpus.shares
        if (runs := _selecting(name, share))
    ]
    return table(["", "Seeds", "Accuracy", "Selected", "Mask probe", "Length alone"], rows)


def ways() -> str:
    """The first seed's accuracy and time in each way."""
    rows = []
    for name, corpus in CORPORA.items():
        if corpus.shares and (runs := _recorded(name)):
            ways = {"default": runs[0]["default"], "selecting": _selecting(name, corpus.shares[0])[0]}
            whole, first = (
                f"{percent([own], 'accuracy')} in {runs[0]['seconds'][way]:.0f} s"
                for way, own in ways.items()
            )
            players = percent(agent_tables.recorded(f"{name}_share"), "score")
            rows.append([corpus.title, whole, f"{first}, from {corpus.shares[0]:.0%}", players])
    return table(["", "Read everything", "Select first", "Select first, with no pretrained model"], rows)


def teachers() -> str:
    def tallied(name: str, teacher: str) -> list[bootstrap.Tally]:
        corpus = CORPORA[name]
        each = (tallies.unpacked(run["tally"]) for run in _selecting(name, corpus.ablated, teacher))
        return [[counts[: corpus.compared] for counts in tally] for tally in each]

    def change(name: str, teacher: str) -> str:
        found = bootstrap.paired_test(tallied(name, "full"), tallied(name, teacher))
        return f"{100 * found.difference:+.1f} ({100 * found.low:+.1f} to {100 * found.high:+.1f})"

    rows = [
        [
            f"{corpus.title}, at {corpus.ablated:.0%}",
            percent(
                [{"accuracy": bootstrap.value(each)} for each in tallied(name, "full")], "accuracy", True
            ),
            *(change(name, teacher) for teacher in _TITLES),
        ]
        for name, corpus in CORPORA.items()
        if corpus.ablated and _recorded(name)
    ]
    return table(["", "The full reward", *_TITLES.values()], rows)


def marks() -> str:
    def cell(found: Mapping[str, Any], rows: str, key: str) -> str:
        return " to ".join(percent([found[f"{way}_{rows}"]], key) for way in ("without", "with"))

    rows = []
    for name, corpus in CORPORA.items():
        for found in (run["marks"] for run in _recorded(name) if "marks" in run):
            differ = any(
                found[f"{way}_shown"]["texts"] < found["with_all"]["texts"] for way in ("without", "with")
            )
            for kind in ("all", "shown")[: 1 + differ]:
                own, title = (
                    found[f"with_{kind}"],
                    corpus.title if kind == "all" else "… those with a rationale",
                )
                scores = cell(found, kind, "auprc"), cell(found, kind, "f1"), percent([own], "f1_overlap")
                rows.append([title, f"{own['texts']:,}", *scores])
    return table(["", "Texts", "AUPRC", "Token F1", "F1 of the sentence of most overlap"], rows)
