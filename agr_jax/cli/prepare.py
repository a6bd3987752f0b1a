"""Download, verify and lay out a benchmark corpus or the GloVe vectors."""

from absl import flags as absl_flags

from agr_jax.core.addresses import require_local
from agr_jax.core.errors import as_typed
from agr_jax.data.corpora.catalogue import PACKAGES
from agr_jax.data.corpora.download import prepare
from agr_jax.data.spec import data_folder

POSITIONAL = ("name", f"What to prepare: {', '.join(PACKAGES)}.")


def define(flags: absl_flags.FlagValues) -> None:
    for name, text in {
        "data_dir": "Where the data goes. Default: $AGR_DATA_DIR, else your cache folder.",
        "archive": "The download, already on disk, or a folder that holds it. Nothing is fetched.",
        "mirror": "An address that serves the same file names, to use in place of the original one.",
    }.items():
        absl_flags.DEFINE_string(name, "", text, flag_values=flags)
    absl_flags.DEFINE_bool(
        "verify", True, "Refuse a file whose checksum is not the original's.", flag_values=flags
    )


def run(flags: absl_flags.FlagValues, argument: str) -> None:
    require_local(as_typed(data_folder(flags.data_dir)), "The data folder")
    for path in prepare(argument, data_folder(flags.data_dir), flags.archive, flags.mirror, flags.verify):
        print(path)
