"""Download, verify and lay out a benchmark corpus or the GloVe vectors."""

from agr_jax.cli.flags import Flag, Flags
from agr_jax.core.addresses import require_local
from agr_jax.core.errors import as_typed
from agr_jax.data.corpora.catalogue import PACKAGES
from agr_jax.data.corpora.download import prepare
from agr_jax.data.spec import data_folder

POSITIONAL = Flag("name", None, f"What to prepare: {', '.join(PACKAGES)}.")
FLAGS = [
    Flag("data_dir", "", "Where the data goes. Default: $AGR_DATA_DIR, else your cache folder."),
    Flag("archive", "", "The download, already on disk, or a folder that holds it. Nothing is fetched."),
    Flag("mirror", "", "An address that serves the same file names, to use in place of the original one."),
    Flag("verify", True, "Refuse a file whose checksum is not the original's.", bool),
]


def run(flags: Flags) -> None:
    require_local(as_typed(data_folder(flags.data_dir)), "The data folder")
    for path in prepare(flags.name, data_folder(flags.data_dir), flags.archive, flags.mirror, flags.verify):
        print(path)
