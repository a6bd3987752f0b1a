import json
import shutil

import pytest

import agr_jax
from agr_jax.data.corpora import demo
from agr_jax.data.formats.json_lines import example_line

MARKUP = '</p></script><img src=x onerror="document.title=1"> {{ 7*7 }} $a$ & a golden head'


@pytest.fixture(scope="session")
def markup():
    """A review that looks like HTML, and must stay text."""
    return MARKUP


@pytest.fixture(scope="session")
def run_page(agr, demo_run, tmp_path_factory):
    """A page on 12 synthetic reviews. The first has the wrong label, and the second is MARKUP, unlabelled."""
    folder = tmp_path_factory.mktemp("page")
    rows = [json.loads(example_line(example)) for example in demo.generate("test")[:12]]
    rows[0]["label"], rows[1] = "Positive", {"id": MARKUP, "text": MARKUP}
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = f"--input_file={folder / 'in.jsonl'}", f"--output={folder / 'page.html'}"
    finished = agr("report", f"--workdir={demo_run}", *flags)
    assert finished.code == 0, finished.err
    return folder / "page.html"


@pytest.fixture(scope="session")
def sweep(demo_run, tmp_path_factory):
    """Copies of one run under a sweep's names, with made-up F1s, and one member that never trained."""
    folder, scores = tmp_path_factory.mktemp("sweep"), agr_jax.load(demo_run).evaluate()
    for sparsity, seed, f1 in [(0.2, 0, 0.5), (0.2, 1, 0.6), (0.2, 2, 0.7), (0.5, 0, 0.3), (0.5, 1, None)]:
        member = shutil.copytree(demo_run, folder / f"sparsity={sparsity},seed={seed}")
        config = json.loads((member / "config.json").read_text())
        (member / "config.json").write_text(json.dumps(config | {"sparsity": sparsity, "seed": seed}))
        if f1:
            (member / "evaluation.json").write_text(json.dumps(scores | {"f1": f1}))
        else:
            shutil.rmtree(member / "checkpoints")
    return folder


@pytest.fixture(scope="session")
def sweep_page(agr, sweep):
    finished = agr("report", f"--workdir={sweep}", "--max_texts=4")
    assert finished.code == 0, finished.err
    return sweep / "report.html"
