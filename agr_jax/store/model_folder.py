"""A model folder: what inference needs, and nothing else. docs/shipping.md describes the format."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from agr_jax.core.addresses import is_address
from agr_jax.core.cache import atomic_write, sha256
from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.text import hub
from agr_jax.core.text.vocabulary import WORDS_FILE
from agr_jax.store import upgrade
from agr_jax.store.checkpoints import flattened
from agr_jax.store.description import CONFIG_FILE, PACKING, damaged
from agr_jax.store.folder import MODEL_FILES, RunFolder

_WEIGHTS, _TOKENIZER, _CARD = MODEL_FILES
_READ = (_WEIGHTS, _TOKENIZER, WORDS_FILE)  # the files that loading reads, beside config.json
_TOKENIZER_KEY = "arrays.encoder.tokenizer"
_PATHS = ("train_file", "dev_file", "test_file", "corrections_file", "agent_from")
_NOTES = ("step", "neglected", "scores")  # the notes of a checkpoint that a saved model keeps
# A saved model leaves these out: they serve only scoring, and the baselines hold phrases of training texts.
_FOR_SCORING = ("judge", "baseline", "query_baseline")
# The default model stacks these: the final fit first, then fits that left dev texts out.
_WITH_FITS = tuple(f"arrays.{part}.{name}" for part in ("head", "ngrams") for name in ("weights", "bias"))


def _file_name(path: str) -> str:
    return PureWindowsPath(path).name  # It splits at both kinds of slash.


def _without_folders(source: str) -> str:
    """Strips the folders from a path, or from `hf:FOLDER`. A name on the Hub is kept whole."""
    model = source.removeprefix("hf:")
    is_on_hub = model != source and model[:1].isalnum() and model.count("/") < 2 and not {*model} & {*"\\:"}
    return source if is_on_hub else "hf:" * (model != source) + _file_name(model)


def _described(description: Mapping[str, Any]) -> dict[str, Any]:
    """Returns config.json for a saved model, in which each path is cut down to its file's name."""
    found = upgrade.settings(description)
    facts = dict(found["data"])
    found |= {name: _file_name(found.get(name, "")) for name in _PATHS} | {"data_dir": ""}
    found |= {name: _without_folders(found[name]) for name in ("encoder", "vectors")}
    found["options"] = {
        name: _file_name(x) if os.path.isabs(str(x)) else x for name, x in found["options"].items()
    }
    facts["sources"] = {_file_name(path): digest for path, digest in facts["sources"].items()}
    facts["vectors_hash"] = _without_folders(facts["vectors_hash"])
    return found | {"format_version": upgrade.FORMAT_VERSION, "data": facts}


def _contents(snapshot: Mapping[str, Any]) -> tuple[dict[str, bytes], dict[str, str]]:
    """Returns the files that inference reads, and the few string arrays, which safetensors cannot hold."""
    is_default, words = snapshot["description"]["method"] == DEFAULT_METHOD, dict(snapshot["vocabulary"])
    kept = {name: own for name, own in snapshot["arrays"].items() if is_default or name not in _FOR_SCORING}
    parts = {"weights": snapshot["weights"], "dev": snapshot["dev"], "arrays": kept}
    arrays = flattened(parts | {"vectors": words.pop("vectors", None)})
    # The dev texts' hashes are left out, so the fits that served only those texts can go too.
    arrays |= {f"dev.calibration.{name}": np.zeros(0, np.uint64) for name in ("dev_keys", "dev_folds")}
    arrays |= {key: arrays[key][:1] for key in _WITH_FITS if is_default}
    files = {_TOKENIZER: arrays.pop(_TOKENIZER_KEY).tobytes()} if _TOKENIZER_KEY in arrays else {}
    files |= {WORDS_FILE: json.dumps(words).encode()} if words else {}
    strings = {key: str(arrays.pop(key)) for key in [*arrays] if arrays[key].dtype.kind == "U"}
    tensors = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    return files | {_WEIGHTS: safetensors.numpy.save(tensors)}, strings


def _require_ours(path: Path) -> None:
    """Refuses to replace a folder that holds anything but a saved model, or whose card was edited."""
    remedy = "Choose another folder, or move that away."
    try:
        written = {CONFIG_FILE: "", **json.loads((path / CONFIG_FILE).read_bytes())[PACKING]["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        written = {}
    for file in sorted(path.iterdir()):
        if file.name not in written or not file.is_file():
            raise AgrError(f"{path} has {file.name}, which is not of a saved model. {remedy}")
        if file.name == _CARD and sha256(file) != written[_CARD]:
            raise AgrError(f"{file} was edited, and saving would replace it. {remedy}")


def save(snapshot: Mapping[str, Any], card: str, folder: str | os.PathLike[str]) -> None:
    """Writes a model folder. `snapshot` has the fields of a Snapshot, and `card` is its README.md."""
    files, strings = _contents(snapshot)
    files[_CARD] = card.encode(errors="replace")
    packing = {
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        "strings": strings,
        "notes": {key: snapshot["notes"][key] for key in _NOTES if key in snapshot["notes"]},
        "lines": [{key: x for key, x in line.items() if key != "time"} for line in snapshot["lines"]],
    }
    described = _described(snapshot["description"]) | {PACKING: packing}
    files[CONFIG_FILE] = json.dumps(described, indent=2).encode()
    replace_folder(folder, files, _require_ours)


def replace_folder(
    folder: str | os.PathLike[str], files: Mapping[str, bytes], require_ours: Callable[[Path], None]
) -> None:
    """Writes the folder whole or not at all. `require_ours` raises if the one there must not be replaced."""
    if is_address(folder) or str(folder).startswith("hf:"):
        raise AgrError(f"A model is saved to a local folder, not to {folder}. Upload that afterwards.")
    path = Path(folder).expanduser().resolve()
    if os.path.lexists(path) and not path.is_dir():
        raise AgrError(f"{path} is a file, and a model is a folder. Choose another, or move that away.")
    new, old = (path.with_name(f".{path.name}.{uuid.uuid4().hex}.{kind}") for kind in ("partial", "replaced"))
    try:
        for name, content in files.items():
            with atomic_write(new / name) as file:
                file.write(content)
        if path.exists():
            require_ours(path)
            path.rename(old)
        new.rename(path)
    except OSError as error:
        raise AgrError(f"Could not write {path}: {error.strerror or error}. Nothing was changed.") from None
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for each in (new, old):
            shutil.rmtree(each, ignore_errors=True)


def located(where: str | os.PathLike[str]) -> RunFolder:
    """Opens a run's or a model's folder. One on the Hub is downloaded first."""
    if not (isinstance(where, str) and where.startswith("hf:")):
        return RunFolder(where)
    files = hub.ModelFiles.of(where.removeprefix("hf:"))
    folder = RunFolder(files.require(CONFIG_FILE).parent)
    if (packing := folder.description().packing) is None and files.commit:
        raise AgrError(f"{where} is a run folder, and not a saved model. Upload what `agr export` writes.")
    for name in _needed(folder) if packing is not None else ():
        files.require(name)
    return folder


def _needed(folder: RunFolder) -> dict[str, str]:
    """Returns the hash of each file to read. The names are fixed, so config.json cannot name another file."""
    try:
        files = (folder.description().packing or {})["files"]
        return {name: files[name] for name in _READ if name == _WEIGHTS or name in files}
    except (KeyError, TypeError) as error:
        raise damaged(folder.path, error) from None


def read(folder: RunFolder) -> dict[str, Any]:
    """Reads a model folder, and returns the fields of a Snapshot that do not come from config.json."""
    files, packing = {}, folder.description().packing or {}
    for name, digest in _needed(folder).items():
        path = folder.path / name
        files[name] = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(files[name]).hexdigest() != digest:
            fault = "differs from what was saved" if path.is_file() else "is missing"
            raise AgrError(
                f"The model in {folder.path} is damaged: {name} {fault}. Copy or download it again."
            )
    try:
        arrays = safetensors.numpy.load(files.pop(_WEIGHTS))
        arrays |= {key: np.array(text) for key, text in packing["strings"].items()}
        arrays |= {_TOKENIZER_KEY: np.frombuffer(files[_TOKENIZER], np.uint8)} if _TOKENIZER in files else {}
        found = {"weights": {}, "arrays": {}, "vectors": None} | traverse_util.unflatten_dict(arrays, sep=".")
        vectors = found.pop("vectors")
        words = json.loads(files[WORDS_FILE]) | {"vectors": vectors} if WORDS_FILE in files else {}
        return found | {"vocabulary": words, "lines": [*packing["lines"]], "notes": {**packing["notes"]}}
    except (KeyError, TypeError, AttributeError, ValueError, safetensors.SafetensorError) as error:
        raise damaged(folder.path, error) from None
