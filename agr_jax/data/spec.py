"""Which data a run uses, and where its files are."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from agr_jax.core.addresses import fetched, path_of
from agr_jax.core.cache import cache_dir
from agr_jax.core.errors import AgrError, as_typed
from agr_jax.core.settings.groups import NO_QUERY, FileSettings
from agr_jax.data.corpora import beer, demo, eraser, hotel
from agr_jax.data.corpora.catalogue import PACKAGES
from agr_jax.data.formats.plain_text import require_source
from agr_jax.data.formats.streams import find_file

# The aspects of each named corpus. The first one is its default.
DATASETS: dict[str, tuple[str, ...]] = {
    "demo": demo.ASPECTS,
    "beer": beer.SCORES,
    "beer_decorrelated": beer.ASPECTS,
    "beer_small": beer.SCORES,
    "hotel": hotel.ASPECTS,
    **dict.fromkeys(eraser.CORPORA, ()),
}


def data_folder(given: str = "") -> Path:
    """Returns the folder of the corpora: --data_dir, else $AGR_DATA_DIR, else `data` in the cache."""
    return path_of(_absolute(given or os.environ.get("AGR_DATA_DIR") or str(cache_dir() / "data")))


@dataclass(frozen=True)
class DataSpec(FileSettings):
    """The settings that name data, with their checks."""

    def resolved(self) -> "DataSpec":
        """Returns a checked copy with defaults and absolute paths. Its files must exist, but are not read."""
        spec = self.with_defaults()
        for path in filter(None, (spec.train_file, spec.dev_file, spec.test_file)):
            require_source(path)
        train_dev_paths(spec)
        return spec

    def with_defaults(self) -> "DataSpec":
        """Like `resolved`, but the files need not exist, since a run may outlive its training files."""
        self._check_conflicts()
        dataset = "" if self.train_file else self.dataset.strip().lower() or "demo"
        if dataset and dataset not in DATASETS:
            raise AgrError(
                f"Unknown --dataset={self.dataset}. Choose from {', '.join(DATASETS)}, "
                "or give your own file with --train_file."
            )
        # A user's file may be in Beer's layout, which has a score for each aspect.
        aspects = DATASETS[dataset] if dataset else beer.SCORES
        asked = [*dict.fromkeys(filter(None, map(str.strip, self.aspect.lower().split(","))))]
        aspect = ",".join(asked)
        if asked[1:] and dataset in ("hotel", "beer_decorrelated"):
            raise AgrError(f"{dataset} has other reviews for each aspect. Give one --aspect, not {aspect}.")
        if not {*asked} <= {*aspects}:
            remedy = f"Choose from {', '.join(aspects)}." if aspects else "It has none: leave the flag out."
            raise AgrError(f"Unknown --aspect={self.aspect} for {dataset or 'a file of Beer'}. {remedy}")
        return replace(
            self,
            dataset=dataset,
            aspect=aspect or (aspects[0] if dataset and aspects else ""),
            data_dir="" if dataset in ("", "demo") else as_typed(data_folder(self.data_dir)),
            train_file=_file(self.train_file, "train"),
            dev_file=_file(self.dev_file, "dev"),
            test_file=_file(self.test_file, "test"),
        )

    def _check_conflicts(self) -> None:
        if self.train_file:
            if self.dataset:
                raise AgrError("--dataset and --train_file both name the training data. Give only one.")
            return
        given = {flag: getattr(self, flag) for flag in ("dev_file", "environment_column", "multi_label")}
        if not self.test_file:  # The flags below may also describe the user's own test file.
            given["query_column"] = self.query_column not in ("", NO_QUERY, "query")
            for flag in ("text_column", "label_column", "rationale_column", "sheet"):
                given[flag] = getattr(self, flag)
            given["noheader"] = not self.header
        for flag in filter(given.get, given):
            raise AgrError(f"--{flag} goes with your own data. Add --train_file, or leave it out.")


def _absolute(path: str) -> str:
    return as_typed(os.path.abspath(path_of(path))) if path else ""


def _file(path: str, split: str) -> str:
    return path and _absolute(str(eraser.split_in(path, split)))


def train_dev_paths(spec: DataSpec) -> list[Path]:
    """The files of a named corpus that hold its train and dev examples."""
    if spec.dataset.startswith("beer"):
        return [_first_found(spec, [name]) for name in beer.file_names(spec.dataset, spec.aspect)]
    return [named_path(spec, split) for split in ("train", "dev")] if spec.data_dir else []


def training_paths(spec: DataSpec) -> list[Path]:
    """Returns the files of the train and dev examples, whether a named corpus's or the user's own."""
    return [*train_dev_paths(spec), *map(fetched, filter(None, (spec.train_file, spec.dev_file)))]


def named_path(spec: DataSpec, split: str) -> Path:
    """The file that holds a split of Hotel or of one of ERASER's corpora, or Beer's test set."""
    if spec.dataset == "hotel":
        return _first_found(spec, hotel.candidates(spec.aspect, split))
    if spec.dataset in eraser.CORPORA:
        return _first_found(spec, eraser.candidates(spec.dataset, split))
    return _first_found(spec, [beer.ANNOTATIONS])


def _first_found(spec: DataSpec, names: list[str]) -> Path:
    places = [path_of(spec.data_dir) / PACKAGES[spec.dataset].folder / name for name in names]
    if path := find_file(*places):
        return path
    missing = places[-1] if spec.dataset in eraser.CORPORA else f"{places[0]}[.gz]"
    raise AgrError(
        f"{missing}: no such file. Run `agr prepare {spec.dataset} --data_dir={spec.data_dir}`, "
        "or point --data_dir at the folder that holds the corpus."
    )
