"""What the server answers, batches and refuses."""

import asyncio
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import jax
import pytest

import agr_jax
from agr_jax.core.documents import Document
from agr_jax.outside.classifier import explainer_of
from agr_jax.serving import batching, schema
from agr_jax.serving.app import warm_up
from tests.inference.stand_ins import explainer_in
from tests.outside.test_explain import summing
from tests.runs import helpers

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEXTS = ["I was charged twice for my order.", "The parcel 📦 never arrived", ""]


def results(client, path, texts, **options):
    response = client.post(path, json={"texts": texts, **options})
    assert response.status_code == 200, response.text
    (schema.Records if path == "/explain" else schema.Predictions).model_validate(
        response.json(), extra="forbid"
    )
    return response.json()["results"]


@pytest.mark.parametrize("name", ["3_agent", "3_columns", "3_tags"])
def test_it_gives_the_librarys_records(serve, name):
    model = agr_jax.load(FIXTURES / f"format_{name}" / "run")
    client, records = serve(model._explainer), model.explain(TEXTS)
    assert results(client, "/explain", TEXTS) == records and results(client, "/predict", []) == []
    for verdict, record in zip(results(client, "/predict", TEXTS), records, strict=True):
        for target, own in verdict.get("targets", {"": verdict}).items():
            theirs = record["targets"][target] if target else record
            assert (own["label"], own["probability"]) == (theirs["label"], theirs["probability"])
        assert all(verdict.get(key) == record.get(key) for key in ("labels", "abstain", "familiarity"))


def test_an_answer_does_not_depend_on_its_neighbours(serve, agent_run):
    model = agr_jax.load(agent_run)
    client, how = (
        serve(model._explainer),
        [{}, {"label": model.classes[0]}, {"sparsity": 0.3, "calibrate": "input"}],
    )
    asked = [([f"{TEXTS[n % 2]} {'now ' * n}"], how[n % 3]) for n in range(24)]
    with ThreadPoolExecutor(12) as threads:
        found = [*threads.map(lambda each: results(client, "/explain", each[0], **each[1]), asked)]
    assert found == [model.explain(texts, **options) for texts, options in asked]


def test_waiting_requests_are_read_together_fail_alone_and_are_limited(monkeypatch):
    monkeypatch.setattr(batching, "MOST_WAITING", 90)
    batches, batcher = [], batching.Batcher()

    def work(documents):
        batches.append("".join(each.text for each in documents))
        return [1 / (each.text != "x") for each in documents]

    async def asking():
        each = (batcher.answer(text.isupper(), work, [Document.of(text)], 1) for text in "aBxcd")
        return await asyncio.gather(*each, return_exceptions=True)

    assert [*map(type, asyncio.run(asking()))] == [list, list, ZeroDivisionError, list, batching.Busy]
    assert batches == ["axc", "a", "x", "c", "B"]


def test_a_full_queue_is_refused_while_the_model_is_busy(serve, monkeypatch):
    monkeypatch.setattr(batching, "MOST_WAITING", 1)
    begun, free = threading.Event(), threading.Event()
    client = serve(
        explainer_of(lambda texts: (any(texts) and (begun.set() or free.wait())) * 0 + summing(texts))
    )
    with ThreadPoolExecutor(3) as threads:
        sent = [threads.submit(client.post, "/predict", json={"texts": ["a"]})]
        begun.wait()
        sent += [threads.submit(client.post, "/predict", json={"texts": [text]}) for text in "bc"]
        helpers.wait_until(lambda: any(each.done() for each in sent))
        assert client.get("/health").json() == {"status": "ready"}
        free.set()
    assert sorted(each.result().status_code for each in sent) == [200, 200, 429]


@pytest.mark.parametrize(
    "body, status, message",
    [
        (b'{"texts": ["a"', 422, "JSON"),
        (b"\xff{", 400, "body"),
        (b"[" * 100_000, 400, "body"),
        (b'{"texts": "a"}', 422, "texts"),
        (b'{"texts": [NaN]}', 422, "texts.0"),
        (b'{"texts": [], "lable": "a"}', 422, "lable"),
        (b'{"texts": [], "label": "z"}', 422, "not a class"),
        (b'{"texts": [], "queries": "q"}', 422, "without queries"),
        (b'{"texts": [' + b'"a",' * 256 + b'"a"]}', 413, "256 texts"),
        (b" " * (2**20 + 1), 413, "bytes"),
        ([b" " * 2**19] * 3, 413, "bytes"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_is_named(serve, body, status, message):
    client = serve(explainer_of(summing))
    response = client.post("/explain", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == status and message in response.json()["detail"]


def test_the_token_guards_all_but_the_open_paths(serve):
    client = serve(explainer_of(summing), "secret")
    assert {client.get(path).status_code for path in ("/", "/health", "/openapi.json")} == {200}
    for header, status in (("Bearer secret", 200), ("Bearer secre", 401), ("secret", 401), ("", 401)):
        headers = {"Authorization": header}
        assert client.post("/predict", json={"texts": ["a"]}, headers=headers).status_code == status
        assert client.get("/model", headers=headers).status_code == status


def test_a_model_that_fails_gets_no_text_into_the_log(serve, caplog):
    client = serve(explainer_of(lambda texts: [[float(text or 0.5), 0.5] for text in texts]))
    response = client.post("/predict", json={"texts": ["private words"]})
    assert response.status_code == 500 and "ValueError" in caplog.text
    assert "private" not in caplog.text + response.text


_SLOW = """
import pathlib, time
def classify(texts):
    if "slow" in texts:
        pathlib.Path(__file__).with_name("begun").touch()
        while not pathlib.Path(__file__).with_name("free").exists():
            time.sleep(0.01)
    return [[0.25, 0.75]] * len(texts)
"""


def test_the_command_listens_on_loopback_and_finishes_what_is_in_flight(tmp_path):
    (tmp_path / "mine.py").write_text(_SLOW)
    command = "-m", "agr_jax", "serve", "--model=mine:classify", "--port=0"
    with (
        helpers.started(*command, PYTHONPATH=str(tmp_path), AGR_TOKEN="t") as child,
        ThreadPoolExecutor() as thread,
    ):
        (address,) = next(
            filter(None, (re.findall(r"http://127\.0\.0\.1:\d+", line) for line in child.stderr))
        )
        client = httpx.Client(
            base_url=address, headers={"Authorization": "Bearer t"}, timeout=300, trust_env=False
        )
        answer = thread.submit(results, client, "/predict", ["slow"])
        helpers.wait_until((tmp_path / "begun").exists, child)
        child.terminate()

        def is_closed():
            try:
                return not httpx.get(f"{address}/health", trust_env=False)
            except httpx.TransportError:
                return True

        helpers.wait_until(is_closed, child)
        (tmp_path / "free").touch()
        assert answer.result()[0]["probability"] == 0.75 and "slow" not in helpers.ended(
            child, -signal.SIGTERM
        )


@pytest.mark.slow
def test_schemathesis_finds_nothing(serve, agent_run, tmp_path):
    """A request may fit the schema and still not suit the model, as with a class that it does not have."""
    address = f"{serve(explainer_in(agent_run), 'secret').base_url}/openapi.json"
    flags = "--checks=all", "--exclude-checks=positive_data_acceptance", "--max-examples=40", "--seed=0"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        address,
        *flags,
        "-H",
        "Authorization: Bearer secret",
    ]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout


@pytest.mark.slow
@pytest.mark.parametrize("run", ["agent_run", "ticket_run"])
def test_nothing_is_compiled_after_the_warm_up(request, run, serve, caplog):
    explainer = agr_jax.load(request.getfixturevalue(run))._explainer
    jax.clear_caches()
    warm_up(explainer)
    client = serve(explainer)
    jax.config.update("jax_log_compiles", True)  # for every thread
    try:
        for count, length in ((1, 1), (3, 20), (40, 7), (2, 200)):
            for route in ("/predict", "/explain"):
                assert client.post(route, json={"texts": ["my parcel is late " * length] * count}).is_success
    finally:
        jax.config.update("jax_log_compiles", False)
    assert [line[:200] for line in caplog.messages if line.startswith("Compiling")] == []
