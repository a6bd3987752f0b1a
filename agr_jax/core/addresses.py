"""gs:// and s3:// addresses. All code reads a local copy, and messages name the address in its place."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from agr_jax.core.cache import atomic_write
from agr_jax.core.errors import AgrError, as_typed, copy_roots
from agr_jax.core.extras import require_extra

_EXTRAS = {"gs": ("gcs", "gcsfs"), "s3": ("s3", "s3fs")}
_versions: dict[Path, Any] = {}  # of each file that was fetched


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
    """A path as it is, or the place of an address's copy. Without `root`, it ends with this process."""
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
    """fsspec's file system, which finds credentials as the store's own tools do."""
    scheme = address.partition("://")[0]
    require_extra(_EXTRAS[scheme][0], f"{scheme}://", _EXTRAS[scheme][1])
    import fsspec

    return fsspec.filesystem(scheme, use_listings_cache=False)


@contextmanager
def reaching(address: str) -> Iterator[Any]:
    """`store_of`, with its errors worded."""
    try:
        yield store_of(address)
    except AgrError:
        raise
    except Exception as error:  # each store's library has kinds of its own
        raise AgrError(
            f"Could not use {address} ({type(error).__name__}: {error!s:.200}). "
            "Check the bucket, the credentials and the network."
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
