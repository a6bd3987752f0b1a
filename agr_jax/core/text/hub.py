"""A Hugging Face model's files, from one commit on the Hub or from a folder, without PyTorch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError

EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"
# What a library raises when it is called wrongly. That is our fault, and never a file's or the network's.
WRONG_CALL = (TypeError, AttributeError, ImportError)
WEIGHTS = "model.safetensors"
_SHARDS = "model.safetensors.index.json"
_FLOATS = ("F64", "F32", "F16", "BF16")  # Weights of any other type are quantized, and are refused.
_LOG_IN = "give a token that may read it, by `hf auth login` or HF_TOKEN"
_GO_ONLINE = "Run once without HF_HUB_OFFLINE, or name a folder that has the whole model."


class Unreachable(AgrError):
    """Neither the Hub nor the cache gives the model."""


@dataclass(frozen=True)
class ModelFiles:
    name: str  # of a folder, or on the Hub
    commit: str = ""  # a folder has none

    @classmethod
    def of(cls, model: str, commit: str = "") -> "ModelFiles":
        """`model` is a folder, NAME or NAME@REVISION. `commit` pins it to what an earlier look-up found."""
        if model and Path(model).expanduser().is_dir():
            return cls(model)
        name, _, revision = model.partition("@")
        if name and Path(name).expanduser().is_dir():
            raise AgrError(f"{name} is a folder, which has no revisions. Leave @{revision} out.")
        if commit:
            return cls(name, commit)
        for file in ("config.json", "tokenizer.json"):
            if path := _download(name, revision or "main", file, has_substitute=True):
                return cls(name, path.parent.name)  # the cache keeps a folder for each commit
        from huggingface_hub import constants

        offline = f" {_GO_ONLINE}" if constants.HF_HUB_OFFLINE else ""
        raise Unreachable(
            f"Cannot get config.json of hf:{model}: it is no folder, and no such model was found. "
            f"Check the name{' and the revision' * bool(revision)}, as in hf:{EXAMPLE}.{offline}"
        )

    def __str__(self) -> str:
        """The name that selects exactly these files after `hf:`."""
        return f"{self.name}@{self.commit}" if self.commit else self.name

    def find(self, file: str, has_substitute: bool = False) -> Path | None:
        """The file's path, or None if absent. Offline, an uncached file with a substitute gives None."""
        if self.commit:
            return _download(self.name, self.commit, file, has_substitute)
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

    def config(self) -> dict[str, Any]:
        """config.json, of a model that is to be run."""
        config = read_json(self.require("config.json"))
        if config.get("quantization_config"):
            raise self._quantized("its config.json has a quantization_config")
        return config  # type: ignore[no-any-return]

    def _quantized(self, sign: str) -> AgrError:
        return AgrError(
            f"hf:{self.name} is quantized ({sign}), and would give wrong numbers here. "
            "Choose the model that it was made from."
        )

    def weight_files(self, folder: str = "") -> dict[str, str]:
        """The file of each tensor. Of a model in shards, none is fetched yet. `folder` ends in a slash."""
        whole = folder + WEIGHTS
        if not self.find(whole, has_substitute=True) and (index := self.find(_SHARDS, has_substitute=True)):
            if not isinstance(files := read_json(index).get("weight_map"), dict):
                raise damaged(index, "it has no weight_map")
            return files
        with _opened(self.require(whole)) as weights:
            return dict.fromkeys(weights.keys(), whole)

    def require_floats(self, files: dict[str, str]) -> None:
        """Refuses quantized weights among `files`, a part of what `weight_files` gives."""
        for file in sorted({*files.values()}):
            with _opened(self.require(file)) as weights:
                for name in (name for name in files if files[name] == file and name.endswith(".weight")):
                    if (kind := weights.get_slice(name).get_dtype()) not in _FLOATS:
                        raise self._quantized(f"{name:.80} is of the type {kind}")

    def tensors(self, files: dict[str, str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yields the name and the array of each tensor in `files`, a part of what `weight_files` gives."""
        self.require_floats(files)
        paths = {file: self.require(file) for file in {*files.values()}}
        for name, file in files.items():
            # An open file keeps in memory all that was read from it, so each tensor opens it anew.
            with _opened(paths[file]) as weights:
                array = weights.get_tensor(name)
            yield name, array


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


def _download(name: str, revision: str, file: str, has_substitute: bool) -> Path | None:
    """The file's path, or None if it is known to be absent. Being offline does not prove that."""
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except WRONG_CALL:
        raise
    except errors.GatedRepoError:
        raise AgrError(f"hf:{name} is gated. On its page, accept its terms. Then {_LOG_IN}.") from None
    except Exception as error:  # the HTTP library beneath, and so its errors, differ between versions
        answers = (getattr(each, "response", None) for each in (error, error.__cause__))
        statuses = {getattr(answer, "status_code", None) for answer in answers}
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        start = f"Cannot get {file} of hf:{name}"
        # The Hub answers alike for a private model and for one that does not exist.
        if isinstance(error, errors.RepositoryNotFoundError) or statuses & {401, 403}:
            raise Unreachable(
                f"{start}: it is no folder, and the Hub does not show it ({cause}). "
                f"Check the name, as in hf:{EXAMPLE}. If the model is private or gated, {_LOG_IN}."
            ) from None
        if 404 in statuses:
            _note_absence(name, revision, file)
            return None
        if isinstance(error, FileNotFoundError) and _is_known_absent(name, revision, file):
            return None
        if not constants.HF_HUB_OFFLINE:
            raise Unreachable(
                f"{start}: it is no folder, and the download failed ({cause}). Check the network and the "
                f"name, as in hf:{EXAMPLE}. HF_HUB_OFFLINE=1 uses what was downloaded before."
            ) from None
        if has_substitute:
            return None
        raise Unreachable(
            f"{start}: it was never downloaded, and the cache does not say whether the model has one. "
            + _GO_ONLINE
        ) from None


def _note_absence(name: str, revision: str, file: str) -> None:
    """Records in the Hub's cache that the file is absent, which its library skips for some mirrors."""
    from huggingface_hub import constants, file_download

    # Only a commit is noted, since a branch may gain the file later.
    if file_download.REGEX_COMMIT_HASH.fullmatch(revision) and ".." not in file:
        folder = file_download.repo_folder_name(repo_id=name, repo_type="model")
        note = Path(constants.HF_HUB_CACHE, folder, ".no_exist", revision, *file.split("/"))
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()


def _is_known_absent(name: str, revision: str, file: str) -> bool:
    """Whether the cache shows the file absent, by an earlier answer or the list from `hf download`."""
    import huggingface_hub

    with suppress(Exception):  # there is no such list, or an earlier version has no such function
        return all(
            each.path != file for each in huggingface_hub.get_cached_repo_tree(name, revision=revision)
        )
    return bool(huggingface_hub.try_to_load_from_cache(name, file, revision=revision))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16; JAX installs it)
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as weights:
            yield weights
    except SafetensorError as error:
        raise damaged(path, error) from None
