"""The one notion of a copy, and the splits and folds that go by it. The texts are synthetic."""

from dataclasses import replace

import numpy as np
import pytest

from agr_jax.core.copies import copies_of
from agr_jax.core.documents import Document
from agr_jax.core.facts import Target
from agr_jax.data.splits import split_dev, without_dev_overlap
from agr_jax.inference.fitting import dealt
from agr_jax.models.default.fitting.rows import Rows


def sentences(count, length, seed=0):
    letters = np.random.default_rng(seed).choice([*"abcdefghijklmnopqrstuvwxyz"], (count, length, 5))
    return [" ".join(map("".join, words)) for words in letters]


def numbers(texts):
    return copies_of([*map(Document.of, texts)]).tolist()


def with_references(count=60):
    """Five copies of each text, which `id` names. A few copies have the other label."""
    return [
        replace(
            Document.of(f"{text} (ref {10_000 + 97 * (5 * n + k)})"), label="ab"[(n + (n < 9 * k)) % 2], id=n
        )
        for n, text in enumerate(sentences(count, 2))
        for k in range(5)
    ]


def test_near_copies_and_only_those():
    text = "my card has not arrived and it has been two whole weeks now"
    texts = [text, "another thing entirely", text.replace("weeks", "weekz"), ":)", ":(", ": )", text[:30]]
    assert numbers(texts) == [0, 1, 0, 2, 3, 2, 4]


def test_ids_and_secrets_make_no_difference_but_codes_do():
    assert numbers(["ok (ref 12345)", "OK, ref 80921"]) == numbers(["to ann@a.org", "to bob@b.net"]) == [0, 0]
    codes = [f"error {code} {text}" for text in ["today", *sentences(5, 3)] for code in (5012, 4031)]
    assert numbers(codes)[:2] == [0, 1]


@pytest.mark.parametrize("count", [12, 200])
def test_a_shared_footer_makes_no_copies(count):
    (footer,), bodies = sentences(1, 100, seed=1), sentences(count, 6)
    found = numbers([f"{body}\n{footer}" for body in [*bodies, bodies[0] + "s"]])
    assert found == [*range(count), 0]


def test_a_text_with_many_slightly_edited_copies_is_one_group():
    (text,) = sentences(1, 60)
    assert {*numbers(text.replace(word, "oops") for word in text.split()[:20])} == {0}


def test_pairs_need_both_parts_to_be_near():
    (page,) = sentences(1, 80)
    pairs = [Document.of(page, query) for query in ("who won", "Who won?", "where is it")]
    assert copies_of(pairs).tolist() == [0, 0, 1]


def test_copies_stay_on_one_side_of_every_split():
    documents = with_references()
    train, dev = split_dev(documents, "rows")
    assert len(dev) >= 20 and not {x.id for x in train} & {x.id for x in dev}
    assert {*split_dev(documents[::-1], "rows")[1]} == {*dev}
    rows = Rows.of(train, dev, [Target("", "ab")], False, True)
    folds = [{x.id for x in rows.listed(fold)} for fold in rows.folds(rows.train)]
    assert len(folds) == 10 and sum(map(len, folds)) == 60
    assert len({(x.id, x.fold) for x in dealt(documents)}) == 60
    assert without_dev_overlap(documents[1:], documents[:1], False, "rows")[0] == documents[5:]


def test_a_template_that_fills_a_class_is_still_split():
    documents = [
        replace(Document.of(f"ticket {n} on my {x}"), label=x) for n in range(50) for x in ("card", "bill")
    ]
    assert [x.label for x in split_dev(documents, "rows")[1]].count("card") == 5
