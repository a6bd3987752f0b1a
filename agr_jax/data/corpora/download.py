"""Fetches, checks and lays out a published corpus. No file appears until it is whole and checked."""

import gzip
import shutil
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

from agr_jax.core.cache import atomic_write, sha256
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.data import limits
from agr_jax.data.corpora import eraser
from agr_jax.data.corpora.catalogue import PACKAGES, Download
from agr_jax.data.formats.streams import find_file, require_file

_BLOCK = 2**20  # bytes that are read or copied at once
_TIMEOUT_SECONDS = 60


def prepare(
    name: str, data_dir: Path, archive: str = "", mirror: str = "", verify: bool = True
) -> list[Path]:
    """Returns the files now in place. Those already there are kept, so a broken run can be repeated.

    `archive` is the download already on disk, or a folder of them. `mirror` is a URL that has the same files.
    """
    if name not in PACKAGES:
        raise AgrError(f"Nothing called {name!r} to prepare. Choose from {', '.join(PACKAGES)}.")
    if archive and mirror:
        raise AgrError("--archive and --mirror both say where the files are. Give only one.")
    if mirror and not mirror.startswith(("http://", "https://")):
        raise AgrError(f"--mirror={mirror} is not an http or https address. For files on disk use --archive.")
    package = PACKAGES[name]
    if archive and len(package.downloads) > 1 and not Path(archive).expanduser().is_dir():
        raise AgrError(
            f"{name} is several files, and {archive} is not a folder. Give --archive their folder."
        )
    log.warning("Terms: %s", package.terms)
    folder = data_dir / package.folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return [
            path for item in package.downloads for path in _provide(item, folder, archive, mirror, verify)
        ]
    except OSError as error:
        raise AgrError(
            f"Cannot prepare {folder}: {error}. Check the permissions and free space, or change --data_dir."
        ) from None


def _provide(item: Download, folder: Path, archive: str, mirror: str, verify: bool) -> list[Path]:
    targets = [folder / target for _, target in item.members] or [folder / item.name]
    present = list(filter(None, map(find_file, targets)))
    if len(present) == len(targets):
        if verify and item.sha256 and not item.members and sha256(present[0]) != item.sha256:
            log.warning("%s differs from the original. Delete it to fetch it again.", present[0])
        log.info("%s: already in %s.", item.name, folder)
        return present
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        source, url = folder / item.name, ""
        if archive:
            given = Path(archive).expanduser()
            source = require_file(given / item.name if given.is_dir() else given)
        elif not source.is_file():
            source = Path(scratch, item.name)
            url = f"{mirror.rstrip('/')}/{item.name}" if mirror else item.url
            _fetch(url, source)
        origin = url or str(source)
        _check(item, source, origin, verify)
        if item.members:
            _unpack(item, source, origin, folder)
        else:
            with source.open("rb") as file, atomic_write(targets[0]) as target:
                shutil.copyfileobj(file, target, _BLOCK)
    return targets


def _fetch(url: str, path: Path) -> None:
    import pooch

    log.info("Fetching %s", url)
    try:
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_TIMEOUT_SECONDS)(url, str(path), None)
    except (OSError, ValueError) as error:
        cause = "it was cut short" if "IncompleteRead" in str(error) else error
        raise AgrError(
            f"Cannot fetch {url}: {cause}. Try again, or get the file another way and give it with --archive."
        ) from None


def _check(item: Download, path: Path, origin: str, verify: bool) -> None:
    if verify and item.sha256:
        if (found := sha256(path)) != item.sha256:
            raise AgrError(
                f"{origin} has the SHA-256 checksum {found}, not the original's {item.sha256}. "
                "Fetch it again, or pass --noverify if you trust this copy."
            )
    elif item.name.endswith(".gz"):
        # gzip's own CRC still tells a whole file from a cut one, or from a server's error page.
        try:
            with gzip.open(path) as file:
                while file.read(_BLOCK):
                    limits.check_unpacked_size(file.tell(), origin)
                if not file.tell():
                    raise EOFError("it is empty")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise AgrError(f"{origin} is not a whole gzip file ({error}). Fetch it again.") from None
        corpus = item.name.removesuffix(".tar.gz")
        splits = eraser.CORPORA.get(corpus, ())
        try:  # With no checksum, only its splits show that an archive of ERASER is the right one.
            for split in splits:
                eraser.packed_annotations(path, split)
        except AgrError:
            files = ", ".join(eraser.FILES[split] for split in splits)
            raise AgrError(
                f"{origin} is not an archive of {corpus.title()}, with docs/, {files}. Give {corpus}.tar.gz."
            ) from None


def _unpack(item: Download, path: Path, origin: str, folder: Path) -> None:
    """Copies the members we know to names we choose, so no name or link in the archive decides a path."""
    try:
        with zipfile.ZipFile(path) as archive:
            if missing := [member for member, _ in item.members if member not in archive.namelist()]:
                raise AgrError(f"{origin} lacks {missing[0]}. Give the original {item.name}.")
            limits.check_unpacked_size(
                sum(archive.getinfo(member).file_size for member, _ in item.members), origin
            )
            for member, name in item.members:
                with archive.open(member) as file, atomic_write(folder / name) as target:
                    shutil.copyfileobj(file, target, _BLOCK)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise AgrError(f"{origin} is not a whole zip archive ({error}). Fetch it again.") from None
