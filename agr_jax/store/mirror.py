"""A run folder on an object store, and its local copy.

A store has no locks and cannot rename a folder. So the run's files lie there under their own names, and
numbered records called turns, in `.turns/N`, list which of them are whole. Each turn can be created only
once, and a job writes only while the last turn is its own. So of two jobs the one that saves first goes on,
and a dead job blocks nobody. In a zonal bucket a turn is visible before it is written, and stays unfinished
if its job dies. Such a turn is skipped.
"""

import json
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
from agr_jax.core.log import log
from agr_jax.store.description import CONFIG_FILE

_PATIENCE = 600  # seconds for which a save is tried again during an outage
_PAUSE = 5  # seconds between two tries
_STATE = ".turn"  # the local file that remembers this job and its last turn
_KEPT = "Earlier checkpoints are whole, and this machine keeps the last. Run the same command to resume."

# A turn has its `number`, its `job`, the whole files' hashes in `files`, and leftovers to delete in `loose`.
Turn = dict[str, Any]


@lru_cache(1024)
def _hash(path: Path, *_: int) -> str:
    return sha256(path)


class Mirror:
    """Keeps a store and a local copy alike. It touches only the files whose names pass `is_ours`."""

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
        """Returns the last finished turn. A folder that was uploaded by hand has none, so one is made up."""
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
                # A file may be missing because a save replaced it meanwhile. The new turn is then fetched.
                if not missing or self._last_turn(store) == self._turn:
                    break
        self._turn["files"] = {name: files[name] for name in files if name not in missing}
        for name in here.keys() - self._turn["files"].keys():
            (self._path / name).unlink()
        for folder in sorted(self._path.glob("checkpoints/**/"), reverse=True):
            with suppress(OSError):
                folder.rmdir()

    def take(self) -> None:
        """Starts writing. It sends what an outage held back, unless another job has saved since then."""
        state = self._path / _STATE
        left = json.loads(state.read_bytes()) if state.exists() else {}
        with reaching(self._address) as store:
            last = self._last_turn(store)
        if left and (last["job"] == left["job"] or last == left["turn"]):
            # A half-trained judge is deleted, since the job's other hosts could not resume it.
            shutil.rmtree(self._path / ".judge", ignore_errors=True)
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
        """Stops writing, and deletes the local copy unless it has something that the store lacks."""
        here, files = self._here(), self._turn.get("files", {})
        if all(name in files and files[name] in (digest, "") for name, digest in here.items()):
            self.clear()

    def _remember(self, turn: Turn) -> None:
        self._turn = turn
        with atomic_write(self._path / _STATE) as file:
            file.write(json.dumps({"job": self._job, "turn": turn}).encode())

    def send(self) -> None:
        """Uploads the files that changed, and keeps trying during an outage."""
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
        # metrics.jsonl goes first, as on a disk, so that it is never behind a checkpoint.
        for name in sorted(files, key=lambda name: name != "metrics.jsonl"):
            if files[name] != before.get(name):
                content, address = (self._path / name).read_bytes(), f"{self._address}/{name}"
                # A new file is created conditionally, so a job that lost its turn cannot overwrite one.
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
        """Raises if another job has a later turn. This job's own is adopted: only its reply was lost."""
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
    """Reads a turn, or returns None if it is unfinished."""
    content = store.cat_file(address)
    with suppress(ValueError):
        return json.loads(content)  # type: ignore[no-any-return]
    return None


def _awaited_turn(store: Any, address: str) -> Turn | None:
    """Like `_turn_in`, but waits once for a live job to finish writing the turn."""
    if turn := _turn_in(store, address):
        return turn
    time.sleep(_PAUSE)
    return _turn_in(store, address)


def _created(store: Any, address: str, content: bytes) -> bool:
    try:
        store.pipe_file(address, content, mode="create")
    except OSError:  # s3fs raises FileExistsError only if the server words the refusal as Amazon does.
        if store.isfile(address):
            return False
        raise
    return True
