"""Audits of Banking77 and Tweets with faults put in on purpose, beside cleanlab; and their time."""

import re
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import agr_jax
from agr_jax.data.spec import data_folder
from agr_jax.models.default.head import unit
from experiments.common import commands, samples
from experiments.common.experiment import NO_SEEDS, Experiment
from experiments.common.markdown import table
from experiments.common.pretrained import Pretrained
from experiments.common.results import Results
from experiments.common.samples import columns, tweet_rows
from experiments.default import planted
from experiments.default.planted import Rows

_SAMPLES = 3  # Each figure on Tweets is over this many samples of 2,000.
_TWO = ("negative", "positive")  # Shortcuts are planted in these classes.


def _tweets(start: int, count: int | None = 2000) -> Rows:
    rows = [row for row in tweet_rows() if row["text"].strip()][start:][:count]
    return [row["text"] for row in rows], [row["sentiment"] for row in rows]


def _banking() -> Rows:
    texts, labels = columns(data_folder() / "banking77" / "train.csv.gz")
    return [*texts], [*labels]


def _found(rows: Rows, seed: int) -> list[list[float]]:
    """For both kinds of flip: their share of as many top rows, by us, cleanlab's two scores and TF-IDF."""
    from cleanlab.rank import get_label_quality_scores

    (texts, labels), start, found = rows, Pretrained(method="agent"), []
    vectors = unit(start.encoder.sums(start.pieces(texts)))
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2).fit_transform(texts)
    for given in (planted.flipped(labels, seed), planted.flipped(labels, seed, vectors)):
        is_flip, classes = np.not_equal(given, labels), np.unique(given, return_inverse=True)[1]
        orders = [[each["row"] for each in agr_jax.audit(texts, given)["label_issues"]]]
        for inputs, scores in (
            (vectors, ("self_confidence", "normalized_margin")),
            (words, ("self_confidence",)),
        ):
            chances = cross_val_predict(
                LogisticRegression(C=10, max_iter=300), inputs, classes, method="predict_proba"
            )
            orders += [
                np.argsort(get_label_quality_scores(classes, chances, method=x)).tolist() for x in scores
            ]
        found.append([is_flip[order[: is_flip.sum()]].sum() / is_flip.sum() for order in orders])
    return found


def _labels() -> dict[str, Any]:
    samples = [_tweets(2000 * n) for n in range(_SAMPLES)]
    every = {
        "2,000 Tweets": samples,
        "The same with a planted word": [(planted.with_word(*each, _TWO[0]), each[1]) for each in samples],
        "Banking77": [_banking()],
    }
    return {
        name: np.mean([*map(_found, own, range(_SAMPLES))], axis=0).tolist() for name, own in every.items()
    }


def _counts() -> dict[str, Any]:
    """Of 600 queries: the flips, the estimate, the rows listed and the flips listed."""
    rows, random, found = [*zip(*_banking(), strict=True)], np.random.default_rng(7), {}
    intents = random.permutation(sorted({label for _, label in rows})).tolist()
    for classes, share in product((5, 10, 77), (0, 0.1, 0.3)):
        own = [row for row in rows if row[1] in intents[:classes]]
        texts, labels = map(list, zip(*(own[n] for n in random.permutation(len(own))[:600]), strict=True))
        flips = random.permutation(len(labels))[: round(share * len(labels))].tolist()
        for row in flips:
            labels[row] = random.choice([name for name in intents[:classes] if name != labels[row]]).item()
        audit = agr_jax.audit(texts, labels)
        listed = {each["row"] for each in audit["label_issues"]}
        counts = len(flips), audit["estimated_wrong"], len(listed), len(listed & {*flips})
        found[f"{classes} intents, {share:.0%} flipped"] = counts
    return found


def _suspects(rows: Rows) -> list[str]:
    cues = agr_jax.audit(*rows)["cues"]
    return [name for name, own in cues.items() if any(cue["suspect"] for cue in own)]


def _cues() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind in planted.KINDS:
        places = found[kind] = []
        for sample in range(_SAMPLES):
            cues = agr_jax.audit(*planted.with_shortcut(*_tweets(2000 * sample), kind, _TWO))["cues"]
            for name, words in zip(_TWO, planted.wanted(kind), strict=True):
                each = (
                    [n, x["suspect"]] for n, x in enumerate(cues[name], 1) if re.search(words, x["phrase"])
                )
                places.append(next(each, [0, False]))
    clean = {f"2,000 Tweets, sample {n + 1}": _tweets(2000 * n) for n in range(_SAMPLES)}
    clean |= {"Tweets": _tweets(0, None), "Banking77": _banking()}
    return found | {"clean": {name: [len(_suspects(rows)), len({*rows[1]})] for name, rows in clean.items()}}


def _ignoring() -> dict[str, Any]:
    (texts, labels), (held, truth) = _tweets(0), _tweets(2000, 3000)
    dirty, found = planted.with_word(texts, labels, _TWO[0]), {}
    runs = {
        "Never met the word": (texts, None),
        "Met it": (dirty, None),
        "`--ignore`": (dirty, [planted.WORD]),
    }
    for name, (given, ignore) in runs.items():
        model = agr_jax.RationaleClassifier(ignore=ignore).fit(given, labels)
        before, after = (
            model.predict_proba([text + end for text in held]) for end in ("", f" {planted.WORD}")
        )
        found[name] = [np.mean(model.classes_[before.argmax(axis=1)] == truth), np.abs(after - before).max()]
    return found


def _spliced(count: int) -> Rows:
    """Synthetic: the first half of one tweet, and the second half of another of its class."""
    (texts, labels), random, found = _tweets(0, None), np.random.default_rng(0), []
    of_class = {label: np.flatnonzero(np.equal(labels, label)) for label in {*labels}}
    for row in random.integers(len(texts), size=count).tolist():
        one, other = texts[row].split(), texts[int(random.choice(of_class[labels[row]]))].split()
        found.append((" ".join(one[: len(one) // 2] + other[len(other) // 2 :]), labels[row]))
    return [text for text, _ in found], [label for _, label in found]


def _seconds(rows: Rows) -> list[float]:
    """Of a frozen fit and of an audit, each in a new process with an empty compilation cache."""
    with tempfile.TemporaryDirectory() as folder:
        file = samples.write_csv(Path(folder, "rows.csv"), zip(*rows, strict=True))
        fit = ["train", f"--workdir={folder}/run", f"--train_file={file}", "--finetune=no"]
        return [commands.cold("-m", "agr_jax", *each).seconds for each in (fit, ["audit", str(file)])]


def _time() -> dict[str, Any]:
    every = {f"{count:,} spliced tweets": _spliced(count) for count in (10_000, 100_000)}
    return {name: _seconds(rows) for name, rows in (every | {"Banking77": _banking()}).items()}


_PARTS: dict[str, Callable[[], dict[str, Any]]] = {
    "labels": _labels,
    "counts": _counts,
    "cues": _cues,
    "ignore": _ignoring,
    "time": _time,
}


def _labels_table(results: Results) -> str:
    rows = [
        [name, kind, *(f"{100 * share:.1f}" for share in shares)]
        for name, both in results.without_hardware("labels").items()
        for kind, shares in zip(("at random", "to the most similar class"), both, strict=True)
    ]
    return table(["", "Flipped", "Ours", "cleanlab", "cleanlab, by margin", "cleanlab on TF-IDF"], rows)


def _counts_table(results: Results) -> str:
    rows = [[name, *map(str, counts)] for name, counts in results.without_hardware("counts").items()]
    return table(["600 queries", "Flips", "`estimated_wrong`", "Rows listed", "Flips listed"], rows)


def _cues_table(results: Results) -> str:
    found = results.without_hardware("cues")
    kinds = [
        [
            kind,
            ", ".join(str(place or "–") for place, _ in found[kind]),
            f"{sum(x for _, x in found[kind])} of {len(found[kind])}",
        ]
        for kind in planted.KINDS
    ]
    clean = [[name, "{} of {}".format(*counts)] for name, counts in found["clean"].items()]
    first = table(["Planted", "Its place in each class and sample", "Marked as suspect"], kinds)
    return f"{first}\n\n{table(['Nothing planted', 'Classes with a suspect'], clean)}"


def _ignore_table(results: Results) -> str:
    rows = [
        [name, f"{100 * right:.1f}", f"{moved:.2f}"]
        for name, (right, moved) in results.without_hardware("ignore").items()
    ]
    return table(["", "Accuracy on clean tweets", "The most that the word moves a probability"], rows)


def _time_table(results: Results) -> str:
    rows = [
        [name, *(f"{each:.0f}" for each in seconds)]
        for name, seconds in results.without_hardware("time").items()
    ]
    return table(["Seconds", "`agr train --finetune=no`", "`agr audit`"], rows)


EXPERIMENT = Experiment(
    dict.fromkeys(_PARTS, NO_SEEDS),
    lambda job: _PARTS[job.case](),
    {
        "audit_labels": _labels_table,
        "audit_counts": _counts_table,
        "audit_cues": _cues_table,
        "audit_ignore": _ignore_table,
        "audit_time": _time_table,
    },
)
