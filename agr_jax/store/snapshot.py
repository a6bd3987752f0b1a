"""A trained model as plain data: what training leaves, a folder stores and a pickle holds."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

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
from agr_jax.store.checkpoints import foreign_file
from agr_jax.store.description import CONFIG_FILE, Description
from agr_jax.store.folder import RunFolder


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


def write_default_model(folder: RunFolder, model: Snapshot) -> None:
    """Finishes a run of the default model. The whole model is one file, agent.npz, so it is never partial."""
    notes = np.frombuffer(json.dumps(model.notes).encode(), np.uint8)
    with folder.writing():
        folder.remove_unfinished()
        folder.write_metrics(model.lines)
        folder.arrays("agent").write({**model.arrays, "dev": model.dev, "notes": notes})
        folder.arrays(upgrade.TUNING_ARRAYS).path.unlink(missing_ok=True)
        shutil.rmtree(folder.checkpoints.directory, ignore_errors=True)


def _of_default_model(folder: RunFolder) -> dict[str, Any]:
    if not (file := folder.arrays("agent")).exists():
        raise AgrError(f"{folder.path} has not finished fitting. Resume it with `agr train`.")
    arrays = file.read()
    notes = json.loads(arrays.pop("notes").tobytes()) if "notes" in arrays else {}
    if notes.get("fingerprint") != folder.description().facts.fingerprint:
        raise foreign_file(file.path)
    parts = {"vocabulary": {}, "weights": {}, "dev": arrays.pop("dev"), "arrays": arrays}
    return {"lines": folder.read_metrics(), "notes": notes, **parts}


def _of_players(folder: RunFolder, checkpoint: str) -> dict[str, Any]:
    described, vocabulary = folder.description(), folder.read_vocabulary().arguments()
    config, facts, latest = described.config, described.facts, folder.checkpoints.latest(model_only=True)
    if latest is None or not upgrade.dev_arrays(latest[1].nested(), len(facts.targets)):
        raise AgrError(f"{folder.path} has no trained generator yet. Resume it with `agr train`.")
    name, saved = latest
    if saved.notes["step"] < config.steps:
        log.warning("%s is unfinished: step %d of %d.", folder.path, saved.notes["step"], config.steps)
    if checkpoint == "best" and saved.notes["best"] not in (name, None):
        saved = folder.checkpoints.load(saved.notes["best"], model_only=True)
    needed = {
        "encoder": config.pretrained_model,
        "ngrams": config.decode == "sufficient",
        "sections": config.competition,
    }
    arrays = {name: folder.arrays(name).read() for name in needed if needed[name]}
    lines, damage = [], ""
    try:  # A model can explain without these files, so their damage is only raised when it is scored.
        lines = folder.read_metrics()
        to_score = "judge", *upgrade.baselines(described.version, facts.sizes.paired)
        arrays |= {name: folder.arrays(name).read() for name in to_score}
    except AgrError as error:
        damage = str(error)
    dev = upgrade.dev_arrays(saved.nested(), len(facts.targets))
    parts = {"vocabulary": vocabulary, "weights": saved.weights(), "dev": dev, "arrays": arrays}
    return {"lines": lines, "notes": saved.notes, "damage": damage, **parts}


def _check_weights(model: Snapshot, described: Description, method: Method) -> None:
    """Refuses weights whose names, shapes or classes differ from those that config.json implies."""
    facts, classes_fit = described.facts, described.facts.classes_fit_sizes()
    if method is default_model.METHOD:
        shape = np.shape(model.arrays.get("head", {}).get("bias", ()))
        classes_fit = classes_fit and shape[1:] == (columns_of(facts.targets).max() + 1,)
    else:
        config = described.config.for_method(method)
        wanted = jax.eval_shape(lambda: method.initial_params(config, facts.sizes))
        made = flatten_dict(jax.tree.map(np.shape, wanted), sep=".")
        saved = flatten_dict(jax.tree.map(np.shape, model.weights), sep=".")
        for name in sorted(made | saved):
            if made.get(name) != saved.get(name):
                raise AgrError(
                    f"The weights in {model.path} do not fit its config.json: {name} is "
                    f"{saved.get(name, 'absent')}, and the settings make it {made.get(name, 'absent')}. "
                    "Restore the method, hidden_size and other settings that the run was trained with."
                )
    if not classes_fit:
        raise AgrError(f"The classes in {described.folder / CONFIG_FILE} do not fit the weights. Restore it.")


def read_snapshot(folder: RunFolder, checkpoint: str = "last", own: Method | None = None) -> Snapshot:
    """Reads a run's or a model's folder whole, so that the model never needs the disk again."""
    if checkpoint not in ("last", "best"):
        raise AgrError(f"Unknown checkpoint {checkpoint!r}. Choose from: last, best.")
    folder.fetch()
    described = folder.description()
    method = described.method(own)
    if own is None and described.method_source:
        changed = f"{folder.path} was trained with a changed {method.name}"
        log.warning("%s. Without method=, the built-in one is used.", changed)
    if described.packing is not None:
        fields = model_folder.read(folder)
    elif method is default_model.METHOD:
        fields = _of_default_model(folder)
    else:
        fields = _of_players(folder, checkpoint)
    model = Snapshot(str(folder.path), described.as_json(), **fields)
    _check_weights(model, described, method)
    return model
