"""A model's files: from one commit of a stand-in Hub, and from folders that have no tokenizer.json."""

import base64
import hashlib
import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

from agr_jax import AgrError, Config
from agr_jax.core.text import hf_tokenizer, hub
from agr_jax.data.vector_files import model_vectors
from agr_jax.nn import with_encoder
from agr_jax.nn.transformer.architecture import Architecture, read_architecture
from agr_jax.nn.transformer.pieces import Splitter
from agr_jax.nn.transformer.pretrained import read_pretrained
from agr_jax.store.folder import RunFolder
from agr_jax.training.runs.loader import require_same_data
from tests.nn import models

FIRST, SECOND = "1" * 40, "2" * 40


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Serves a/b at two commits. Change what a revision names, or give a file a status and an error code."""
    names = {"main": SECOND, "v1": FIRST, FIRST: FIRST, SECOND: SECOND}
    models.write_model(tmp_path / FIRST)
    models.write_sentence_model(tmp_path / SECOND, {"pooling_mode": "cls"})
    weights = tmp_path / SECOND / "model.safetensors"
    save_file({name: array + 1 for name, array in load_file(weights).items()}, weights)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            revision, _, file = self.path.removeprefix("/a/b/resolve/").partition("/")
            path = tmp_path / names.get(revision, "nowhere") / file
            content = path.read_bytes() if path.is_file() else b""
            status, _, code = str(names.get(file, "200" if content else "404 EntryNotFound")).partition(" ")
            self.send_response(int(status))
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", names.get(revision, ""))
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def do_POST(self):
            """Takes an upload to the second commit, in which no file is kept apart for its size."""
            lines = [*map(json.loads, self.rfile.read(int(self.headers["Content-Length"])).splitlines())]
            for file in (line["value"] for line in lines if line.get("key") == "file"):
                (tmp_path / SECOND / file["path"]).write_bytes(base64.b64decode(file["content"]))
            modes = [
                each | {"uploadMode": "regular", "shouldIgnore": False} for each in lines[0].get("files", ())
            ]
            answer = {"files": modes, "commitOid": SECOND, "commitUrl": f"{address}/a/b/commit/{SECOND}"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield names
        server.shutdown()


def test_a_revision_is_taken_and_its_commit_recorded(served):
    found = [with_encoder(Config(encoder=f"hf:a/b{end}")).as_dict()["architecture"] for end in ("", "@v1")]
    assert [(each["commit"], each["pooling"]) for each in found] == [(SECOND, "cls"), (FIRST, "mean")]


def test_all_files_are_of_one_commit_though_the_branch_moves(served):
    shape, served["v1"] = read_architecture("a/b@v1"), SECOND
    assert not read_pretrained("a/b@v1", shape).weights["embeddings"]["norm"]["bias"].any()


def test_what_is_absent_is_named(served, tmp_path):
    with pytest.raises(AgrError, match=r"hf:a/b@v9.* the revision"):
        read_architecture("a/b@v9")
    with pytest.raises(AgrError, match="a folder, which has no revisions"):
        read_architecture(f"{tmp_path / FIRST}@v1")
    (tmp_path / SECOND / "model.safetensors").unlink()
    with pytest.raises(AgrError, match=r"model\.safetensors: no such file"):
        read_pretrained("a/b", read_architecture("a/b"))


def test_a_failed_download_does_not_pass_for_a_model_without_that_file(served):
    served["modules.json"] = 403
    with pytest.raises(AgrError, match=r"Cannot get modules\.json"):
        read_architecture("a/b")


@pytest.mark.parametrize("absent", ["404 EntryNotFound", "404"])  # from the Hub, and from a mirror
def test_offline_the_cache_serves(served, monkeypatch, absent):
    served["modules.json"] = absent
    shape = read_architecture("a/b@v1")
    served.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read_architecture("a/b@v1") == shape


@pytest.mark.parametrize("file", ["modules.json", "sentence_bert_config.json", "model.safetensors"])
def test_offline_a_file_that_was_never_fetched_does_not_pass_for_absent(served, tmp_path, monkeypatch, file):
    (tmp_path / SECOND / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    read_pretrained("a/b", read_architecture("a/b"))
    hub.ModelFiles.of("a/b").require(file).unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(AgrError, match=f"Cannot get {file}.*Run once without HF_HUB_OFFLINE"):
        read_pretrained("a/b", read_architecture("a/b"))


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        ("401 GatedRepo", "accept its terms.*HF_TOKEN"),
        ("403 GatedRepo", "accept its terms.*HF_TOKEN"),
        ("401 RepoNotFound", "private.*HF_TOKEN"),
        ("404 RepoNotFound", "private.*HF_TOKEN"),
        ("403", "private.*HF_TOKEN"),
    ],
)
def test_a_model_that_needs_a_login_says_so(served, answer, remedy):
    served["config.json"] = served["tokenizer.json"] = answer
    with pytest.raises(AgrError, match=remedy) as raised:
        read_architecture("a/b")
    assert "network" not in str(raised.value)


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.float8_e4m3fn])
def test_quantized_weights_are_refused(tmp_path, dtype):
    models.write_model(tmp_path)
    model, weights = str(tmp_path), load_file(tmp_path / "model.safetensors")
    rounded = {name: (20 * x).astype(dtype) for name, x in weights.items() if x.ndim == 2}
    save_file(weights | rounded, tmp_path / "model.safetensors")
    with pytest.raises(AgrError, match="is quantized"):
        read_pretrained(model, read_architecture(model))
    with pytest.raises(AgrError, match="is quantized"):
        model_vectors(model, Counter())
    models.write_model(tmp_path, quantization_config={"quant_method": "compressed-tensors"})
    with pytest.raises(AgrError, match="is quantized"):
        read_architecture(model)


@pytest.mark.slow
def test_a_run_records_the_commit_of_its_vectors_and_resumes_without_the_hub(served, agr, tiny, tmp_path):
    flags = (
        f"--workdir={tmp_path / 'run'}",
        "--vectors=hf:a/b@v1",
        *tiny(steps=1, agent_steps=1, max_length=8),
    )
    assert agr("train", *flags).code == 0
    facts = (folder := RunFolder(tmp_path / "run")).description().facts
    assert facts.vectors_hash == f"hf:a/b@{FIRST}"
    assert "word vectors differ" in agr("train", *flags, "--vectors=hf:a/b").err
    require_same_data(facts.fingerprint, "hf:a/b", folder, "")  # as an older folder names them
    served.clear()
    assert agr("train", *flags).code == 0


def with_vocabulary(folder, pieces=models.PIECES, **config):
    models.write_model(folder)
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n", "utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)


def splitter_of(model):
    return Splitter(json.dumps(hf_tokenizer.read_settings(hub.ModelFiles.of(model))).encode(), 10**6)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, "zoe 東 京"),
        ({"do_lower_case": False}, "Zoë 東 京"),
        ({"strip_accents": False, "tokenize_chinese_chars": False}, "zoë 東 ##京"),
        ({"do_lower_case": False, "strip_accents": True}, "Zoe 東 京"),
    ],
)
def test_a_vocabulary_is_read_as_its_tokenizer_config_says(config, expected, tmp_path):
    pieces = ["</s>", "<s>", "<?>", "zoe", "zoë", "Zoe", "Zoë", "東", "京", "##京"]
    special = {"cls_token": "<s>", "sep_token": {"content": "</s>"}, "unk_token": "<?>"}
    splitter = splitter_of(with_vocabulary(tmp_path, pieces, **config | special))
    assert [pieces[index] for index in splitter.encode("Zoë 東京 x")] == [*expected.split(), "<?>"]
    assert splitter.frame(None) == [1, 0]


def test_a_vocabulary_gives_the_encoder_and_the_vectors_that_tokenizer_json_does(tmp_path, tiny_model):
    both = with_vocabulary(tmp_path), tiny_model.removeprefix("hf:")
    shape, text = (
        Architecture(**with_encoder(Config(encoder=tiny_model)).architecture),
        "The héad [SEP] isn't",
    )
    ours, theirs = (read_pretrained(model, shape).splitter.encode(text) for model in both)
    assert ours == theirs
    np.testing.assert_equal(*(model_vectors(model, Counter(["hazy"])) for model in both))


def test_a_vocabulary_of_another_tokenizer_is_refused(tmp_path):
    with pytest.raises(AgrError, match="BertJapaneseTokenizer cannot be made"):
        splitter_of(with_vocabulary(tmp_path, tokenizer_class="BertJapaneseTokenizer"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["distilbert/distilbert-base-uncased-finetuned-sst-2-english", "FacebookAI/roberta-base"]
)
def test_a_published_vocabulary_splits_as_transformers_does(name, tmp_path):
    import transformers

    files, text = hub.ModelFiles.of(name), "Zoë won't pay  $4.50 in 東京…\n😀"
    for path in filter(
        None, map(files.find, ["vocab.txt", "vocab.json", "merges.txt", "tokenizer_config.json"])
    ):
        (tmp_path / path.name).symlink_to(path)
    splitter = splitter_of(str(tmp_path))
    opening, closing = splitter.frame(None)
    assert [opening, *splitter.encode(text), closing] == transformers.AutoTokenizer.from_pretrained(name)(
        text
    ).input_ids
