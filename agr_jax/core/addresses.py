"""gs:// and s3:// addresses. All code reads a local copy, and messages name the address in its place."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from agr_jax.core.cache import atomic_write
from agr_jax.core.errors import AgrError, as_typed, copy_roots
from agr_jax.core.extras import require_extra

_EXTRAS = {"gs": ("gcs", "gcsfs"), "s3": ("s3", "s3fs")}
# This is pyproject.toml's floor for both libraries. Earlier ones may lack conditional writes.
_OLDEST = (2025, 3)
_OPTIONS = {"gs": {"finalize_on_close": True}}  # Without this, an object in a zonal bucket may read as empty.
_LOGINS = {
    "gs": "`gcloud auth application-default login` or GOOGLE_APPLICATION_CREDENTIALS",
    "s3": "`aws configure` or AWS_ACCESS_KEY_ID",
}
_PASSING = (408, 409, 429)  # These HTTP client errors mean that a later try may succeed.
_versions: dict[Path, Any] = {}  # the store's version of each file that was fetched


def is_address(where: object) -> bool:
    return bool(re.match(r"\w{2,}://", str(where)))


def require_local(where: object, flag: str) -> None:
    if is_address(where):
        raise AgrError(f"{flag} must be on a disk, not at {where}. Upload it afterwards.")


@cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="agr-")


def _with_addresses(record: logging.LogRecord) -> bool:
    record.msg, record.args = as_typed(record.getMessage()), ()
    return True


def path_of(where: str | os.PathLike[str], root: Path | None = None) -> Path:
    """A local path, or where an address's copy goes. Without `root`, the copy ends with this process."""
    if not is_address(where):
        return Path(where).expanduser()
    scheme, _, key = str(where).partition("://")
    if scheme not in _EXTRAS or not key.strip("/") or {*re.split(r"[/\\]", key)} & {".", ".."}:
        raise AgrError(
            f"{where} is not an address that can be used. Give gs://BUCKET/NAME or s3://BUCKET/NAME."
        )
    copy_roots.add(root := (root or Path(_temporary().name)).resolve())
    logging.getLogger("agr_jax").addFilter(_with_addresses)
    return root.joinpath(scheme, *key.split("/"))


def address_of(path: Path) -> str:
    """What a path from `path_of` is this process's copy of, or ""."""
    is_copy = copy_roots and path.is_relative_to(Path(_temporary().name).resolve())
    return as_typed(path.as_posix()) if is_copy else ""


def store_of(address: str) -> Any:
    """fsspec's file system, which finds the credentials."""
    scheme = address.partition("://")[0]
    extra, library = _EXTRAS[scheme]
    require_extra(extra, f"{scheme}://", library)
    version = import_module(library).__version__
    if tuple(map(int, re.findall(r"\d+", version))) < _OLDEST:
        raise AgrError(
            f"{scheme}:// needs {library} {_OLDEST[0]}.{_OLDEST[1]} or later, and {version} is installed. "
            f"Run: pip install --upgrade {library}"
        )
    import fsspec

    return fsspec.filesystem(scheme, use_listings_cache=False, **_OPTIONS.get(scheme, {}))


def worded(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"


def about_credentials(address: str) -> str:
    return f"Credentials are given by {_LOGINS[address.partition('://')[0]]}."


def is_refusal(error: Exception) -> bool:
    """Whether the store has answered, and would answer the same again."""
    if isinstance(error, TimeoutError):  # S3 gives it the status 400
        return False
    # s3fs keeps the status in the cause. gcsfs has it in `code`, except for two that it gives only in words.
    answer = getattr(error.__cause__, "response", None)
    if isinstance(answer, dict):
        status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "code", None)
    if isinstance(status, int):
        return status == 501 or (400 <= status < 500 and status not in _PASSING)
    is_worded = str(error).startswith(("Forbidden", "Bad Request"))
    return is_worded or isinstance(error, PermissionError | FileNotFoundError)


@contextmanager
def reaching(address: str) -> Iterator[Any]:
    """Yields `store_of(address)`, and turns its errors into an AgrError."""
    try:
        yield store_of(address)
    except AgrError:
        raise
    except Exception as error:  # Each store's library has exception types of its own.
        raise AgrError(
            f"Could not use {address} ({worded(error)}). Check the bucket, the credentials and the network. "
            + about_credentials(address)
        ) from None


def download(store: Any, address: str, path: Path) -> None:
    with atomic_write(path) as file:
        store.get_file(address, file.name)


def fetched(where: str | os.PathLike[str]) -> Path:
    """`path_of` a file. A copy is brought up to date, and is absent if the store has no such file."""
    if address := address_of(path := path_of(where)):
        with reaching(address) as store:
            try:
                version = store.info(address)
            except FileNotFoundError:
                version = {}
            if version.get("type") == "directory":
                raise AgrError(f"{address} is a folder. Give the address of a file.")
            if not version:
                path.unlink(missing_ok=True)
            elif _versions.get(path) != version or not path.exists():
                download(store, address, path)
            _versions[path] = version
    return path
