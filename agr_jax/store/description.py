"""What a run's config.json says: its settings, its data and its format."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agr_jax.config import SETTINGS, Config
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import DataFacts
from agr_jax.methods import BUILT_IN, Method, find
from agr_jax.store import upgrade

CONFIG_FILE = "config.json"
PACKING = "agr_model"  # the key in config.json that only a model folder has


def damaged(folder: Path, error: Exception) -> AgrError:
    return AgrError(
        f"{folder / CONFIG_FILE} is damaged, or not a run's ({error!r}). "
        "Restore it, or choose another --workdir."
    )


@dataclass(frozen=True)
class Description:
    folder: Path = field(compare=False)
    config: Config
    facts: DataFacts
    method_source: str = ""  # where a user's own method came from: package.module:NAME, or "python"
    version: int = upgrade.FORMAT_VERSION
    packing: Mapping[str, Any] | None = None  # what store/model_folder.py records; None for a run folder

    @classmethod
    def from_json(cls, recorded: Mapping[str, Any], folder: Path) -> "Description":
        upgrade.require_readable(recorded, folder)
        try:
            version, found = operator.index(recorded["format_version"]), upgrade.settings(recorded)
            config = Config(**{name: found[name] for name in SETTINGS if name in found})
            facts, source = DataFacts.from_json(found["data"]), str(found.get("method_source", ""))
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(folder, error) from None
        return cls(folder, config, facts, source, version, recorded.get(PACKING))

    def as_json(self) -> dict[str, Any]:
        about = {"method_source": self.method_source, "data": self.facts.as_json()}
        return {"format_version": self.version, **self.config.as_dict(), **about}

    def method(self, own: Method | None) -> Method:
        """Returns the run's method: a built-in one, or the user's `own`. It never imports code."""
        name, source = self.config.method, self.method_source
        if own is None and (":" in source or name not in BUILT_IN):
            flag = source if ":" in source else "package.module:NAME"
            raise AgrError(
                f"{self.folder} was trained with {name!r:.60}, a method from outside the package, and a run "
                f"folder never imports code. Give --method={repr(flag)[1:-1]}, or method= in Python."
            )
        return find(name, own)
