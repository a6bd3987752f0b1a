"""Writes a named corpus as train.jsonl, dev.jsonl and test.jsonl, exactly as the trainer sees it.

python -m data_prep.export_splits OUTPUT_DIR --dataset=beer_small --aspect=aroma
"""

import argparse
import logging
from pathlib import Path

from agr_jax.core.cache import atomic_write
from agr_jax.core.errors import AgrError
from agr_jax.data.corpus import Corpus, load_corpus
from agr_jax.data.formats.json_lines import example_line
from agr_jax.data.spec import DataSpec


def export(corpus: Corpus, folder: Path) -> None:
    for split in ("train", "dev", "test"):
        with atomic_write(folder / f"{split}.jsonl") as file:
            file.writelines(f"{example_line(example)}\n".encode() for example in getattr(corpus, split))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", type=Path, help="the folder to write to")
    for name in ("dataset", "aspect", "data_dir"):
        parser.add_argument(f"--{name}", default="", help="as for `agr train`")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        export(
            load_corpus(DataSpec(arguments.dataset, arguments.aspect, arguments.data_dir)), arguments.output
        )
    except (AgrError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
