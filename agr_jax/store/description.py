"""What a run's config.json says: its settings, its data and its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
from flax import traverse_util

from agr_jax.config import SETTINGS, Config
from agr_jax.core.arrays import Params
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
        if isinstance(recorded, Mapping) and "format_version" not in recorded and "model_type" in recorded:
            raise AgrError(
                f"{folder} is a transformers model ({recorded['model_type']!r:.40}), and not one of agr_jax. "
                "Explain it with --model=hf: or agr_jax.explain, or fit on it with --encoder=hf:."
            )
        try:
            if (version := recorded["format_version"]) <= upgrade.FORMAT_VERSION:
                found = upgrade.settings(recorded)
                config = Config(**{name: found[name] for name in SETTINGS if name in found})
                facts, source = DataFacts.from_json(found["data"]), str(found.get("method_source", ""))
                return cls(folder, config, facts, source, version, recorded.get(PACKING))
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(folder, error) from None
        raise AgrError(f"{folder} has format {version}, newer than this agr_jax reads. Upgrade agr_jax.")

    @property
    def is_bare(self) -> bool:
        return upgrade.is_bare(self.version)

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

    def check_weights(self, params: Params, method: Method) -> None:
        """Refuses weights whose names, shapes or classes differ from those that config.json implies."""
        config = self.config.for_method(method)
        wanted = jax.eval_shape(lambda: method.initial_params(config, self.facts.sizes))
        made, saved = (
            {name: leaf.shape for name, leaf in traverse_util.flatten_dict(tree, sep=".").items()}
            for tree in (wanted, params)
        )
        for name in (name for name in sorted(made | saved) if made.get(name) != saved.get(name)):
            raise AgrError(
                f"The weights in {self.folder} do not fit its config.json: {name} is "
                f"{saved.get(name, 'absent')}, and the settings make it {made.get(name, 'absent')}. "
                "Restore the method, hidden_size and other settings that the run was trained with."
            )
        if not self.facts.classes_fit_sizes():
            raise AgrError(f"The classes in {self.folder / CONFIG_FILE} do not fit the weights. Restore it.")
