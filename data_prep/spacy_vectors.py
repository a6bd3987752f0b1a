"""Derives 100-dimension word vectors, in GloVe's text format, from a spaCy model's.

python -m data_prep.spacy_vectors OUTPUT.txt.gz FILE...
"""

import argparse
import gzip
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from agr_jax.core.cache import atomic_write
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import Source
from agr_jax.data.spec import DataSpec
from agr_jax.data.vector_files import project


def frequent_words(paths: Iterable[str], size: int) -> list[str]:
    """The commonest lower-cased tokens of files in any format that `agr inspect` reads."""
    rows = (row for path in paths for row in Source(path, DataSpec(), to_explain=True).rows)
    counts = Counter(token.lower() for row in rows for token in row.document.tokens if token.strip())
    return [word for word, _ in counts.most_common(size)]


def write_vectors(words: list[str], lookup: Callable[[str], np.ndarray], output: Path) -> int:
    """`words` come most frequent first. Those with a zero vector are left out; returns how many remain."""
    found = {word: vector for word in words if (vector := lookup(word)).any()}
    if not found:
        raise AgrError("The model has a vector for none of the words. Choose one with vectors, such as *_lg.")
    with atomic_write(output) as file, gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed:
        for word, vector in zip(found, project(np.stack(list(found.values()))), strict=True):
            packed.write(f"{word} {' '.join(f'{value:.2f}' for value in vector)}\n".encode())
    return len(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", type=Path, help="the .txt.gz file to write")
    parser.add_argument("files", nargs="+", help="texts whose most frequent words get vectors")
    parser.add_argument("--model", default="en_core_web_lg", help="an installed spaCy model")
    parser.add_argument("--words", type=int, default=50_000, help="how many words to look up")
    arguments = parser.parse_args()
    try:
        import spacy

        lookup = spacy.load(arguments.model).vocab.get_vector
        count = write_vectors(frequent_words(arguments.files, arguments.words), lookup, arguments.output)
    except ImportError as error:
        parser.error(f"{error}. Run: pip install spacy && python -m spacy download {arguments.model}")
    except (AgrError, OSError) as error:
        parser.error(str(error))
    print(f"{arguments.output}: {count:,} words")


if __name__ == "__main__":
    main()
