"""An .npz file in a run folder, which holds a part of the model that training does not change."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from agr_jax.core.cache import atomic_write
from agr_jax.core.errors import AgrError
from agr_jax.store import upgrade
from agr_jax.store.checkpoints import ENCODER_FILE, flattened


class ArrayFile(NamedTuple):
    path: Path

    def exists(self) -> bool:
        return self.path.exists()

    def write(self, tree: Any) -> None:
        arrays: Any = flattened(tree)
        with atomic_write(self.path) as file:
            np.savez(file, **arrays)

    def read(self) -> dict[str, Any]:
        try:
            with np.load(self.path, allow_pickle=False) as arrays:
                return upgrade.arrays(self.path.stem, traverse_util.unflatten_dict(dict(arrays), sep="."))
        except (OSError, EOFError, ValueError, zipfile.BadZipFile) as error:
            remedy = "Delete it and run `agr train` again."
            if self.path.name == ENCODER_FILE:
                remedy = "Restore it from a copy, or from another run of the same --encoder."
            raise AgrError(f"{self.path} is missing or damaged ({error}). {remedy}") from None
