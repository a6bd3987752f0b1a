"""A Hugging Face model's files, from one commit on the Hub or from a folder, without PyTorch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError

EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"
# What a library raises when it is called wrongly. That is our fault, and never a file's or the network's.
WRONG_CALL = (TypeError, AttributeError, ImportError)
_WEIGHTS, _SHARDS = "model.safetensors", "model.safetensors.index.json"


class Unreachable(AgrError):
    """Neither the Hub nor the cache gives the model."""


@dataclass(frozen=True)
class ModelFiles:
    name: str  # of a folder, or on the Hub
    commit: str = ""  # a folder has none

    @classmethod
    def of(cls, model: str, commit: str = "") -> "ModelFiles":
        """`model` is a folder, NAME or NAME@REVISION. `commit` is the one that it was found to be before."""
        if model and Path(model).expanduser().is_dir():
            return cls(model)
        name, _, revision = model.partition("@")
        if name and Path(name).expanduser().is_dir():
            raise AgrError(f"{name} is a folder, which has no revisions. Leave @{revision} out.")
        if commit:
            return cls(name, commit)
        for file in ("config.json", "tokenizer.json"):
            if path := _download(name, revision or "main", file):
                return cls(name, path.parent.name)  # the cache keeps a folder for each commit
        raise Unreachable(
            f"Cannot get config.json of hf:{model}: it is no folder, and no such model was found. "
            f"Check the name{' and the revision' * bool(revision)}, as in hf:{EXAMPLE}."
        )

    def __str__(self) -> str:
        """What names these very files after `hf:`."""
        return f"{self.name}@{self.commit}" if self.commit else self.name

    def find(self, file: str) -> Path | None:
        """None if the model has no such file."""
        if self.commit:
            return _download(self.name, self.commit, file)
        path = Path(self.name).expanduser() / file
        return path if path.is_file() else None

    def require(self, file: str) -> Path:
        if path := self.find(file):
            return path
        raise self.missing(file, "Choose a model that was saved whole, with safetensors weights.")

    def missing(self, file: str, remedy: str) -> AgrError:
        return AgrError(f"hf:{self.name}/{file}: no such file. {remedy}")

    def settings(self, file: str, kind: type = dict) -> Any:
        """The contents of a JSON file, or an empty `kind` if the model has no such file."""
        path = self.find(file)
        return read_json(path, kind) if path else kind()

    def weight_files(self) -> dict[str, str]:
        """The file of each tensor. Of a model in shards, none is fetched yet."""
        if not self.find(_WEIGHTS) and (index := self.find(_SHARDS)):
            if not isinstance(files := read_json(index).get("weight_map"), dict):
                raise damaged(index, "it has no weight_map")
            return files
        with _opened(self.require(_WEIGHTS)) as weights:
            return dict.fromkeys(weights.keys(), _WEIGHTS)

    def tensors(self, files: dict[str, str]) -> Iterator[tuple[str, np.ndarray]]:
        """Those of some of `weight_files`, by name."""
        for file in sorted({*files.values()}):
            with _opened(self.require(file)) as weights:
                yield from ((name, weights.get_tensor(name)) for name in files if files[name] == file)


def damaged(file: object, cause: object) -> AgrError:
    return AgrError(f"{file} cannot be read ({cause}). Download the model again.")


def read_json(path: Path, kind: type = dict) -> Any:
    try:
        contents = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error) from None
    if not isinstance(contents, kind):
        raise damaged(path, f"it holds no {kind.__name__}")
    return contents


def _download(name: str, revision: str, file: str) -> Path | None:
    """None only if the file is known to be absent. A broken connection must not pass for that."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except WRONG_CALL:
        raise
    except Exception as error:  # the HTTP library beneath, and so its errors, differ between versions
        answers = (getattr(each, "response", None) for each in (error, error.__cause__))
        if any(getattr(answer, "status_code", None) == 404 for answer in answers):
            return None
        # Without a connection, the cache may remember that the file is absent. Offline, it is all there is.
        if isinstance(error, FileNotFoundError) and (
            constants.HF_HUB_OFFLINE or try_to_load_from_cache(name, file, revision=revision)
        ):
            return None
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise Unreachable(
            f"Cannot get {file} of hf:{name}: it is no folder, and the download failed ({cause}). "
            f"Check the network and the name, as in hf:{EXAMPLE}. "
            "HF_HUB_OFFLINE=1 uses what was downloaded before."
        ) from None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16; JAX installs it)
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as weights:
            yield weights
    except SafetensorError as error:
        raise damaged(path, error) from None
