"""Finds the run folders of a sweep, and groups those that differ only in their seed."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from agr_jax.core.addresses import address_of, reaching
from agr_jax.store.folder import RunFolder

_SEED = re.compile(r"(^|,)seed=\d+$")


def member_folders(workdir: Path) -> list[Path]:
    if not (address := address_of(workdir)):
        return sorted(path.parent for path in workdir.glob("*/config.json"))
    with reaching(address) as store:
        names = [name.rpartition("/")[2] for name in store.ls(address)] if store.isdir(address) else []
    folders = [workdir / name for name in sorted(names) if name.strip(".")]
    return [folder for folder in folders if RunFolder(folder).exists()]


def by_cell(members: Iterable[Path]) -> list[tuple[str, list[Path]]]:
    """Returns the name and the folders of each cell of the grid, lowest seed first.

    `agr sweep` names each folder after its cell. Folders with other names are grouped by their settings.
    """
    configs = {folder: RunFolder(folder).description().config for folder in members}
    groups = defaultdict(list)
    for folder, config in sorted(configs.items(), key=lambda pair: pair[1].seed):
        named = _SEED.search(folder.name)
        groups[folder.name[: named.start()] if named else config.replace(seed=0)].append(folder)
    cells = []
    for key, folders in groups.items():
        parts = key.split(",") if isinstance(key, str) else [f"({folders[0].name})"]
        others = [part for part in parts if part and not part.startswith("method=")]
        config = configs[folders[0]]
        others += ["(supervised)"] if config.supervise else []
        cells.append((" ".join([config.method, *others]), folders))
    return sorted(cells, key=lambda cell: cell[0])
