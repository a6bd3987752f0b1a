"""Checkpoints: all of the package's use of orbax.

A checkpoint is a flat table of host arrays, so it restores on any devices. Orbax writes it under a temporary
name and renames it. It carries a hash, so damage is found whatever the storage format notices. It also
records its origin, the method and the hashes of the files that it was trained with, to notice a foreign one.
"""

import hashlib
import json
import re
import shutil
import sys
import time
from collections.abc import Collection, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import tensorstore
from flax import traverse_util

from agr_jax.core.cache import sha256
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.text.vocabulary import VECTORS_FILE, WORDS_FILE
from agr_jax.store import upgrade
from agr_jax.store.description import CONFIG_FILE

ENCODER_FILE = "encoder.npz"
_TRAINED_WITH = (WORDS_FILE, VECTORS_FILE, "ngrams.npz", ENCODER_FILE, "sections.npz")  # the files hashed
_NAME = re.compile(r"\d+-\w+-\d{9}")
_HASH = "sha256"  # the key of the hash of all arrays
_MODEL_HASH = "sha256.model"  # the key of the hash of the arrays that inference reads
_KEPT = 2  # checkpoints: the latest, and one to fall back on
_SECONDS_FOR_LATE_WRITES = 2  # After a failed save, writes still in flight would make its folder again.


class Checkpoint(NamedTuple):
    arrays: dict[str, np.ndarray]
    notes: dict[str, Any]

    def nested(self) -> dict[str, Any]:
        return traverse_util.unflatten_dict(self.arrays, sep=".")

    def weights(self) -> dict[str, Any]:
        """The weights that inference uses, by group: the frozen ones, and the others' moving average."""
        state = self.nested()
        return state.get("frozen", {}) | state.get("average", {})

    def shaped_like(self, template: Any) -> Any:
        """Fills a pytree with the saved arrays. A leaf of another name or shape raises a LookupError."""

        def saved(path: Any, leaf: Any) -> np.ndarray:
            key = _key(path)
            array = self.arrays[upgrade.state_key(key, self.arrays)]
            if array.shape != leaf.shape:
                raise LookupError(f"{key} is {array.shape}, not {leaf.shape}")
            return array

        return jax.tree.map_with_path(saved, template)


def _key(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def flattened(tree: Any) -> dict[str, np.ndarray]:
    return {_key(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def checkpoint_name(stage_index: int, stage: str, step: int) -> str:
    """Names sort in the order of training."""
    return f"{stage_index:02d}-{stage}-{step:09d}"


def _digest(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for key in sorted(arrays):
        digest.update(key.encode() + arrays[key].tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def _is_of_model(key: str) -> bool:
    return key.partition(".")[0] not in ("params", "optimizers", "carried", "step", _HASH)


def _read(path: Path, model_only: bool) -> dict[str, np.ndarray]:
    """Reads orbax's zarr arrays in their OCDBT store with tensorstore, since orbax is slow to import."""
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{path}/"}}
    context, drivers = tensorstore.Context(), {".zarray": "zarr", "zarr.json": "zarr3"}
    keys = tensorstore.KvStore.open(store, context=context).result().list().result()
    listed = (key.decode().partition("/") for key in keys)
    found = {name: drivers[file] for name, _, file in listed if file in drivers}
    # A checkpoint that lacks the model's own hash must be read whole, to check the hash of all arrays.
    if model_only and _MODEL_HASH in found:
        found = {name: found[name] for name in found if _is_of_model(name) or name == _MODEL_HASH}
    opened = {
        name: tensorstore.open({"driver": driver, "kvstore": store | {"path": f"{name}/"}}, context=context)
        for name, driver in found.items()
    }
    reading = {name: array.result().read() for name, array in opened.items()}
    return {name: array.result() for name, array in reading.items()}


def _checkpointer() -> Any:
    """Returns a checkpointer that waits for no other host, since the first host is the only writer."""
    import orbax.checkpoint as ocp  # It is slow to import, and reading does not need it.

    this_host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(this_host, {this_host}, f"host{this_host}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


@cache
def silence_abandoned_writes() -> None:
    """Hides the tracebacks that writes still in flight print after one has failed. Commands call it."""
    report = sys.unraisablehook
    sys.unraisablehook = lambda lost: None if str(lost.exc_value) == "Event loop is closed" else report(lost)


def foreign_file(path: Path) -> AgrError:
    return AgrError(
        f"{path} does not belong to the weights in that folder. Restore the one that the run was trained "
        "with, or train in a new folder."
    )


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.directory, self._run_folder = run_folder / "checkpoints", run_folder

    @cached_property
    def _origin(self) -> dict[str, str]:
        """The method and the hashes by file name. It is empty for a judge's folder, which has neither."""
        folder, method = self._run_folder, self._method()
        if method is None or not (folder / WORDS_FILE).exists():
            return {}
        names = [name for name in _TRAINED_WITH if (folder / name).exists()]
        if not json.loads((folder / WORDS_FILE).read_bytes())["has_vectors"] and VECTORS_FILE in names:
            names.remove(VECTORS_FILE)  # It is the user's own.
        return {"method": method} | {name: sha256(folder / name) for name in names}

    def _check_origin(self, recorded: Mapping[str, str]) -> None:
        """Compares the folder with what a checkpoint recorded. A missing file is reported elsewhere."""
        for path in (self._run_folder / name for name in _TRAINED_WITH if name in recorded):
            if path.is_file() and sha256(path) != recorded[path.name]:
                raise foreign_file(path)
        if recorded and self._method() not in (None, recorded["method"]):
            raise AgrError(
                f"{self._run_folder / CONFIG_FILE} names the method {self._method()!r:.60}, but the weights "
                f"were trained with {recorded['method']!r:.60}. Restore it, or train in a new folder."
            )

    def _method(self) -> str | None:
        path = self._run_folder / CONFIG_FILE
        return str(json.loads(path.read_bytes()).get("method")) if path.exists() else None

    def names(self) -> list[str]:
        return sorted(path.name for path in self.directory.glob("*") if _NAME.fullmatch(path.name))

    def save(
        self, name: str, checkpoint: Checkpoint, keep: Collection[str | None] = (), frozen_apart: bool = False
    ) -> None:
        """Writes a checkpoint, and only then removes those that are neither recent nor in `keep`.

        With `frozen_apart`, the weights that the stage does not train are stored once for all its
        checkpoints.
        """
        notes = json.dumps(checkpoint.notes | {"origin": self._origin})
        arrays = checkpoint.arrays | {"notes": np.frombuffer(notes.encode(), np.uint8)}
        of_model = {key: array for key, array in arrays.items() if _is_of_model(key)}
        arrays |= {_HASH: _digest(arrays), _MODEL_HASH: _digest(of_model)}
        frozen = {key: arrays.pop(key) for key in [*arrays] if frozen_apart and key.startswith("frozen.")}
        try:
            if frozen and self._frozen(name) not in map(self._frozen, self.names()):
                self._write(self._frozen(name), frozen)
            self._write(self.directory / name, arrays)
        except (OSError, ValueError) as error:  # tensorstore reports a failed write as a ValueError
            time.sleep(_SECONDS_FOR_LATE_WRITES)
            self.remove_unfinished()
            cause = re.search(r"No space left on device|Disk quota exceeded|File too large", str(error))
            raise AgrError(
                f"Could not write a checkpoint in {self.directory}: {cause[0] if cause else _brief(error)}. "
                "The earlier ones are whole. Free some disk space, then run the same command to resume."
            ) from None
        for old in self.names()[:-_KEPT]:
            if old not in keep:
                # It is renamed first, so that a kill during the removal leaves no half of a checkpoint.
                shutil.rmtree((self.directory / old).rename(self.directory / f"{old}.removed-tmp"))
        for unused in {*self.directory.glob("*-frozen")} - {*map(self._frozen, self.names())}:
            shutil.rmtree(unused)

    def _frozen(self, name: str) -> Path:
        return self.directory / f"{name.rpartition('-')[0]}-frozen"

    def _write(self, path: Path, arrays: dict[str, np.ndarray]) -> None:
        with _checkpointer() as checkpointer:
            checkpointer.save(path, arrays, force=True)

    def load(self, name: str, model_only: bool = False) -> Checkpoint:
        """Reads a checkpoint and checks its hash. `model_only` leaves out what only training needs."""
        try:
            arrays = _read(self.directory / name, model_only)
            if self._frozen(name).exists():
                arrays |= _read(self._frozen(name), model_only)
            recorded = arrays.pop(_HASH, arrays.pop(_MODEL_HASH, None))
            if recorded is None or not np.array_equal(recorded, _digest(arrays)):
                raise ValueError("its contents do not match their hash")
        except Exception as error:  # Damage makes tensorstore and json raise many kinds of error.
            raise AgrError(f"The checkpoint {self.directory / name} is damaged ({_brief(error)}).") from None
        notes = json.loads(arrays.pop("notes").tobytes())
        return Checkpoint({key: arrays[key] for key in arrays if _is_of_model(key) or not model_only}, notes)

    def latest(self, model_only: bool = False) -> tuple[str, Checkpoint] | None:
        """Returns the newest whole checkpoint, checked against the folder's files, or None if it has none."""
        names = self.names()
        for name in reversed(names):
            try:
                checkpoint = self.load(name, model_only)
            except AgrError as error:
                if name == names[0]:
                    raise AgrError(
                        f"{error} There is no earlier one. Restore it from a copy, or train in a new folder."
                    ) from None
                log.warning("%s Falling back to the one before.", error)
            else:
                self._check_origin(checkpoint.notes.get("origin", {}))
                return name, checkpoint
        return None

    def set_aside_after(self, name: str) -> None:
        """Renames the damaged checkpoints that `latest` passed over, so that `names` no longer lists them."""
        for later in self.names():
            if later > name:
                shutil.rmtree(self.directory / f"{later}.damaged", ignore_errors=True)
                (self.directory / later).rename(self.directory / f"{later}.damaged")

    def remove_unfinished(self) -> None:
        for path in self.directory.glob("*-tmp*"):
            if _NAME.match(path.name) or "-frozen" in path.name:
                shutil.rmtree(path, ignore_errors=True)


def _brief(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0][:160]
