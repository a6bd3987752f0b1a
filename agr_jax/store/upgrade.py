"""Everything that opens what an earlier release stored. docs/runs.md lists the formats.

A folder is never rewritten just for being opened, and one that trains on may still hold older checkpoints.
So each function goes by what it finds, and leaves today's form as it is.
"""

import io
import logging
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.core.cache import sha256
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import labels_of
from agr_jax.core.redaction import digests_of
from agr_jax.inference.calibration import FOLDS, Calibration, folds_of
from agr_jax.inference.history import History
from agr_jax.methods import METHODS
from agr_jax.scorers.tfidf import Tfidf
from agr_jax.settings.groups import NO_QUERY

log = logging.getLogger("agr_jax")

FORMAT_VERSION = 4
_OF_TUNING = {
    r"^(params|average)\.": "weights.",
    r".*\.mu\.": "means.",
    r".*\.nu\.": "squares.",
    r".*\.count$": "step",
}


def settings(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Of config.json. A setting that came later is as it was without it, whatever a preset makes it now."""
    found = {"query_column": NO_QUERY, "balanced_epochs": False, "adjust": False, "redact": False, **recorded}
    found["ignore"] = digests_of(found.get("ignore", ()))  # Format 3 has the words themselves.
    # Before format 4, a split kept only exact copies together.
    found["data"] = {"groups_copies": False, **found["data"]}
    if found.get("preset") and not found.get("method_source") and found["method"] in METHODS:
        found["options"] = {**METHODS[found["method"]].options, **found.get("options", {})}
    return found


def state_key(key: str, stored: Mapping[str, Any]) -> str:
    """Format 1 has no `frozen` in a checkpoint: it kept every group under `params` and `average`.

    The default model's fine-tuning in format 3 has tuning.npz, with names of its own.
    """
    for pattern, name in _OF_TUNING.items() if "means.head" in stored else ():
        key = re.sub(pattern, name, key)
    return key if key in stored else key.replace("frozen.", "average.", 1)


def tuning_notes(stored: Mapping[str, Any], lines: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """What a checkpoint would say of itself, for format 3's tuning.npz and the lines of its metrics."""
    count = sum("loss" in line and line["step"] <= stored["step"] for line in lines)
    return {"stage_index": 0, "sums": {}, "summed_steps": 0, "metrics_lines": int(count)}


def dev_arrays(checkpoint: Mapping[str, Any], targets: int) -> dict[str, Any] | None:
    """What a checkpoint has of that which was fitted on dev. None before the last stage.

    Formats 1 and 2 have a record for each label column, or one in all, and no folds. Format 1 has only the
    table for tokens. A label's shift was part of its probability, and is now its threshold alone. Under
    --decode=sufficient a blend's weights calibrate whole texts, so the rationales' temperature is dropped.
    """
    if not checkpoint.keys() & {"calibration", "targets"}:
        return checkpoint.get("dev")
    columns = checkpoint.get("targets", {"0": checkpoint})
    fitted = [columns[str(place)].get("fitted", {}) for place in range(len(columns))]

    def in_every_fold(values: Any) -> np.ndarray:
        return np.broadcast_to(np.array(values, float), (1 + FOLDS, targets))

    def tables(name: str) -> dict[str, Any]:
        each = {place: own.get(name, own["calibration"]) for place, own in columns.items()}
        return {
            place: {"thresholds": own["thresholds"], "totals": own["shares"]} for place, own in each.items()
        }

    parts = fitted[0].get("weights", ())
    is_of_rationales = "ngrams" in parts and "shifts" not in fitted[0]  # only `sufficient` has n-grams
    calibration = Calibration.neutral(targets)._replace(
        scales=in_every_fold(1 if is_of_rationales else [own.get("sharpness", 1) for own in fitted]),
        shifts=in_every_fold(fitted[0].get("shifts", 0)),
    )
    return {
        "blend": {part: in_every_fold([own["weights"][part] for own in fitted]) for part in parts},
        "tables": {"token": tables("calibration"), "sentence": tables("sentence_calibration")},
        "calibration": calibration._asdict(),
    }


def with_dev_folds(dev: Mapping[str, Any]) -> dict[str, Any]:
    """Before format 4, a dev text's fold went by its own hash, and was not stored."""
    calibration = dev["calibration"]
    return {**dev, "calibration": {"dev_folds": folds_of(calibration["dev_keys"]), **calibration}}


def arrays(name: str, stored: dict[str, Any]) -> dict[str, Any]:
    """Of an .npz file. In format 2, the sections of a single label count no target."""
    return stored | {"targets": max(int(stored["targets"]), 1)} if name == "sections" else stored


def same_vectors(one: str, other: str) -> bool:
    """Of two `vectors_hash`. Formats 1 and 2 name a model on the Hub without its commit."""
    shorter, longer = sorted((one, other), key=len)
    return shorter == longer or longer.startswith(f"{shorter}@")


def baseline(history: History) -> Tfidf | None:
    """Format 1 has none, so it is fitted again if the training files are as they were."""
    # Here, since explaining needs no file reader.
    from agr_jax.data.corpus import load_corpus
    from agr_jax.data.spec import DataSpec, training_paths

    facts = history.facts
    try:
        spec = DataSpec.of(history.files).resolved()
        if not history.from_lists and {*map(sha256, training_paths(spec))} <= {*facts.sources.values()}:
            corpus = load_corpus(spec, history.config.keep_overlap, facts.groups_copies)
            train = corpus.as_recorded(facts.fingerprint).train
            labels = labels_of(train, facts.targets)
            if np.bincount(labels[labels >= 0]).tolist() == facts.targets[0].counts:
                return Tfidf.fit((each.tokens for each in train), labels, np.ones(labels.shape))
    except AgrError as error:
        log.debug("%s", error)
    log.info("There is no TF-IDF baseline: this folder has none, and its training data is not at hand.")
    return None


@contextmanager
def unpacked_folder(packed: bytes) -> Iterator[Path]:
    """An estimator that was pickled in format 2 holds its run folder as a zip file."""
    with tempfile.TemporaryDirectory(prefix="agr-") as folder:
        zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)
        yield Path(folder)
