"""Everything that opens what an earlier release stored. CHANGELOG.md says how the formats differ.

A folder is never rewritten just for being opened, and one that trains on may still hold older checkpoints.
So each function goes by what it finds, and leaves today's form as it is.
"""

import importlib
import io
import pickle
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.core.cache import sha256
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import labels_of
from agr_jax.core.log import log
from agr_jax.core.redaction import digests_of
from agr_jax.core.settings.groups import NO_QUERY
from agr_jax.core.text.vocabulary import VECTORS_FILE, WORDS_FILE, Vocabulary
from agr_jax.inference.calibration import FOLDS, Calibration, folds_of
from agr_jax.inference.history import History
from agr_jax.methods import METHODS
from agr_jax.models.players.tfidf import Tfidf

FORMAT_VERSION = 4  # the format that this release writes
TUNING_ARRAYS = "tuning"  # Format 3 kept a stopped fine-tuning in this .npz file, and not in a checkpoint.
_MOVED = {  # the modules that a Method of format 3 or earlier may name, and where they are now
    "config.flat": "config",
    "encoders": "nn",
    "methods.framework.kumaraswamy": "methods.hardkuma",
    "settings": "core.settings",
    "text": "core.text",
}
_OF_TUNING = {  # from the keys of today's training state to those of format 3's tuning.npz
    r"^(params|average)\.": "weights.",
    r".*\.mu\.": "means.",
    r".*\.nu\.": "squares.",
    r".*\.count$": "step",
}


def require_readable(recorded: Any, folder: Path) -> None:
    """Refuses the config.json of a later release, or of another library. Damage is reported elsewhere."""
    known = recorded if isinstance(recorded, Mapping) else {}
    version = known.get("format_version")
    if version is None and "model_type" in known:
        raise AgrError(
            f"{folder} is a transformers model ({known['model_type']!r:.40}), and not one of agr_jax. "
            "Explain it with --model=hf: or agr_jax.explain, or fit on it with --encoder=hf:."
        )
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise AgrError(f"{folder} has format {version}, newer than this agr_jax reads. Upgrade agr_jax.")


def settings(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Upgrades config.json. A setting that the folder predates gets the value that it had in effect."""
    found = {"query_column": NO_QUERY, "balanced_epochs": False, "adjust": False, "redact": False, **recorded}
    found["ignore"] = digests_of(found.get("ignore", ()))  # Format 3 has the words, and not hashes.
    # Before format 4, a split kept only exact copies together.
    data = {"groups_copies": False, "class_masses": [], "targets": [], "corrected": [], **found["data"]}
    found["data"] = data | {"targets": [{"masses": [], **each} for each in data["targets"]]}
    if found.get("preset") and not found.get("method_source") and found["method"] in METHODS:
        found["options"] = {**METHODS[found["method"]].options, **found.get("options", {})}
    return found


def baselines(version: int, paired: bool) -> tuple[str, ...]:
    """The names of the TF-IDF baselines that a folder of trained players has. Format 1 has none."""
    if version == 1:
        return ()
    return ("baseline", "query_baseline") if paired else ("baseline",)


def foreign_words(version: int, stored: Vocabulary, vectors: str, build: Callable[[str], Vocabulary]) -> str:
    """Names the vocabulary's file that is not the run's own, or "". Format 1 has no hashes to tell that."""
    if version > 1 or vectors.startswith("hf:"):  # A model's vectors might round otherwise this time.
        return ""
    rebuilt = build(vectors)
    if stored.words != rebuilt.words:
        return WORDS_FILE
    return "" if stored.fingerprint == rebuilt.fingerprint else VECTORS_FILE


def state_key(key: str, stored: Mapping[str, Any]) -> str:
    """Returns the name under which an older checkpoint stored the array that is now called `key`.

    Format 1 has no `frozen`, and keeps those groups under `average`. Format 3's tuning.npz has its own names.
    """
    for pattern, name in _OF_TUNING.items() if "means.head" in stored else ():
        key = re.sub(pattern, name, key)
    return key if key in stored else key.replace("frozen.", "average.", 1)


def tuning_notes(stored: Mapping[str, Any], lines: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Makes checkpoint notes for format 3's tuning.npz, which has none, from the lines of metrics.jsonl."""
    count = sum("loss" in line and line["step"] <= stored["step"] for line in lines)
    return {"stage_index": 0, "sums": {}, "summed_steps": 0, "metrics_lines": int(count)}


def dev_arrays(checkpoint: Mapping[str, Any], targets: int) -> dict[str, Any]:
    """Returns what a checkpoint has fitted on the dev texts, or nothing if its last stage has not begun.

    Formats 1 and 2 have no folds, so their values are copied to every fold. Format 1 has no table for
    sentences, so that for tokens serves. A label's shift was part of its probability, and now moves only its
    threshold. Under --decode=sufficient, the temperature that was fitted on rationales is dropped.
    """
    if not checkpoint.keys() & {"calibration", "targets"}:
        return checkpoint.get("dev", {})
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
    is_of_rationales = "ngrams" in parts and "shifts" not in fitted[0]  # Only `sufficient` has n-grams.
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
    """Adds each dev text's fold. Before format 4 it was not stored, but followed from the text's hash."""
    calibration = dev["calibration"]
    return {**dev, "calibration": {"dev_folds": folds_of(calibration["dev_keys"]), **calibration}}


def arrays(name: str, stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrades an .npz file's arrays. Format 2 stores 0 targets for the sections of a single label."""
    return stored | {"targets": max(int(stored["targets"]), 1)} if name == "sections" else stored


def same_vectors(one: str, other: str) -> bool:
    """Compares two values of `vectors_hash`. Formats 1 and 2 name a model on the Hub without its commit."""
    shorter, longer = sorted((one, other), key=len)
    return shorter == longer or longer.startswith(f"{shorter}@")


def baseline(history: History) -> Tfidf | None:
    """Fits the TF-IDF baseline that format 1 did not store, if the training files are unchanged."""
    # These are imported late, so that loading a model imports no file reader.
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


def _moved(module: str) -> str:
    return re.sub(rf"^agr_jax\.({'|'.join(_MOVED)})\b", lambda found: f"agr_jax.{_MOVED[found[1]]}", module)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "subimport":  # This is how cloudpickle stores a module that a function uses.
            return lambda named: importlib.import_module(_moved(named))
        return super().find_class(_moved(module), name)


def unpickled(pickled: bytes) -> Any:
    """`pickle.loads` for the fields of a Method, which also finds what has moved since."""
    return _Unpickler(io.BytesIO(pickled)).load()


@contextmanager
def unpacked_folder(packed: bytes) -> Iterator[Path]:
    """Unpacks the zipped run folder that an estimator pickled in format 2 holds."""
    with tempfile.TemporaryDirectory(prefix="agr-") as folder:
        zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)
        yield Path(folder)
