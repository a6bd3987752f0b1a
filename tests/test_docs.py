"""The docs' examples run, their links lead somewhere, and api.md and judging.md leave no name out."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import agr_jax
from agr_jax import functional, losses, methods, rewards

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("*/*.md")])
PAGES = [page for page in PAGES if page.parent.name in (ROOT.name, "docs", "experiments", "data_prep")]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def named(page):
    """The identifiers that a page sets as code."""
    code = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text("utf-8"))
    return set(re.findall(r"\w+", " ".join(code)))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: str(p.relative_to(ROOT))
)
@pytest.mark.slow
def test_the_examples_run_in_order(page, demo_run, tmp_path, monkeypatch):
    shutil.copytree(demo_run, tmp_path / "runs" / "demo")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    if page.name == "README.md":  # it opens with the reader's own data
        namespace |= {"texts": ["my card is late", "my bill is wrong"] * 10, "labels": ["card", "bill"] * 10}
    for block in BLOCK.finditer(text):
        above = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback has the page's line numbers
        exec(compile(above + block[1], page, "exec"), namespace)


@pytest.mark.slow
def test_the_commands_of_the_first_page_run_in_order(agr, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^agr (.+)$", (ROOT / "docs" / "start.md").read_text("utf-8"), re.MULTILINE)
    assert commands
    for command in commands:
        finished = agr(*shlex.split(command))
        assert finished.code == 0, f"agr {command}: {finished.err}"


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)$", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCED.sub("", page.read_text("utf-8"))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_api_page_covers_every_public_name(demo_run):
    model = agr_jax.load(demo_run)
    batch = model.batch(["a text"])
    public = {name for module in (agr_jax, rewards, losses, methods) for name in module.__all__}
    public |= {name for name in dir(model) + dir(model.agent) if not name.startswith("_")}
    public |= {*model.explain(["a text"], decode="sufficient", label="positive")[0], *batch._fields}
    assert public - named("api.md") == set()
    assert {*functional.__all__, *functional.Agr._fields} - named("functional.md") == set()


def test_the_judging_page_defines_every_score(demo_run):
    found = agr_jax.load(demo_run).evaluate(decode="sufficient")
    assert {*found, *found["degeneration"], *found["classes"]["positive"]} - named("judging.md") == set()
