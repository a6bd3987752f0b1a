"""A real S3 server on loopback, behind a relay that can be cut."""

import select
import shutil
import socket
import socketserver
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, suppress

import pytest

from agr_jax.core.addresses import store_of

_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def _free_ports():
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in _PORTS]


def _error_answer(status, code):
    body = f"<Error><Code>{code}</Code><Message>The relay says no.</Message></Error>"
    return f"HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads, is_cut = True, False
    upload_error = None  # a status and S3's code, to answer each upload with

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self._port = port

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while True:
                for ready in select.select([client, server], [], [])[0]:
                    if not (data := ready.recv(2**20)) or self.is_cut:
                        return
                    if self.upload_error and data.startswith(b"PUT "):
                        return client.sendall(_error_answer(*self.upload_error))
                    (server if ready is client else client).sendall(data)


@pytest.fixture(scope="session")
def relay(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH, which conda-forge has as seaweedfs")
    folder, ports = tmp_path_factory.mktemp("s3"), dict(zip(_PORTS, _free_ports(), strict=True))
    command = [
        *("weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=200", "-volume.max=50", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    # With keys of its own and no file or metadata service to look in, no real credential is sought.
    keys = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "tests-only", "AWS_MAX_ATTEMPTS": "1"}
    keys |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), str(folder / "none"))
    keys |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1", "no_proxy": "127.0.0.1"}
    with pytest.MonkeyPatch.context() as patch, Relay(ports["s3.port"]) as found, ExitStack() as stack:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "FSSPEC_S3_ENDPOINT_URL"):
            patch.delenv(name, raising=False)
        for name, value in (
            keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{found.server_address[1]}"}
        ).items():
            patch.setenv(name, value)
        log = stack.enter_context((folder / "log").open("w"))
        server = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log, cwd=folder))
        stack.callback(server.kill)
        threading.Thread(target=found.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(found.shutdown)
        store, deadline = store_of("s3://"), time.monotonic() + 120
        store.retries = 1
        while True:
            try:
                store.makedirs("runs", exist_ok=True)
                store.pipe_file("runs/ready", b"." * 5000)
                break
            except Exception:
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.5)
        yield found


@pytest.fixture
def address(relay):
    relay.is_cut, relay.upload_error = False, None
    return f"s3://runs/{uuid.uuid4().hex}"
