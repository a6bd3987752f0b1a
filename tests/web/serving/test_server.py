"""What the server answers, batches and refuses."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import jax
import pytest

import agr_jax
from agr_jax.core.documents import Document
from agr_jax.inference.explainer import Explainer
from agr_jax.models.default import encoder
from agr_jax.models.outside.classifier import explainer_of
from agr_jax.web.serving import batching, gate, schema, server, warming
from tests.inference.stand_ins import POLARITY, explainer_in, word_scorer
from tests.models.outside.test_explain import summing
from tests.training.runs import helpers

FIXTURES = Path(__file__).parents[2] / "fixtures"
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
    asked = [([f"{TEXTS[n % 2]} {'now ' * n * n}"], how[n % 3]) for n in range(24)]
    with ThreadPoolExecutor(12) as threads:
        found = [*threads.map(lambda each: results(client, "/explain", each[0], **each[1]), asked)]
    for (together,), (texts, options) in zip(found, asked, strict=True):
        (alone,) = model.explain(texts, **options)
        ours, structure = jax.tree.flatten(together)
        assert structure == jax.tree.structure(dict(alone))
        # A score may fall on the next level, which its four decimals can show as exactly 0.0002 away.
        assert ours == pytest.approx(jax.tree.leaves(dict(alone)), abs=2e-4 + 1e-12)
        assert together["probability"] == pytest.approx(alone.probability, abs=1e-5)


def test_waiting_requests_are_read_together_fail_alone_and_are_limited(monkeypatch):
    monkeypatch.setattr(batching, "MOST_WAITING", 450)
    batches, lanes = [], batching.Lanes()

    def work(documents):
        batches.append("".join(each.text for each in documents))
        return [1 / (each.text != "x") for each in documents]

    async def asking():
        each = (lanes.answer(text.isupper(), work, [Document.of(text)], 1) for text in "aBxcd")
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
    "large",
    [
        {"texts": ["word " * 20_000]},
        {"texts": ["-".join(["word"] * 20_000)]},
        {"texts": ["word"], "queries": "word " * 20_000},
        {"texts": ["word"] * 256},
    ],
    ids=["a long text", "one huge word", "a long query", "many texts"],
)
def test_a_large_request_holds_up_no_small_one(serve, large):
    begun, free = threading.Event(), threading.Event()

    def scorer(documents, masks):
        if "word" in documents[0].text:
            begun.set()
            free.wait()
        return word_scorer({})(documents, masks)

    client = serve(replace(Explainer.of(scorer, [POLARITY]), paired=True))
    with ThreadPoolExecutor(1) as thread:
        sent = thread.submit(client.post, "/predict", json={"queries": "q"} | large)
        try:
            begun.wait()
            small = client.post("/explain", json={"texts": ["a b"], "queries": "q"}, timeout=30)
        finally:
            free.set()
    assert small.status_code == sent.result().status_code == 200


def test_a_huge_word_costs_what_its_letters_do(monkeypatch):
    monkeypatch.setattr(batching, "MOST_WAITING", 100_000)
    lanes, word = batching.Lanes(), Document.of("-".join(["word"] * 12_000))

    async def asking():
        return await asyncio.gather(*(lanes.answer(0, list, [word], 1) for _ in "ab"), return_exceptions=True)

    assert len(word.tokens) == 1 and [*map(type, asyncio.run(asking()))] == [list, batching.Busy]


def test_an_outside_classifier_is_asked_from_one_thread_and_by_each_request_in_turn(serve):
    threads, sizes, is_answered = set(), [], threading.Event()

    def classify(texts):
        if any("long" in text for text in texts):
            sizes.append(sum(map(len, texts)))
            is_answered.wait(0.2)
        if any(texts):
            threads.add(threading.get_ident())
        return summing(texts)

    client, text = serve(explainer_of(classify)), " ".join(f"long{n}" for n in range(3000))
    with ThreadPoolExecutor(1) as thread:
        large = thread.submit(results, client, "/explain", [text])
        helpers.wait_until(lambda: sizes)
        small, was_busy = results(client, "/predict", ["a b"]), not large.done()
        is_answered.set()
    assert small and was_busy and len(threads) == 1 and max(sizes) < 3 * len(text)
    assert large.result()[0]["evidence"] == agr_jax.explain(summing, [text])[0].evidence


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


def test_a_body_that_is_not_marked_as_json_is_told_the_header(serve):
    client = serve(explainer_of(summing))

    def sent_as(kind):
        return client.post("/predict", content='{"texts": ["a"]}', headers={"Content-Type": kind})

    for response in map(sent_as, ("application/x-www-form-urlencoded", "text/plain", "")):
        assert response.status_code == 415 and "Content-Type: application/json" in response.json()["detail"]
    assert sent_as("Application/JSON; charset=utf-8").status_code == 200


def test_no_answer_depends_on_the_path_that_a_proxy_gives(serve):
    client = serve(explainer_of(summing), "secret")
    assert client.get("/health/").status_code == 200 and client.get("/model/").status_code == 401
    client.headers["Authorization"] = "Bearer secret"
    assert results(client, "/predict/", ["a"]) == results(client, "/predict", ["a"])
    assert client.get("/openapi.json").json()["servers"] == [{"url": "."}]


@contextmanager
def sending(url, body, length):
    """A connection that has sent `body` as the start of `length` bytes, and reads nothing by itself."""
    head = "POST /explain HTTP/1.1", "Host: localhost", "Content-Type: application/json"
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.settimeout(60)
        connection.connect((url.host, url.port))
        connection.sendall("\r\n".join([*head, f"Content-Length: {length}", "", body]).encode())
        yield connection


def test_a_body_that_stalls_is_given_up(serve, monkeypatch):
    monkeypatch.setattr(gate, "MOST_SECONDS", 0.1)
    with sending(serve(explainer_of(summing)).base_url, "{", 50) as connection:
        assert connection.makefile().read().startswith("HTTP/1.1 408")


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


@contextmanager
def command(folder, *flags, **environment):
    """`agr serve` in a process of its own, and a client of it."""
    (folder / "mine.py").write_text(_SLOW)
    arguments = "-m", "agr_jax", "serve", "--model=mine:classify", "--calls=8", "--port=0", *flags
    with helpers.started(*arguments, PYTHONPATH=str(folder), **environment) as child:
        addresses = (re.findall(r"http://127\.0\.0\.1:\d+", line) for line in child.stderr)
        with httpx.Client(base_url=next(filter(None, addresses))[0], timeout=300, trust_env=False) as client:
            yield child, client


def status_under(client, host):
    return client.get("/model", headers={"Host": host}).status_code


def test_the_command_listens_on_loopback_and_finishes_what_is_in_flight(tmp_path):
    with command(tmp_path, AGR_TOKEN="t") as (child, client), ThreadPoolExecutor() as thread:
        client.headers["Authorization"] = "Bearer t"
        assert status_under(client, "any.example") == 200
        answer = thread.submit(results, client, "/predict", ["slow"])
        helpers.wait_until((tmp_path / "begun").exists, child)
        child.terminate()

        def is_closed():
            try:
                return not client.get("/health")
            except httpx.TransportError:
                return True

        helpers.wait_until(is_closed, child)
        time.sleep(server._PATIENCE + 0.5)  # which is for clients, and not for the model
        (tmp_path / "free").touch()
        assert answer.result()[0]["probability"] == 0.75
        assert "slow" not in helpers.ended(child, -signal.SIGTERM)


def test_without_a_token_the_command_answers_local_names_alone_and_outlasts_no_stalled_client(tmp_path):
    with command(tmp_path) as (child, client):
        local = "localhost:8000", "LOCALHOST.", "app.localhost", "127.0.0.1:80", "[::1]:8000", "[::1]"
        foreign = "rebound.example:8000", "localhost.rebound.example", "127.0.0.1.rebound.example", ""
        assert [status_under(client, host) for host in local + foreign] == [200] * 6 + [403] * 4
        body = f'{{"texts": ["{"é" * 500_000}"]}}'  # its answer is more than the sockets hold
        with sending(client.base_url, "{", 50), sending(client.base_url, body, len(body.encode())) as unread:
            assert unread.recv(12) == b"HTTP/1.1 200"
            child.terminate()
            assert child.wait(30) == -signal.SIGTERM


def test_a_proxy_s_name_can_be_allowed(serve):
    client = serve(explainer_of(summing), "", ["Models.example"])
    assert [status_under(client, host) for host in ("models.example:443", "other.example")] == [200, 403]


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
@pytest.mark.parametrize(
    "run, on_accelerator", [("agent_run", False), ("agent_run", True), ("ticket_run", False)]
)
def test_nothing_is_compiled_after_the_warm_up(request, run, on_accelerator, serve, caplog, monkeypatch):
    explainer = agr_jax.load(request.getfixturevalue(run))._explainer
    if on_accelerator:  # its shapes, with batches that a CPU can afford
        monkeypatch.setattr(encoder, "_SLOTS_ON_A_CPU", [size // 8 for size in encoder._SLOTS_ELSEWHERE])
    jax.clear_caches()
    warming.warm_up(explainer)
    client = serve(explainer)
    jax.config.update("jax_log_compiles", True)  # for every thread
    try:
        different = [f"my parcel is {'late ' * n}" for n in range(40)]
        assert client.post("/predict", json={"texts": different}).is_success
        for count, length in ((1, 1), (200, 1), (1, 5), (3, 20), (40, 7), (2, 200)):
            for route in ("/predict", "/explain"):
                assert client.post(route, json={"texts": ["my parcel is late " * length] * count}).is_success
    finally:
        jax.config.update("jax_log_compiles", False)
    assert [line[:200] for line in caplog.messages if line.startswith("Compiling")] == []
