"""A stand-in on loopback for as much of Google Cloud Storage's JSON API as a run uses."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
import pytest


class _Handler(BaseHTTPRequestHandler):
    def _described(self, name):
        return {"name": name, "bucket": "runs", "size": str(len(self.server.objects[name]))}

    def _answer(self, name, query, body):
        objects = self.server.objects
        if status := self.server.statuses.get(self.command):
            return status, {}
        if self.command == "POST":
            _, about, rest = body.split(b"\n\n", 2)
            name = json.loads(about.partition(b"\n")[0])["name"]
            if name in objects and query.get("ifGenerationMatch") == "0":
                return 412, {}
            objects[name] = rest.rpartition(b"\n--")[0]
            return 200, self._described(name)
        if not name:
            names = sorted(each for each in objects if each.startswith(query.get("prefix", "")))
            return 200, {"kind": "storage#objects", "items": [*map(self._described, names)]}
        if name not in objects:
            return 404, {}
        if self.command == "DELETE":
            del objects[name]
            return 200, {}
        return 200, objects[name] if query.get("alt") == "media" else self._described(name)

    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, content = self._answer(
            unquote(url.path.partition("/o/")[2]), dict(parse_qsl(url.query)), body
        )
        if status != 200:
            content = {"error": {"code": status, "message": "The stand-in says no."}}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(monkeypatch):
    """gs://runs. It has `objects` by name, and `statuses` to answer a method with."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.objects, server.statuses = {}, {}
        # gcsfs asks a metadata server for credentials, and on a Google host for its telemetry too.
        for name, value in {
            "NO_GCE_CHECK": "true",
            "GCSFS_NO_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        options = {"token": "anon", "endpoint_url": f"http://127.0.0.1:{server.server_port}"}
        for scheme in ("gs", "gcs"):
            monkeypatch.setitem(fsspec.config.conf, scheme, options)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
