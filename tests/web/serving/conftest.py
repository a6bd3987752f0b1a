"""Servers on loopback, each on a thread of this process."""

import socket
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn

from agr_jax.web.serving.app import make_app


@contextmanager
def _running(explainer, token="", hosts=()):
    server = uvicorn.Server(uvicorn.Config(make_app(explainer, token, hosts), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as bound:
        thread = threading.Thread(target=server.run, args=[[bound]])
        address = f"http://127.0.0.1:{bound.getsockname()[1]}"
        thread.start()
        try:
            with httpx.Client(base_url=address, timeout=300, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    """`serve(explainer)` gives a client."""
    with ExitStack() as servers:
        yield lambda *how: servers.enter_context(_running(*how))
