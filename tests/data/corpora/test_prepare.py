import gzip
import hashlib
import io
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from agr_jax.cli import prepare
from agr_jax.core.errors import AgrError
from agr_jax.data import limits
from agr_jax.data.corpora.catalogue import PACKAGES
from agr_jax.data.corpus import load_corpus
from agr_jax.data.spec import DataSpec


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Serves `files` on loopback, and stands in for every original address."""
    state = SimpleNamespace(files={}, requests=[], withheld=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            body = state.files.get(self.path[1:])
            if body is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) - state.withheld])

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        state.url = f"http://127.0.0.1:{httpd.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, package in PACKAGES.items():
            local = tuple(item._replace(url=f"{state.url}/{item.name}") for item in package.downloads)
            monkeypatch.setitem(PACKAGES, name, package._replace(downloads=local))
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        httpd.shutdown()


@pytest.fixture
def run(command, tmp_path):
    return lambda name, *options: command(prepare, name, f"--data_dir={tmp_path / 'data'}", *options)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def hotel_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("../escaped.txt", "outside")
        for aspect in ("Location", "Service", "Cleanliness"):
            for split in ("train", "dev"):
                rows = "task\tlabel\ttext\nhotel\t0\tbad\nhotel\t1\tgood\n"
                archive.writestr(f"data/oracle/hotel_{aspect}.{split}", rows)
            marked = f"task\tlabel\ttext\trationale\nhotel\t1\tfine {aspect}\t1 0\n"
            archive.writestr(f"data/target/hotel_{aspect}.train", marked)
    return buffer.getvalue()


def test_hotel_is_fetched_verified_laid_out_and_not_fetched_twice(run, server, tmp_path, monkeypatch, caplog):
    content = server.files["data.zip"] = hotel_zip()
    pinned = PACKAGES["hotel"].downloads[0]._replace(sha256=hashlib.sha256(content).hexdigest())
    monkeypatch.setitem(PACKAGES, "hotel", PACKAGES["hotel"]._replace(downloads=(pinned,)))
    printed = run("hotel")
    assert "research use only" in caplog.text
    assert len(printed.splitlines()) == len(files_in(tmp_path)) == 9  # and so no escaped.txt
    assert load_corpus(DataSpec("hotel", "service", str(tmp_path / "data"))).test[0].tokens[1] == "Service"
    assert run("hotel") == printed and server.requests == ["/data.zip"]


@pytest.mark.parametrize(
    ("name", "files", "withheld", "message"),
    [
        ("hotel", {"data.zip": b"other"}, 0, "SHA-256 checksum"),
        ("glove", {}, 0, "Cannot fetch .*glove.6B.zip: 404"),
        ("movies", {"movies.tar.gz": gzip.compress(b"x")}, 5, "cut short"),
        ("movies", {"movies.tar.gz": b"<html>Sign in</html>"}, 0, "SHA-256 checksum"),
        ("wine", {}, 0, "Choose from beer,"),
    ],
    ids=["checksum", "absent", "cut", "error page", "name"],
)
def test_a_bad_download_leaves_no_file(run, server, tmp_path, name, files, withheld, message):
    server.files, server.withheld = files, withheld
    with pytest.raises(AgrError, match=message):
        run(name)
    assert files_in(tmp_path) == []


def test_movies_must_be_the_original_or_a_repacked_copy_that_is_trusted(run, write, tmp_path):
    line = '{"annotation_id": "a", "classification": "POS", "evidences": []}'
    for name, content in {"docs/a": "fine", "val.jsonl": line, "test.jsonl": line}.items():
        write(f"set/{name}", content)
    other = shutil.make_archive(str(tmp_path / "other"), "gztar", tmp_path, "set")
    write("set/train.jsonl", line)
    repacked = shutil.make_archive(str(tmp_path / "repacked"), "gztar", tmp_path, "set")
    with pytest.raises(AgrError, match=r"not the original's 66e18d4e6c9df9e9.*--noverify"):
        run("movies", f"--archive={repacked}")
    with pytest.raises(AgrError, match="not an archive of Movies"):
        run("movies", f"--archive={other}", "--noverify")
    with pytest.raises(AgrError, match="not a whole gzip file"):
        run("movies", "--archive=" + write("page.html", "<html>Sign in</html>"), "--noverify")
    assert files_in(tmp_path / "data") == []
    run("movies", f"--archive={repacked}", "--noverify")
    assert files_in(tmp_path / "data") == ["movies/movies.tar.gz"]


def test_a_broken_run_goes_on_where_it_stopped(run, server, tmp_path):
    names = ["annotations.json", *(f"reviews.aspect{k}.heldout.txt.gz" for k in range(4))]
    options = ("--noverify", f"--mirror={server.url}/copy/")
    server.files = {f"copy/{name}": gzip.compress(b"x") for name in names[:3]}
    with pytest.raises(AgrError, match="aspect2"):
        run("beer_small", *options)
    server.files = {f"copy/{name}": gzip.compress(b"x") for name in names[3:]}
    run("beer_small", *options)
    assert files_in(tmp_path / "data/beer") == names


def test_an_archive_on_disk_is_checked_too_and_needs_no_network(run, server, write, tmp_path, monkeypatch):
    option = "--archive=" + write("downloads/renamed.zip", hotel_zip())
    with pytest.raises(AgrError, match="--noverify"):
        run("hotel", option)
    with pytest.raises(AgrError, match=r"lacks glove\.6B\.100d\.txt"):
        run("glove", option, "--noverify")
    with monkeypatch.context() as patch, pytest.raises(AgrError, match="unpacks to more than"):
        patch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
        run("hotel", option, "--noverify")
    run("hotel", option, "--noverify")
    assert len(files_in(tmp_path / "data")) == 9 and server.requests == []
