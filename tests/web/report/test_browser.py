"""The pages in headless Chromium. A page allows no script but its own, so a frame around it types."""

import html
import json
import re
import shutil
import subprocess

import pytest

from agr_jax.api.model import Rationalizer
from agr_jax.core.facts import Target
from tests.inference.stand_ins import naming

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed (apt-get install chromium)")

FRAME = """<!doctype html><pre id="seen"></pre><iframe src="PAGE" width="WIDTH" height="800" onload="
  const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const style = (selector) => this.contentWindow.getComputedStyle(page.querySelector(selector));
  const shown = (id, value) => {
    const control = page.getElementById(id);
    const set = (to) => { control.value = to; control.dispatchEvent(new Event('input', {bubbles: true})); };
    set(value);
    const rows = all('article').flatMap((article, row) => article.offsetHeight ? [row] : []);
    const count = Number(page.getElementById('shown').textContent);
    set('');
    return count === rows.length ? rows : 'the count is wrong';
  };
  seen.textContent = JSON.stringify({
    all: shown('by-text', ''), text: shown('by-text', 'ONERROR'), negative: shown('by-class', 'negative'),
    wrong: shown('by-error', 'wrong'), missed: shown('by-error', 'missed'),
    texts: all('article .text').map((text) => text.textContent), images: all('img').length,
    notes: all('article > .note').map((note) => note.textContent),
    page: style('body').backgroundColor, ink: style('body').color, chart: style('svg text').fill,
    mark: style('article mark').backgroundColor, weight: style('article mark').fontWeight,
    line: style('article u').textDecorationLine,
    names: all('th[scope=row]').map((name) => name.offsetWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
"></iframe>"""


def opened(page, folder, dark, width, frame=FRAME):
    (folder / "frame.html").write_text(frame.replace("PAGE", page.as_uri()).replace("WIDTH", str(width)))
    flags = [
        "--headless",
        "--no-sandbox",  # which root needs
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        f"--user-data-dir={folder / 'profile'}",
        f"--blink-settings=preferredColorScheme={int(not dark)}",
    ]
    command = [CHROMIUM, *flags, "--dump-dom", (folder / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search(r'<pre id="seen">(.*?)</pre>', dom, re.DOTALL)[1]))


@pytest.fixture(scope="module")
def light_run(run_page, tmp_path_factory):
    return opened(run_page, tmp_path_factory.mktemp("light"), dark=False, width=380)


@pytest.fixture(scope="module")
def dark_sweep(sweep_page, tmp_path_factory):
    return opened(sweep_page, tmp_path_factory.mktemp("dark"), dark=True, width=1200)


def luminance(colour):
    shares = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    linear = [x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in shares]
    return sum(weight * x for weight, x in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def contrast(*colours):
    low, high = sorted(map(luminance, colours))
    return (high + 0.05) / (low + 0.05)


def test_texts_are_filtered_by_words_class_and_error(light_run, dark_sweep):
    assert (light_run["all"], light_run["text"]) == ([*range(12)], [1])
    assert set(light_run["negative"]) - {1} == {2, 4, 6, 8, 10}
    notes = dict(enumerate(light_run["notes"]))
    assert 0 in light_run["wrong"]
    assert light_run["wrong"] == [row for row, note in notes.items() if "✗ wrong" in note]
    scored = {row: float(note.split("F1 ")[1]) for row, note in notes.items() if "F1 " in note}
    assert light_run["missed"] == [row for row, f1 in scored.items() if f1 < 50]
    assert (dark_sweep["all"], dark_sweep["text"]) == ([0, 1, 2, 3], [])
    negative = [row for row, note in enumerate(dark_sweep["notes"]) if "label negative" in note]
    assert dark_sweep["negative"] == negative and len(negative) == 2


def test_markup_in_a_review_stays_text(light_run, markup):
    assert (light_run["texts"][1], light_run["images"]) == (markup, 0)
    assert markup in light_run["notes"][1]


def test_both_schemes_are_legible_and_need_no_colour(light_run, dark_sweep):
    assert luminance(dark_sweep["page"]) < 0.1 < 0.9 < luminance(light_run["page"])
    for seen in (light_run, dark_sweep):
        pairs = [("ink", "page"), ("ink", "mark"), ("chart", "page")]
        assert min(contrast(seen[front], seen[back]) for front, back in pairs) >= 4.5  # WCAG's level AA
        assert (seen["weight"], seen["line"], seen["overflow"]) == ("700", "underline", 0)


def test_no_table_squeezes_its_names_on_a_narrow_screen(light_run):
    assert min(light_run["names"]) > 50  # pixels: a short word, and not a letter to a line


SEVERAL = """<!doctype html><pre id="seen"></pre><iframe src="PAGE" width="WIDTH" height="800" onload="
  const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const style = (node, part) => this.contentWindow.getComputedStyle(node, part);
  const set = (id, value) => {
    page.getElementById(id).value = value;
    page.getElementById(id).dispatchEvent(new Event('input', {bubbles: true}));
  };
  const lines = () => all('.tagged mark').map((mark) => style(mark).borderBottomStyle);
  const found = {
    texts: all('article .text').map((text) => text.textContent), lines: lines(),
    names: all('.tagged .tag').map((tag) => style(tag, '::before').content),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  };
  set('by-target', '1');
  set('by-class', '<b>login</b>');
  const rows = all('article').map((article) => !article.hidden);
  seen.textContent = JSON.stringify({...found, one: lines(), rows});
"></iframe>"""


def test_several_targets_share_one_text_and_differ_in_more_than_colour(agr, tags_run, tmp_path):
    texts = ["My password fails. Thanks a lot. Hello there. I was charged twice.", "Hello there."]
    (tmp_path / "in.txt").write_text("\n".join(texts))
    flags = f"--input_file={tmp_path / 'in.txt'}", f"--output={tmp_path / 'page.html'}"
    finished = agr("report", f"--workdir={tags_run}", *flags)
    assert finished.code == 0, finished.err
    seen = opened(tmp_path / "page.html", tmp_path, dark=False, width=380, frame=SEVERAL)
    assert (seen["texts"], seen["rows"], seen["overflow"]) == (texts, [True, False], 0)
    assert [*dict.fromkeys(seen["names"])] == ['"<b>login</b>"', '"billing"']
    assert [*dict.fromkeys(seen["lines"])] == ["solid", "dashed"]
    assert [*dict.fromkeys(seen["one"])] == ["none", "dashed"]


CONFUSIONS = """<!doctype html><pre id="seen"></pre><iframe src="PAGE" width="WIDTH" height="800" onload="
  const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const visible = () => all('.mistake .text').flatMap((x) => x.checkVisibility() ? [x.textContent] : []);
  const before = visible();
  const cell = all('.matrix a').find((link) => link.title === 'class 4 taken for class 5');
  cell.click();
  seen.textContent = JSON.stringify({
    before, after: visible(), count: cell.textContent, cell: [cell.offsetWidth, cell.offsetHeight],
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
"></iframe>"""


def test_a_cell_of_the_matrix_opens_its_texts_on_a_narrow_screen(tmp_path):
    model = Rationalizer(naming(Target("", [f"class {n}" for n in range(77)])))
    texts, labels = [f"c{n} text" for n in range(1, 77)], [f"class {n}" for n in range(76)]
    model.report(tmp_path / "page.html", [*texts, "c5 again"], [*labels, "class 4"])
    seen = opened(tmp_path / "page.html", tmp_path, dark=True, width=380, frame=CONFUSIONS)
    assert (seen["before"], seen["after"], seen["count"]) == ([], ["c5 text", "c5 again"], "2")
    assert min(seen["cell"]) >= 20 and seen["overflow"] == 0
