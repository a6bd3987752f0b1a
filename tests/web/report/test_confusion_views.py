import re
from dataclasses import replace

import pytest

from agr_jax.api.model import Rationalizer
from agr_jax.core.documents import Document
from agr_jax.core.facts import Target
from agr_jax.web.report import confusion_views
from agr_jax.web.report.page import Request
from agr_jax.web.report.run_page import run_page
from tests.inference.stand_ins import naming, tagging
from tests.web.report.test_pages import words


def bars(page):
    """The words of each confusion, by the anchor that leads to it."""
    return {name: words(own) for name, own in re.findall(r'<details id="(.*?)">(.*?)</details>', page, re.S)}


@pytest.fixture(scope="module")
def many():
    """A model of 77 classes, which takes each for the one before. It does so five times for the last."""
    classes = [f"<i>{n}\x1b" for n in range(77)]
    rows = [(f"c{n} text{n}", classes[n + 1]) for n in range(76)] + [("c75 more", classes[76])] * 4
    return naming(Target("", classes)), [replace(Document.of(text), label=label) for text, label in rows]


def test_each_confusion_has_its_texts_however_small_the_sample(many):
    page = run_page(many[0], Request(most_texts=1), many[1])
    found, links = bars(page), re.findall(r'<a href="#(confusion-.*?)".*?>(\d+)</a>', page)
    assert page.count("<article") == 1 and len(found) == 76 and "<i>" not in page and "\x1b" not in page
    assert found["confusion-1-1"].startswith("5 <i>76\\x1b taken for <i>75\\x1b #76 c75 text75 #77 c75 more")
    assert all(found[f"confusion-1-{n + 2}"].endswith(f"c{n} text{n}") for n in range(75))
    assert len(links) == 28 and all(found[anchor].count("#") == int(count) for anchor, count in links)
    assert "the 30 of 77 classes" in page


def test_past_the_limit_each_confusion_keeps_some_texts(many, monkeypatch):
    monkeypatch.setattr(confusion_views, "_WRONG_TEXTS", 1)
    for most, shown in ((1, 1), (77, 2)):
        first, *others = bars(run_page(many[0], Request(most_texts=most), many[1])).values()
        assert f"the first {shown} of 5" in first and all(each.count("#") == 1 for each in others)


def test_no_test_text_is_shown_where_others_were_asked_for(many):
    page = run_page(many[0], Request(inputs=lambda _: [Document.of("c1 new")]), many[1][:3])
    assert "taken for" in page and "text1" not in page and "leave out --input_file" in page


def test_several_targets(tmp_path):
    path, size, hue = tmp_path / "page.html", Target("size", ["s", "m"]), Target("hue", ["red", "tan"])
    Rationalizer(tagging(*"abc")).report(path, ["c1 x", "c0 c2 y"], [["a"], ["a"]])
    assert [*bars(path.read_text("utf-8")).values()] == [
        "1 (no label) taken for c #2 c0 c2 y",
        "1 a taken for b #1 c1 x",
    ]
    Rationalizer(naming(size, hue)).report(path, ["c0 c1", "c1 c0"], [{"size": "m"}, {"hue": "tan"}])
    assert bars(path.read_text("utf-8")) == {
        "confusion-1-1": "1 m taken for s #1 c0 c1",
        "confusion-2-1": "1 tan taken for red #2 c1 c0",
    }
