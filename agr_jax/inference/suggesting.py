"""Which rows are most worth labelling: those that cover the texts, or the texts that a model doubts."""

import heapq
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from agr_jax.core.copies import copies_of
from agr_jax.core.documents import Document
from agr_jax.core.redaction import Redaction
from agr_jax.core.tokenizer import fold, is_word
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.inference.results import Result

# The next three were chosen on dev rows of Banking77 and Tweets.
_FOR_EACH_PICK = 20  # There are this many candidates for each row that is picked.
_SHARPNESS = 3  # A pick covers a text by this power of their cosine, so that only near texts count.
_SAMPLE = 2000  # Without a model, at least this many texts are candidates. More gained nothing.
_DOUBTED = 0.2  # In a small file, only this share of the rows left out are candidates, so that doubt counts.
_AT_ONCE = 4000  # More candidates are dealt into parts of this size, since each is compared with each.
_BUCKETS = 1024  # Words are hashed to a vector of this size, for a model that has no vectors of its own.

Vectors = Callable[[Documents], np.ndarray]  # gives [N, F] vectors of any length
Progress = Callable[[Iterable[Any], int], Iterable[Any]]  # passes on that many items, and may show a bar


class Suggestion(NamedTuple):
    place: int  # among the texts that were given
    document: Document
    result: Result | None  # the model's verdict, if there is a model


def open_places(
    documents: Sequence[Document], labelled: Sequence[Document], redaction: Redaction
) -> list[int]:
    """The place of the first copy of each text that has a word, and no copy among the `labelled`."""
    seen = [*map(redaction.seen, (*labelled, *documents))]
    worded = [place for place, each in enumerate(seen) if any(map(is_word, each.tokens))]
    _, firsts = np.unique(copies_of([seen[place] for place in worded]), return_index=True)
    return sorted(worded[first] - len(labelled) for first in firsts if worded[first] >= len(labelled))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)  # type: ignore[no-any-return]


def _greedy(vectors: np.ndarray, known: np.ndarray, count: int) -> Iterator[int]:
    """Yields, in turn, the row that adds most to how well each row is covered by its nearest pick."""
    covers = (vectors @ vectors.T).clip(0) ** _SHARPNESS
    covered = (vectors @ known.T).max(axis=1, initial=0) ** _SHARPNESS
    # A row's gain can only fall, so it is computed again only when its last value is the highest.
    waiting = [(-np.inf, row) for row in range(len(vectors))]
    while count:
        row = heapq.heappop(waiting)[1]
        entry = -float((covers[row] - covered).clip(0).sum()), row
        if waiting and entry > waiting[0]:
            heapq.heappush(waiting, entry)
        else:
            covered, count = np.maximum(covered, covers[row]), count - 1
            yield row


def covering(vectors: np.ndarray, count: int, known: int = 0) -> list[int]:
    """The `count` rows that cover the [N, F] vectors best, in order. The last `known` are picked already."""
    vectors = _unit(vectors.astype(np.float32))
    own, picked = np.split(_unit(vectors - vectors.mean(axis=0)), [len(vectors) - known])
    parts, found = -(-len(own) // _AT_ONCE), np.zeros(count, int)
    for part in range(parts):
        rows = _greedy(own[part::parts], picked, len(found[part::parts]))
        found[part::parts] = [part + parts * row for row in rows]
    return found.tolist()  # type: ignore[no-any-return]


def _sample(size: int, most: int) -> list[int]:
    return sorted(np.random.default_rng(0).permutation(size)[:most].tolist())


def typical(
    documents: Sequence[Document], count: int, labelled: Sequence[Document], vectors_of: Vectors
) -> list[Suggestion]:
    """The rows that best cover a sample of the texts, where the `labelled` do not cover it already."""
    places = _sample(len(documents), max(_SAMPLE, _FOR_EACH_PICK * count))
    known = [labelled[place] for place in _sample(len(labelled), _SAMPLE)]
    vectors = vectors_of(Documents([*(documents[place] for place in places), *known]))
    picks = (places[row] for row in covering(vectors, count, len(known)))
    return [Suggestion(place, documents[place], None) for place in picks]


def margins(explainer: Explainer, results: Sequence[Result]) -> np.ndarray:
    """[N]: the log-odds by which each text's closest verdict is ahead of the next best."""
    logs = np.log(np.array([result.probabilities for result in results]).clip(1e-300))
    if explainer.multi_label:  # A label's verdict turns at its threshold.
        thresholds = explainer.thresholds[0].clip(1e-9, 1 - 1e-9)
        logs += np.log(np.stack([thresholds, 1 - thresholds], axis=1))
    second, first = np.moveaxis(np.partition(logs[:, explainer.read_targets], -2)[..., -2:], -1, 0)
    return (first - second).min(axis=1)  # type: ignore[no-any-return]


def _word_vectors(documents: Sequence[Document]) -> np.ndarray:
    """[N, F]: each text's words, hashed. A word that few of the texts have counts for more."""
    words = [sorted({*map(fold, (*each.query_tokens, *each.tokens))}) for each in documents]
    counts = Counter(word for own in words for word in own)
    found = np.zeros((len(words), _BUCKETS), np.float32)
    for vector, own in zip(found, words, strict=True):
        for word in own:
            bucket = zlib.crc32(word.encode(errors="surrogatepass")) % _BUCKETS
            vector[bucket] += np.log(len(words) / counts[word])
    return found


def doubtful(
    documents: Sequence[Document],
    count: int,
    explainer: Explainer,
    vectors_of: Vectors | None,
    progress: Progress | None = None,
) -> list[Suggestion]:
    """The rows that best cover the texts of least margin. Only a command gives `progress`."""

    def read() -> Generator[tuple[float, Result, Any], None, None]:
        overlap = progress is not None and not explainer.budget
        with closing(explainer.by_chunk(lambda: documents, None, overlap, False)) as chunks:
            for chunk, results in chunks:
                # Each vector is copied, so that a candidate does not keep its whole chunk's in memory.
                vectors = map(np.copy, vectors_of(explainer.seen(chunk)[0])) if vectors_of else repeat(None)
                yield from zip(margins(explainer, results).tolist(), results, vectors, strict=False)

    most = min(_FOR_EACH_PICK * count, count + int(_DOUBTED * (len(documents) - count)))
    with closing(read()) as each:
        numbered = enumerate(progress(each, len(documents)) if progress else each)
        places, kept = zip(*heapq.nsmallest(most, numbered, key=lambda entry: entry[1][0]), strict=True)
    _, results, own = zip(*kept, strict=True)
    seen = (explainer.redaction.seen(documents[place]) for place in places)
    rows = covering(np.array(own) if vectors_of else _word_vectors([*seen]), count)
    return [Suggestion(places[row], documents[places[row]], results[row]) for row in rows]
