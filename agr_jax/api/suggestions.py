"""The rows most worth labelling next."""

import numbers
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.api.model import Rationalizer
from agr_jax.config import Config
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.lists import as_list, documents_from_list
from agr_jax.core.log import log
from agr_jax.core.progress import restart_clock, working
from agr_jax.core.redaction import Redaction
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.wording import counted
from agr_jax.data.formats.files import labelled_in
from agr_jax.data.spec import DataSpec
from agr_jax.inference import suggesting
from agr_jax.inference.calibration import as_numbers, text_keys
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents
from agr_jax.inference.suggesting import Progress, Suggestion, Vectors
from agr_jax.methods import default_model
from agr_jax.models.default.encoder import SentenceEncoder
from agr_jax.models.default.pieces import Tokenizer
from agr_jax.models.outside.classifier import explainer_of
from agr_jax.nn.transformer import defaults
from agr_jax.nn.transformer.encoder import Transformer

_TOKENS_READ = 160  # Without a model, a text's topic is taken from this many of its first tokens.


def _pretrained(name: str | None) -> Vectors:
    """The vectors of an encoder that has seen no label. A pair is read as one text."""
    config = Config(method=DEFAULT_METHOD, encoder=name).for_method(default_model.METHOD)
    if not config.pretrained_model:
        raise AgrError(f"--encoder={name} is no pretrained model. Give --encoder=hf:MODEL, or leave it out.")

    def vectors(documents: Documents) -> np.ndarray:
        settings = defaults.of_model(config)
        start, redaction = Transformer.fetch(settings), Redaction.of(config)
        encoder = SentenceEncoder(start.weights, Tokenizer(start.splitter, False), settings)
        whole = (Document.of(f"{each.query}\n{each.text}") if each.query else each for each in documents)
        texts = [redaction.seen(each).cut(_TOKENS_READ) for each in whole]
        restart_clock()
        with working(f"Encoding {counted(len(texts), 'text')}"):
            return encoder.sums(encoder.tokenizer(texts))

    return vectors


def _own_vectors(explainer: Explainer) -> Vectors | None:
    """The default model's vectors, which a chunk still holds from its verdicts. Other models have none."""
    head = getattr(explainer.scorer, "parts", {}).get("head")
    return head and (lambda chunk: head.of_whole(chunk)[0])


def _of_run(explainer: Explainer) -> list[Document]:
    """The labelled texts in the run's own files, if those are still there. A model stores no text."""
    if not (history := explainer.history):
        return []
    found, files = [], history.files
    for path in map(Path, filter(None, (files.train_file, files.dev_file, files.test_file))):
        try:
            if not path.is_absolute():  # A saved model keeps only the names, and an address is not fetched.
                raise AgrError("It is not known to be on this machine.")
            found += labelled_in(path, DataSpec.of(files), explainer.multi_label)
        except AgrError as error:
            remedy = "unless --labelled_file or labelled= names them"
            log.warning("The rows of %s may be suggested again, %s. %s", path.name, remedy, error)
    return found


def suggestions(
    documents: Sequence[Document],
    count: int,
    explainer: Explainer | None,
    encoder: str | None,
    done: Iterable[int],
    others: Sequence[Document] = (),
    progress: Progress | None = None,
) -> list[Suggestion]:
    """The rows to label. `done` are the places of those that have a label, and `others` have one too."""
    if explainer and encoder:
        raise AgrError("A model reads with its own encoder. Leave --encoder out.")
    if explainer and explainer.gives == "labels":
        raise AgrError(
            f"{explainer} gives only labels, which show no doubt. Give probabilities, or no model."
        )
    labelled = [*(documents[place] for place in done), *others]
    if explainer:
        explainer.checked(documents)
        labelled += _of_run(explainer)
    places = suggesting.open_places(documents, labelled, explainer.redaction if explainer else Redaction())
    if explainer:  # A model knows its dev texts and corrections by their hashes, even without their files.
        corrected = explainer.history.facts.corrected if explainer.history else ()
        known = np.r_[explainer.calibration.dev_keys, as_numbers(map(bytes.fromhex, corrected))]
        keys = text_keys([explainer.redaction.seen(documents[place]) for place in places])
        places = [*compress(places, ~np.isin(keys, known))]
    if len(places) < count:
        lack = f"{counted(count, 'row')} asked for, and {len(places):,} found"
        log.warning("%s. Copies, texts with no word and labelled texts are skipped.", lack)
    if not (count := min(count, len(places))):
        return []
    pool = [documents[place] for place in places]
    if explainer:
        found = suggesting.doubtful(pool, count, explainer, _own_vectors(explainer), progress)
    else:
        found = suggesting.typical(pool, count, labelled, _pretrained(encoder))
    return [each._replace(place=places[each.place]) for each in found]


def _places(labelled: Any, size: int) -> list[int]:
    if labelled is None:
        return []
    values = [*labelled] if isinstance(labelled, set) else as_list("labelled", labelled)
    if len(values) == size and all(isinstance(value, bool) for value in values):
        return np.flatnonzero(values).tolist()  # type: ignore[no-any-return]
    for value in (value for value in values if type(value) is not int or not 0 <= value < size):
        raise AgrError(
            f"labelled has {value!r:.40}, which is no position among {counted(size, 'text')}. "
            "Give positions from 0, or True or False for each text."
        )
    return values


def suggest(
    texts: Iterable[Any],
    count: int,
    *,
    model: Any = None,
    labelled: Iterable[int] | None = None,
    queries: Iterable[Any] | None = None,
    encoder: str | None = None,
) -> list[int]:
    """The positions in `texts` of the `count` rows most worth labelling next, the best first.

    It skips copies and texts with no word, and gives fewer rows with a warning if there are no more.

    Args:
        texts: N texts.
        count: how many to pick.
        model: a model, a fitted estimator, or any classifier that `agr_jax.explain` takes as an object. It
            picks among the texts that this is least sure of. Without one, it picks those that cover the rest.
        labelled: the positions that have a label already, or N booleans. They and their copies are skipped.
        queries: for pairs, one for each text, or one string for all.
        encoder: without a model, "hf:MODEL" in place of the default model's.
    """
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 0:
        raise AgrError(f"count is {count!r:.40}. Give the number of rows to pick, such as 100.")
    if isinstance(model, str | Path):
        raise AgrError(f"model is the name {model!s:.60}. Give the model itself: agr_jax.load(name).")
    if hasattr(type(model), "_arguments"):  # It is our estimator, whose import would load scikit-learn.
        if not hasattr(model, "model_"):
            raise AgrError("The estimator is not fitted. Call fit first, or leave model out.")
        (texts, queries), model = model._arguments(texts, queries).values(), model.model_
    documents = documents_from_list("texts", texts, queries)
    explainer = None
    if model is not None:
        query = documents[0].query if documents else None if queries is None else ""
        explainer = model._explainer if isinstance(model, Rationalizer) else explainer_of(model, query=query)
        if queries is not None:
            explainer.require_pairs("queries")
    done = _places(labelled, len(documents))
    return [each.place for each in suggestions(documents, int(count), explainer, encoder, done)]
