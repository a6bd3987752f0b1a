"""Corrections: rows that the model must get right, from a file or from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agr_jax.core.documents import Document, Targets
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import counted, listing, normal
from agr_jax.data.corpus import Corpus, as_trained, finished, require_queries
from agr_jax.data.formats.files import Source, require_examples
from agr_jax.data.labels import Places
from agr_jax.data.lists import examples_to_score
from agr_jax.data.several_labels import with_labels
from agr_jax.data.spec import DataSpec
from agr_jax.data.splits import classes_in

MOST_CORRECTIONS = 2000  # Each costs the model a degree of freedom, and its head has about twice as many.


def _added(cells: Mapping[str, Any], name: str) -> Any:
    """The cell in the last column of that name which `agr explain` added, or None."""
    found = [cell for column, cell in cells.items() if normal(column).replace("agr_", "") == normal(name)]
    return found[-1] if found else None


def _predicted(cells: Mapping[str, Any], corpus: Corpus) -> Any:
    """The model's answer in a row of our own output, which the user may have edited. Elsewhere it is None."""
    is_record = "text" in cells and ("tokens" in cells or "familiarity" in cells)  # of explain or predict
    names = [each.name for each in corpus.targets]
    if corpus.multi_label:
        found = cells.get("labels") if is_record else _added(cells, "predicted_labels")
        return [] if found == "" else found
    if not isinstance(corpus.classes, Targets):
        return cells.get("label") if is_record else _added(cells, "predicted_label")
    if isinstance(targets := cells.get("targets"), dict):
        return {name: own.get("label") if isinstance(own, dict) else own for name, own in targets.items()}
    return {name: cell for name in names if (cell := _added(cells, f"predicted_{name}"))} or None


def _require_one_answer(source: Source, corpus: Corpus) -> None:
    """A prediction that equals its own runner-up was edited, and that edit must not be passed over."""
    for document, cells, _ in source.rows:
        edited = str(_predicted(cells, corpus)).strip().casefold()
        if str(document.label).casefold() != edited == str(_added(cells, "runner_up") or "-").casefold():
            raise AgrError(
                f"{source.path}, {source.notes.unit} {document.line}: the prediction was edited, but the "
                "file also has labels of its own. Delete the column that does not hold your corrections."
            )


def read_corrections(path: str, spec: DataSpec, corpus: Corpus) -> list[Document]:
    """The file's labelled rows. Our own output, if it has no labels of the user's, gives its predictions."""
    source = Source(path, as_trained(spec, corpus.train), split="train")
    if found := source.examples(corpus.classes, drop_unlabelled=True):
        _require_one_answer(source, corpus)
        source.announce()
        source.notes.report()
        return found
    rows = [row for row in source.rows if row.document.tokens]
    documents, answers = [row.document for row in rows], [_predicted(row.cells, corpus) for row in rows]
    places = Places(source.path, [each.line for each in documents], source.notes.unit)
    found = with_labels(documents, answers, places, corpus.classes, None, False)
    if not (found := [each for each in found if each.is_labelled]):
        require_examples(source, source.examples(corpus.classes, drop_unlabelled=True))
    log.info("%s has no labels of yours, so its predictions, as edited, are the corrections.", source.path)
    return found


def listed_corrections(corrections: Any, corpus: Corpus) -> list[Document]:
    """From a dictionary of labels by text, or by `(text, query)` for a model of pairs."""
    if not hasattr(corrections, "items"):
        raise AgrError("corrections is a dictionary from each text to its right label.")
    texts, labels = [text for text, _ in corrections.items()], [label for _, label in corrections.items()]
    queries = None
    if corpus.paired:
        if not all(isinstance(each, tuple) and len(each) == 2 for each in texts):
            raise AgrError("The model reads pairs, so each key of corrections is (text, query).")
        texts, queries = [text for text, _ in texts], [query for _, query in texts]
    found = examples_to_score(texts, labels, None, queries, corpus.classes, "corrections") if texts else []
    for each in (each for each in found if not (each.tokens and each.is_labelled)):
        raise AgrError(f"The correction {each.text!r:.60} lacks a text or a label. Give both.")
    return [replace(each, line=number) for number, each in enumerate(found, 1)]


def require_consistent(corrections: Sequence[Document], source: str) -> None:
    """Refuses two corrections that the model reads as one text, and that differ in a label."""
    seen: dict[bytes, list[Document]] = {}
    for each in corrections:
        for other in seen.setdefault(each.key, []):
            names = {name for name, _ in (*each.classes, *other.classes)}
            if any(len({each.label_of(name), other.label_of(name)} - {None}) > 1 for name in names):
                place = f"{source}, lines" if source else "corrections, entries"
                raise AgrError(
                    f"{place} {other.line} and {each.line}: these contradict each other. Both correct "
                    f"{each.text!r:.60}, to different labels. Remove one."
                )
        seen[each.key].append(each)


def with_corrections(corpus: Corpus, corrections: Sequence[Document]) -> Corpus:
    """The corrections join the training rows, and every other row of the same text leaves its split."""
    if len(corrections) > MOST_CORRECTIONS:
        raise AgrError(
            f"{len(corrections):,} corrections are over the limit of {MOST_CORRECTIONS:,}. Keep the rows "
            "that the model got wrong, and put the rest in the training file."
        )
    if corpus.paired:
        require_queries(corrections, "the file of corrections")
    keys = {each.key for each in corrections}
    train, dev, test = (
        [row for row in rows if row.key not in keys] for rows in (corpus.train, corpus.dev, corpus.test)
    )
    replaced = len(corpus.train) + len(corpus.dev) - len(train) - len(dev)
    log.info("%s, in place of %s.", counted(len(corrections), "correction"), counted(replaced, "row"))
    train += [replace(each, is_correction=True) for each in corrections]
    if lost := classes_in(corpus.train) - classes_in(train):
        names = listing(sorted(label for _, label in lost))
        raise AgrError(f"The corrections leave no row of {names}. Change the training rows instead.")
    if not all(any(row.label_of(target.name) for row in dev) for target in corpus.targets):
        raise AgrError(
            "The corrections cover every row that was held out. Keep only the rows that you changed, "
            "or train on that file."
        )
    corrected = tuple(sorted({each.short_key for each in corrections}))
    return finished(replace(corpus, train=train, dev=dev, test=test, corrected=corrected))
