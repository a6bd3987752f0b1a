"""Word vectors from a text file of GloVe, word2vec or fastText, or from a Hugging Face model's files."""

import hashlib
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice, takewhile
from pathlib import Path
from statistics import mode
from typing import IO

import numpy as np

from agr_jax.core.addresses import fetched
from agr_jax.core.cache import atomic_write, cache_dir
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.text import hf_tokenizer, hub
from agr_jax.core.tokenizer import fold, split_tokens
from agr_jax.core.wording import counted
from agr_jax.data import limits
from agr_jax.data.formats.streams import ZIP, binary_kind, numbered_lines, open_bytes, require_file

_HEADER = re.compile(r"(\d{1,9}) (\d{1,9})")  # word2vec's first line: the words and the dimensions
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_LINES_AT_ONCE = 4096  # NumPy parses this many lines in one call.
_CACHE_FORMAT = 1  # It is part of the cache's key, so raising it makes every file be parsed again.

# The names that BERT, GPT-2, Llama, T5, Pythia and model2vec give their table of embeddings.
_TABLE = re.compile(
    r"(^|\.)(word_embeddings|wte|embed_tokens|tok_embeddings|shared|embed_in)\.weight$|^embedding(s|\.weight)$"
)

# A model's vectors are projected to the size and the scale of GloVe's.
DIMENSIONS = 100  # as in the paper's vectors, glove.6B.100d
LENGTH = 5.5  # the typical length of those vectors, for which the default settings were chosen
FITTED_WORDS = 20_000  # The principal axes are fitted on this many of the first rows, the frequent words.


def read_vectors(name: str) -> tuple[list[str], np.ndarray]:
    """Returns the words and their [words, D] vectors. `name` is a file, or `archive.zip/member.txt`."""
    path, member = locate(name)
    status = path.stat()
    key = repr((_CACHE_FORMAT, str(path.resolve()), member, status.st_size, status.st_mtime_ns))
    entry = cache_dir() / "vectors" / hashlib.sha256(key.encode()).hexdigest()[:32]
    with suppress(OSError, ValueError, KeyError):  # If the entry is absent or damaged, the file is parsed.
        return _cached(entry)
    log.info("Reading the vectors in %s; later runs take them from the cache.", path)
    try:
        # The numbers go straight to disk, so that a file of two million words need not fit in memory.
        with atomic_write(entry.with_suffix(".f32")) as file:
            words, dimensions = _convert(path, member, file)
        with atomic_write(entry.with_suffix(".json")) as file:
            file.write(json.dumps({"dimensions": dimensions, "words": words}).encode())
        return _cached(entry)
    except OSError as error:
        log.warning("Cannot cache the vectors (%s). Set AGR_CACHE_DIR to a folder you can write to.", error)
    buffer = io.BytesIO()
    words, dimensions = _convert(path, member, buffer)
    return words, np.frombuffer(buffer.getbuffer(), "<f4").reshape(-1, dimensions)


def locate(name: str) -> tuple[Path, str]:
    """Returns the file, and the member that `name` gives inside a zip archive, or else ""."""
    archive, separator, member = name.partition(".zip/")
    if separator and fetched(archive + ".zip").is_file():
        return require_file(archive + ".zip"), member
    return require_file(name), ""


def _cached(entry: Path) -> tuple[list[str], np.ndarray]:
    index = json.loads(entry.with_suffix(".json").read_bytes())
    shape = (len(index["words"]), index["dimensions"])
    return index["words"], np.memmap(entry.with_suffix(".f32"), "<f4", "r", shape=shape)


@contextmanager
def _open(path: Path, member: str) -> Iterator[IO[bytes]]:
    with open_bytes(path) as file:
        if binary_kind(path) != ZIP:
            yield file
            return
        with zipfile.ZipFile(file) as archive:
            names = [n for n in archive.namelist() if n.endswith((".txt", ".vec")) and "__MACOSX" not in n]
            # glove.6B.zip holds four sizes, of which the paper uses 100.
            chosen = [n for n in names if (n == member if member else len(names) == 1 or ".100d." in n)]
            if len(chosen) != 1:
                raise AgrError(
                    f"{path} holds {', '.join(names) or 'no .txt or .vec file'}. "
                    f"Name the one to read, as in --vectors={path}/NAME."
                )
            limits.check_unpacked_size(archive.getinfo(chosen[0]).file_size, path)
            log.info("Taking %s from %s.", chosen[0], path.name)
            yield archive.open(chosen[0])


def _convert(path: Path, member: str, output: IO[bytes]) -> tuple[list[str], int]:
    """Writes the numbers to `output` as raw float32, and returns the words and the dimension."""
    with _open(path, member) as file:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        # Bad bytes are replaced, because word2vec cuts long words in the middle of a character.
        stream = io.TextIOWrapper(file, encoding, "replace")
        lines = (
            (number, line.rstrip().replace("\t", " "))
            for number, line in numbered_lines(stream, path)
            if not line.isspace()
        )
        start = list(islice(lines, 20))
        header = _HEADER.fullmatch(start[0][1]) if start else None
        start = start[1:] if header else start
        if not start:
            raise AgrError(f"{path} holds no vectors. Give a file with a word and its numbers on each line.")
        dimensions = int(header[2]) if header else mode(_count_numbers(line) for _, line in start)
        words, rest = [], chain(start, lines)
        while chunk := list(islice(rest, _LINES_AT_ONCE)):
            some, values = _parse(chunk, dimensions, path)
            words += some
            output.write(values.astype("<f4").tobytes())
    if header and len(words) != int(header[1]):
        count = counted(len(words), "word")
        log.warning("%s has %s where its header says %s. Was it cut short?", path, count, header[1])
    return words, dimensions


def _count_numbers(line: str) -> int:
    return len(list(takewhile(_NUMBER.fullmatch, reversed(line.split(" ")[1:]))))


def _parse(chunk: list[tuple[int, str]], dimensions: int, path: Path) -> tuple[list[str], np.ndarray]:
    try:
        pairs = [_split(line, dimensions) for _, line in chunk]
        values = np.loadtxt([numbers for _, numbers in pairs], np.float32, comments=None, ndmin=2)
        if values.shape == (len(chunk), dimensions) and np.isfinite(values).all():
            return [word for word, _ in pairs], values
    except ValueError:
        pass
    if len(chunk) > 1:
        for line in chunk:  # Each line is parsed alone, so that the error names the bad one.
            _parse([line], dimensions, path)
    raise AgrError(
        f"{path}, line {chunk[0][0]}: expected a word and {dimensions or 'its'} finite numbers. "
        "Give a whole file in the text format of GloVe, word2vec or fastText, not a binary one."
    )


def _split(line: str, dimensions: int) -> tuple[str, str]:
    extra = line.count(" ") - dimensions  # A word may hold spaces, as glove.840B's `. . .` does.
    if extra < 0 or not dimensions:
        raise ValueError("too few numbers")
    *key, numbers = line.split(" ", extra + 1)
    if extra and "." in key[-1] and _NUMBER.fullmatch(key[-1]):
        raise ValueError("too many numbers")
    return " ".join(key), numbers


def model_vectors(model: str, counts: Counter[str]) -> tuple[list[str], np.ndarray]:
    """Vectors for the model's own words, then the counted ones. Each is the mean of the word's pieces.

    `model` is a folder, or a name on the Hub with or without @REVISION.
    """
    log.info("Building word vectors from %s.", model)
    settings = hf_tokenizer.read_settings(files := hub.ModelFiles.of(model))
    tokenizer, dropped, table = hf_tokenizer.built(settings), _silent_ids(settings), _table(files)
    own = (tokenizer.decode([index]).strip() for index in range(len(table)))
    needed = (token for token, _ in counts.most_common(limits.MAX_VECTOR_WORDS))
    pieces = {}
    for word in dict.fromkeys(map(fold, chain((w for w in own if len(split_tokens(w)) == 1), needed))):
        # A byte-level tokenizer needs the leading space to see the start of a word.
        ids = tokenizer.encode(f" {word}", add_special_tokens=False).ids
        if ids := [index for index in ids if index not in dropped and index < len(table)]:
            pieces[word] = ids
    vectors = np.empty((len(pieces), table.shape[1]), np.float32)
    for row, ids in enumerate(pieces.values()):
        vectors[row] = table[ids].astype(np.float32).mean(axis=0)
    return list(pieces), project(vectors)


def _silent_ids(settings: hf_tokenizer.Settings) -> set[int]:
    """Returns the ids of the pieces that say nothing about a word: special pieces and the bare space."""
    vocabulary, silent = hf_tokenizer.vocabulary(settings), [settings["model"].get("unk_token"), "▁", "Ġ"]
    special = hf_tokenizer.special_ids(settings).values()
    return {*special, *(vocabulary[piece] for piece in silent if piece in vocabulary)}


def _table(model: hub.ModelFiles) -> np.ndarray:
    """Reads the table of embeddings. Of a large model, only the shard that holds it is downloaded."""
    files = model.weight_files()
    if not (name := next(filter(_TABLE.search, files), None)):
        raise AgrError(
            f"hf:{model.name} has no table of word embeddings. Choose a text model, such as hf:{hub.EXAMPLE}."
        )
    found = dict(model.tensors({each: files[each] for each in (name, "mapping", "weights") if each in files}))
    # In model2vec, `mapping` gives each token's row of the table, and `weights` scales that row.
    table, rows, scales = found[name], found.get("mapping"), found.get("weights")
    if rows is not None:
        if rows.dtype.kind not in "iu" or rows.max(initial=0) >= len(table):
            raise hub.damaged(model.require(files[name]), "its mapping names rows that the table lacks")
        table = table[rows]
    if scales is not None and scales.shape != table.shape[:1]:
        raise hub.damaged(model.require(files[name]), "its weights are not one for each token")
    return table if scales is None else table.astype(np.float32) * scales.astype(np.float32)[:, None]


def project(vectors: np.ndarray) -> np.ndarray:
    """Normalises and centres the vectors, keeps their principal components, and scales them to LENGTH."""
    unit = _unit(vectors.astype(np.float32))
    unit -= unit[:FITTED_WORDS].mean(axis=0)
    fitted = unit[:FITTED_WORDS].astype(np.float64)
    axes = np.linalg.eigh(fitted.T @ fitted)[1][:, ::-1][:, :DIMENSIONS]
    # An eigenvector's sign differs between LAPACK builds, so its largest entry is made positive.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return LENGTH * _unit(unit @ axes.astype(np.float32))


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)  # A zero vector stays zero.
    return vectors
