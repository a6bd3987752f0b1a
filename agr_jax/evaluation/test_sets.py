"""Finding and reading the rows that a trained run is scored on."""

from dataclasses import replace
from pathlib import Path

from agr_jax.core.addresses import fetched, path_of
from agr_jax.core.cache import sha256
from agr_jax.core.documents import Classes, Document, Targets
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import counted
from agr_jax.data.corpus import file_of_test_set, load_test
from agr_jax.data.formats.files import Source, follows_links
from agr_jax.data.spec import DataSpec
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.history import History


def classes_of(explainer: Explainer) -> Classes:
    """What the labels of a later file are read as."""
    if not explainer.target_names:
        return explainer.targets[0].classes
    asked = "" if explainer.only_target is None else explainer.target_names[explainer.only_target]
    classes = {target.name: target.classes for target in explainer.targets}
    return Targets(classes, explainer.multi_label, asked)


def has_own(explainer: Explainer) -> bool:
    """Whether the run was given a test set. If it was not, its dev rows stand in for one."""
    history = explainer.history
    return bool(
        history and (history.config.test_file or not (history.from_lists or history.config.train_file))
    )


def load_examples(explainer: Explainer, test_file: str = "", to_share: bool = False) -> list[Document]:
    """The run's recorded test set, or the rows of `test_file`. `to_share` means that they go in a page."""
    history = explainer.history
    if (history is None or history.from_lists) and not test_file:
        how = "on Python lists" if history else "elsewhere"
        raise AgrError(f"{explainer} was trained {how}, so it has no test set. Give --test_file.")
    if history is None:
        return load_test(DataSpec.of(explainer.files), classes_of(explainer), test_file)
    spec = DataSpec.of(history.files)
    # Under a --data_dir that the user gave, a named corpus's file is the user's choice and not the folder's.
    moved = spec.data_dir != history.config.data_dir and not (spec.test_file or spec.train_file)
    if not (test_file or moved) and (recorded := file_of_test_set(spec)):
        with_train = history.facts.dev_was_replaced and not spec.test_file
        for path in (recorded, *map(fetched, [spec.train_file] * with_train)):
            _check_recorded_file(history, spec, path, to_share)
    facts = history.facts
    examples = load_test(spec, classes_of(explainer), test_file, facts.dev_was_replaced, facts.groups_copies)
    if not examples:
        raise AgrError(f"{history.facts.name} has no test examples. Give --test_file.")
    examples = _without_corrections(examples, {*facts.corrected})
    is_benchmark = spec.dataset not in ("", "demo") and not (test_file or spec.test_file)
    return [each.cut(history.config.max_length) for each in examples] if is_benchmark else examples


def _without_corrections(examples: list[Document], corrected: set[str]) -> list[Document]:
    """The model was made to get its corrections right, so they would flatter it. They can be scored alone."""
    others = [each for each in examples if each.short_key not in corrected] if corrected else examples
    if not others:
        log.warning("Every one of these rows is a correction, so the scores say nothing of new texts.")
    elif count := len(examples) - len(others):
        log.info("%s left out, for being among the run's corrections.", counted(count, "row is", "rows are"))
    return others or examples


def training_rows(explainer: Explainer) -> list[Document]:
    """The rows of the user's training file, for a page. It is empty if the file has moved or changed."""
    history = explainer.history
    if not (history and history.files.train_file):
        return []
    spec = DataSpec.of(history.config)
    try:
        _check_recorded_file(history, spec, fetched(spec.train_file), to_share=True)
        source = Source(spec.train_file, spec, need_label=True, split="train")
        rows = source.examples(classes_of(replace(explainer, only_target=None)), drop_unlabelled=True)
    except AgrError:
        return []
    return rows if explainer.paired else source.with_varying_queries(rows)


def _check_recorded_file(history: History, spec: DataSpec, path: Path, to_share: bool) -> None:
    """Refuses a file that the run did not record, since a stranger's config.json may name any file."""
    if not (path.is_file() or path.is_dir()):
        raise AgrError(f"The run's test rows were in {path}, which is gone. Give --test_file.")
    if sha256(path) in history.facts.sources.values():
        if to_share and follows_links(path, spec):
            raise AgrError(f"The documents of {path} are links. Give --test_file to read them anyway.")
        return
    if to_share or path not in (path_of(name).absolute() for name in history.facts.sources):
        raise AgrError(
            f"{path} is not the file that the run recorded: its hash differs, so it is not read. "
            "Give --test_file to read it anyway, or to name another."
        )
    is_train = path == path_of(spec.train_file).absolute()
    risk = ", so its dev rows may be ones that were trained on" if is_train else ""
    log.warning("%s has changed since training%s.", path, risk)
