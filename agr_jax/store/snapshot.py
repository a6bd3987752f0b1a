"""A trained model as plain data: what training leaves, a folder stores and a pickle holds."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.config import Config
from agr_jax.core.arrays import Params
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import DataFacts, columns_of
from agr_jax.core.log import log
from agr_jax.core.redaction import Redaction
from agr_jax.core.settings.groups import NO_QUERY, FileSettings
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.history import History
from agr_jax.inference.protocol import Scorer
from agr_jax.methods import Method, default_model
from agr_jax.models.default.model import DefaultParts
from agr_jax.models.players.tfidf import TfidfScorer
from agr_jax.models.players.trained import FixedParts, with_dev_arrays
from agr_jax.store import model_folder, upgrade
from agr_jax.store.description import CONFIG_FILE, Description
from agr_jax.store.folder import RunFolder
from agr_jax.store.origin import foreign_file


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A model as only Python's own types and NumPy's arrays, so that a later release can unpickle it."""

    path: str  # the folder that it came from
    description: dict[str, Any]  # config.json
    lines: list[dict[str, Any]]  # metrics.jsonl
    notes: dict[str, Any]  # the notes of its checkpoint, such as the step
    vocabulary: dict[str, Any]  # the arguments of a Vocabulary
    weights: Params
    dev: dict[str, Any]  # what was fitted on the dev texts
    arrays: dict[str, Any]  # the parts that FixedParts or DefaultParts reads
    damage: str = ""  # the error from a damaged file that only scoring needs

    def explainer(self, own: Method | None) -> Explainer:
        """Builds the model in memory. `own` is the run's method, unless that is built in."""
        described = Description.from_json(self.description, Path(self.path))
        method, facts = described.method(own), described.facts
        config, redaction = described.config.for_method(method), Redaction.of(described.config)
        dev = upgrade.with_dev_folds(self.dev)
        if method is default_model.METHOD:
            alone = DefaultParts(config, facts, self.arrays)
            history = self.history(config, facts, lambda: alone.references)
            return replace(with_dev_arrays(alone.explainer(), dev), history=history, redaction=redaction)
        parts = FixedParts(config.fixed(), method, facts, Vocabulary(**self.vocabulary), self.arrays)

        @cache
        def references() -> Mapping[str, Scorer]:
            if self.damage:
                raise AgrError(self.damage)
            if "judge" not in self.arrays:  # A model folder has no judge and no baseline.
                return {}
            if "baseline" not in self.arrays and (refitted := upgrade.baseline(history)):
                return parts.references | {"baseline": TfidfScorer(refitted, facts.targets)}
            return parts.references

        history = self.history(config, facts, references)
        explainer = with_dev_arrays(parts.explainer(self.weights), dev)
        return replace(explainer, history=history, coverage=config.coverage, redaction=redaction)

    def history(
        self, config: Config, facts: DataFacts, references: Callable[[], Mapping[str, Scorer]]
    ) -> History:
        # Files read after training need no environments, and a `multi_label` for lists does not fit them.
        files = replace(
            FileSettings.of(config),
            environment_column="",
            query_column=config.query_column or "query" if facts.sizes.paired else NO_QUERY,
            multi_label=config.multi_label if config.train_file else False,
        )
        step, neglected = self.notes["step"], self.notes.get("neglected", {})
        scores = self.notes.get("scores", {})
        return History(Path(self.path), config, facts, step, self.lines, neglected, scores, files, references)


def default_arrays(
    arrays: Mapping[str, Any], dev: Mapping[str, Any], notes: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the contents of agent.npz. The whole default model is that one file, so it is never partial."""
    return {**arrays, "dev": dev, "notes": np.frombuffer(json.dumps(notes).encode(), np.uint8)}


def _check_classes(described: Description, arrays: Mapping[str, Any]) -> None:
    facts, sizes = described.facts, np.shape(arrays.get("head", {}).get("bias", ()))
    if not facts.classes_fit_sizes() or sizes[1:] != (columns_of(facts.targets).max() + 1,):
        raise AgrError(f"The classes in {described.folder / CONFIG_FILE} do not fit the weights. Restore it.")


def _of_model_folder(folder: RunFolder, method: Method) -> Snapshot:
    described = folder.description()
    found = Snapshot(str(folder.path), described.as_json(), **model_folder.read(folder))
    if method is default_model.METHOD:
        _check_classes(described, found.arrays)
    else:
        described.check_weights(found.weights, method)
    return found


def _of_default_model(folder: RunFolder) -> Snapshot:
    described, file = folder.description(), folder.arrays("agent")
    if not file.exists():
        raise AgrError(f"{folder.path} has not finished fitting. Resume it with `agr train`.")
    arrays, facts = file.read(), described.facts
    notes = json.loads(arrays.pop("notes").tobytes()) if "notes" in arrays else {}
    if notes.get("fingerprint") != facts.fingerprint:
        raise foreign_file(file.path)
    _check_classes(described, arrays)
    dev = arrays.pop("dev")
    return Snapshot(str(folder.path), described.as_json(), folder.read_metrics(), notes, {}, {}, dev, arrays)


def read_snapshot(folder: RunFolder, checkpoint: str = "last", own: Method | None = None) -> Snapshot:
    """Reads a run's or a model's folder whole, so that the model never needs the disk again."""
    if checkpoint not in ("last", "best"):
        raise AgrError(f"Unknown checkpoint {checkpoint!r}. Choose from: last, best.")
    folder.fetch()
    described = folder.description()
    config, facts, method = described.config, described.facts, described.method(own)
    if own is None and described.method_source:
        changed = f"{folder.path} was trained with a changed {method.name}"
        log.warning("%s. Without method=, the built-in one is used.", changed)
    if described.packing is not None:
        return _of_model_folder(folder, method)
    if method is default_model.METHOD:
        return _of_default_model(folder)
    vocabulary, latest = folder.read_vocabulary(), folder.checkpoints.latest(model_only=True)
    if latest is None or not upgrade.dev_arrays(latest[1].nested(), len(facts.targets)):
        raise AgrError(f"{folder.path} has no trained generator yet. Resume it with `agr train`.")
    name, saved = latest
    if saved.notes["step"] < config.steps:
        log.warning("%s is unfinished: step %d of %d.", folder.path, saved.notes["step"], config.steps)
    if checkpoint == "best" and saved.notes["best"] not in (name, None):
        saved = folder.checkpoints.load(saved.notes["best"], model_only=True)
    described.check_weights(saved.weights(), method)
    needed = {
        "encoder": config.pretrained_model,
        "ngrams": config.decode == "sufficient",
        "sections": config.competition,
    }
    arrays = {name: folder.arrays(name).read() for name in needed if needed[name]}
    lines, damage = [], ""
    try:  # A model can explain without these files, so their damage is only raised when it is scored.
        lines = folder.read_metrics()
        to_score = {"judge": True, "baseline": not described.is_bare, "query_baseline": facts.sizes.paired}
        arrays |= {name: folder.arrays(name).read() for name in to_score if to_score[name]}
    except AgrError as error:
        damage = str(error)
    dev = upgrade.dev_arrays(saved.nested(), len(facts.targets)) or {}
    trained = saved.notes, vocabulary.arguments(), saved.weights(), dev, arrays
    return Snapshot(str(folder.path), described.as_json(), lines, *trained, damage)
