"""Synthetic texts with several labels, in which each label has a sentence of its own."""

import csv
import random

from agr_jax.data.corpora import demo

ISSUES = {
    "billing": ["I was charged twice.", "The invoice is wrong."],
    "late": ["My parcel has not come.", "The courier is overdue."],
    "<b>login</b>": ["My password fails.", "The account is locked."],
}
_FILLERS = [
    "Hello there.",
    "Thanks a lot.",
    "I wrote on Monday.",
    "Please have a look.",
    "Best wishes to you.",
]


def tickets(count, seed=0):
    draw = random.Random(seed)
    for _ in range(count):
        tags = sorted(tag for tag in ISSUES if draw.random() < 0.3)
        sentences = [draw.choice(ISSUES[tag]) for tag in tags] + draw.sample(_FILLERS, 3)
        yield {"text": " ".join(draw.sample(sentences, len(sentences))), "tags": "; ".join(tags)}


def reviews(split, count):
    """`nose` has a blank now and then, and `body` has a third class, which is decided by the day."""
    for row, example in enumerate(demo.generate(split, "appearance,aroma,palate")[:count]):
        look, nose, body = example.labels.values()
        marks = {
            f"{name}_rationale": " ".join(example.tokens[slice(*example.rationales[aspect][0])])
            for name, aspect in (("look", "appearance"), ("nose", "aroma"))
            if example.rationales
        }
        body = "skipped" if "monday" in example.tokens else body
        yield {
            "text": " ".join(example.tokens),
            "look": look,
            "nose": nose if row % 7 else "",
            "body": body,
        } | marks


def written(path, rows):
    rows = list(rows)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path
