"""A run folder on an object store, and its local copy.

A store has no locks and cannot rename a folder. So the run's files lie there under their own names, and
`.turns/N` says which of them are whole. A turn can be created only once, and a job writes only while the last
turn is its own: of two jobs, the one that saves first goes on, and a dead one holds nothing. In a zonal
bucket a turn can be seen before it is written, and stays so if its job dies. Such a turn says nothing.
"""

import json
import logging
import shutil
import time
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from agr_jax.core.addresses import about_credentials, download, is_refusal, reaching, worded
from agr_jax.core.cache import atomic_write, sha256
from agr_jax.core.errors import AgrError
from agr_jax.store.description import CONFIG_FILE

log = logging.getLogger("agr_jax")

_PATIENCE, _PAUSE = 600, 5  # seconds
_STATE = ".turn"
_KEPT = "Earlier checkpoints are whole, and this machine keeps the last. Run the same command to resume."

# `number`, `job`, each whole file's hash in `files`, and in `loose` the others that a job may have left.
Turn = dict[str, Any]


@lru_cache(1024)
def _hash(path: Path, *_: int) -> str:
    return sha256(path)


class Mirror:
    """`is_ours` tells a run's files by their names. No other is read, written or deleted."""

    def __init__(self, address: str, path: Path, is_ours: Callable[[str], bool]) -> None:
        self._address, self._path, self._is_ours = address, path, is_ours
        self._job, self._has_sent = uuid.uuid4().hex, False
        self._turn: Turn = {}

    def _turn_at(self, number: int) -> str:
        return f"{self._address}/.turns/{number:09d}"

    def _names(self, store: Any, folder: str) -> list[str]:
        start = len(self._address.partition("://")[2]) + 1
        return [name[start:] for name in store.find(f"{self._address}/{folder}")]

    def _last_turn(self, store: Any) -> Turn:
        """A folder that was uploaded by other means has none."""
        names = sorted(self._names(store, ".turns/"), reverse=True)
        if not (found := next(filter(None, (_turn_in(store, f"{self._address}/{n}") for n in names)), None)):
            found = {"number": 0, "job": "", "files": dict.fromkeys(self._names(store, ""), ""), "loose": []}
        files = {name: digest for name, digest in found["files"].items() if self._is_ours(name)}
        return {**found, "files": files, "loose": [*filter(self._is_ours, found["loose"])]}

    def _here(self) -> dict[str, str]:
        found = {path.relative_to(self._path).as_posix(): path for path in self._path.rglob("*")}
        stats = {name: path.stat() for name, path in found.items() if self._is_ours(name) and path.is_file()}
        return {
            name: _hash(found[name], own.st_ino, own.st_mtime_ns, own.st_size) for name, own in stats.items()
        }

    def fetch(self, only: Collection[str] = ()) -> None:
        with reaching(self._address) as store:
            while True:
                self._turn, here, missing = self._last_turn(store), self._here(), set()
                files = self._turn["files"]
                for name in (name for name in files if here.get(name) != files[name]):
                    try:
                        if name in (only or files):
                            download(store, f"{self._address}/{name}", self._path / name)
                    except FileNotFoundError:
                        missing.add(name)
                if not missing or self._last_turn(store) == self._turn:  # else a save has replaced them
                    break
        self._turn["files"] = {name: files[name] for name in files if name not in missing}
        for name in here.keys() - self._turn["files"].keys():
            (self._path / name).unlink()
        for folder in sorted(self._path.glob("checkpoints/**/"), reverse=True):
            with suppress(OSError):
                folder.rmdir()

    def take(self) -> None:
        """To write. What an outage kept from the store is sent now, unless another job has gone on since."""
        state = self._path / _STATE
        left = json.loads(state.read_bytes()) if state.exists() else {}
        with reaching(self._address) as store:
            last = self._last_turn(store)
        if left and (last["job"] == left["job"] or last == left["turn"]):
            shutil.rmtree(self._path / ".judge", ignore_errors=True)  # other hosts could not resume it
            self._job, self._turn = left["job"], last
            if (self._path / CONFIG_FILE).exists():
                self.send()
        else:
            self.clear()
            self.fetch()
            self._remember(self._turn)

    def clear(self) -> None:
        (self._path / _STATE).unlink(missing_ok=True)
        for path in self._path.iterdir():
            if path.name != ".lock":
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def leave(self) -> None:
        """The copy stays only if it has what the store lacks."""
        here, files = self._here(), self._turn.get("files", {})
        if all(name in files and files[name] in (digest, "") for name, digest in here.items()):
            self.clear()

    def _remember(self, turn: Turn) -> None:
        self._turn = turn
        with atomic_write(self._path / _STATE) as file:
            file.write(json.dumps({"job": self._job, "turn": turn}).encode())

    def send(self) -> None:
        """Waits out an outage."""
        files, deadline = self._here(), time.monotonic() + _PATIENCE
        with reaching(self._address) as store:
            while files != self._turn["files"]:
                try:
                    self._send(store, files)
                except AgrError:
                    raise
                except Exception as error:
                    cause = f"Could not save to {self._address} ({worded(error)})."
                    if is_refusal(error):
                        raise AgrError(
                            f"{cause} The store refuses it: the bucket must exist, take conditional writes, "
                            f"and let you create and delete objects. {_KEPT} "
                            + about_credentials(self._address)
                        ) from None
                    if time.monotonic() > deadline:
                        raise AgrError(f"{cause} {_KEPT}") from None
                    log.warning("%s Trying again.", cause)
                    time.sleep(_PAUSE)

    def _send(self, store: Any, files: dict[str, str]) -> None:
        before = self._turn["files"]
        loose = {*before, *files, *self._turn["loose"]}
        self._next_turn(store, before, loose)
        # The log goes first, as on a disk.
        for name in sorted(files, key=lambda name: name != "metrics.jsonl"):
            if files[name] != before.get(name):
                content, address = (self._path / name).read_bytes(), f"{self._address}/{name}"
                # A new file is only created, so that a displaced job's late upload replaces nothing.
                if name in before or not _created(store, address, content):
                    self._require_turn(store)
                    store.pipe_file(address, content)
        self._next_turn(store, files, loose)
        for name in self._turn["loose"]:
            with suppress(FileNotFoundError):
                store.rm_file(f"{self._address}/{name}")
        self._turn = self._turn | {"loose": []}

    def _next_turn(self, store: Any, files: dict[str, str], loose: set[str]) -> None:
        turn = {"job": self._job, "files": files, "loose": sorted(loose - files.keys())}
        while True:
            turn["number"] = number = self._turn["number"] + 1  # type: ignore[assignment]
            if _created(store, self._turn_at(number), content := json.dumps(turn).encode()):
                break
            self._require_turn(store)
        self._remember(turn)
        if not self._has_sent and _created(store, self._turn_at(number), content):
            raise AgrError(
                f"The server of {self._address} ignores conditional writes, so two jobs could spoil a run "
                "there. Upgrade it, or train on a disk. A zonal bucket needs gcsfs 2026.12 or later."
            )
        self._has_sent = True

    def _require_turn(self, store: Any) -> None:
        """A later turn is this job's own if only the answer to its request was lost."""
        try:
            while not (later := _awaited_turn(store, self._turn_at(self._turn["number"] + 1))):
                self._turn = self._turn | {"number": self._turn["number"] + 1}
        except FileNotFoundError:
            return
        if later["job"] != self._job:
            self.clear()
            raise AgrError(
                f"Another job has saved in {self._address}, so this one stops. "
                "Wait for it to end, or choose another --workdir."
            )
        self._turn = later


def _turn_in(store: Any, address: str) -> Turn | None:
    """None if it is unfinished."""
    content = store.cat_file(address)
    with suppress(ValueError):
        return json.loads(content)  # type: ignore[no-any-return]
    return None


def _awaited_turn(store: Any, address: str) -> Turn | None:
    """A live job gets the time to finish it."""
    if turn := _turn_in(store, address):
        return turn
    time.sleep(_PAUSE)
    return _turn_in(store, address)


def _created(store: Any, address: str, content: bytes) -> bool:
    try:
        store.pipe_file(address, content, mode="create")
    except OSError:  # s3fs raises FileExistsError only for Amazon's own wording
        if store.isfile(address):
            return False
        raise
    return True
