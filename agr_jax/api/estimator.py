"""The scikit-learn estimator."""

import inspect
import io
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from agr_jax.api.label_codec import SeveralLabels, in_order, one_label
from agr_jax.api.model import Rationalizer, load
from agr_jax.api.training import train
from agr_jax.config import SETTINGS, Config
from agr_jax.inference.explanation import Explanations
from agr_jax.methods import Method
from agr_jax.store.folder import RunFolder


def _made_in(workdir: Any, make: Callable[[Path], Rationalizer]) -> tuple[Path, Rationalizer]:
    """Without a `workdir`, in a temporary folder that goes when the model does."""
    folder = RunFolder(workdir or tempfile.mkdtemp(prefix="agr-")).path
    with ExitStack() as removal:
        if not workdir:
            removal.callback(shutil.rmtree, folder, ignore_errors=True)
        model = make(folder)
        weakref.finalize(model, removal.pop_all().close)
    return folder, model


class RationaleClassifier(ClassifierMixin, BaseEstimator):
    """A text classifier for scikit-learn, whose predictions come with the words that they were made from.

    Args:
        workdir: a run folder to train in, and to resume. Default: a temporary one.
        **settings: the keywords of `Config`. None is the default. `method` may also be a Method.

    Attributes:
        classes_: the labels as they were given, sorted. `predict_proba`'s columns are in this order. For a
            table of classes, a list with those of each column.
        model_: the trained model, as `agr_jax.load` gives it.
    """

    method: Any
    _several: SeveralLabels | None = None

    def __init__(self, *, workdir: Any = None, **settings: Any) -> None:
        Config(**dict.fromkeys(settings))  # refuses unknown names; `fit` checks the values
        self.workdir = workdir
        for name, value in (dict.fromkeys(SETTINGS) | settings).items():
            setattr(self, name, value)

    # scikit-learn reads an estimator's parameters from this signature.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY),
            *(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
                for name in ("workdir", *SETTINGS)
            ),
        ]
    )

    def fit(
        self,
        texts: Iterable[Any],
        labels: Any,
        rationales: Iterable[Any] | None = None,
        queries: Iterable[Any] | None = None,
    ) -> Self:
        """Trains on N texts and their N labels, and holds a tenth of them out for calibration.

        `rationales` are as `model.evaluate` takes them, and are read only under `supervise`. With
        `queries`, a second text for each, the other methods need them too. For several targets, `labels` is
        an [N, A] array or DataFrame, which is multi-label if it holds only 0 and 1; or N lists of labels.
        """
        settings, several = {name: getattr(self, name) for name in SETTINGS}, None
        if found := SeveralLabels.of(labels, settings["multi_label"]):
            several, named = found
            classes, names, settings["multi_label"] = several.classes, several.targets, several.multi_label
        else:
            classes, names, named = one_label(labels)
            settings["multi_label"] = False  # a label such as `a;b` is one class here
        own = settings.pop("method") if isinstance(self.method, Method) else None
        config = Config(**settings)

        def trained(folder: Path) -> Rationalizer:
            return train(
                config, texts, named, workdir=folder, rationales=rationales, queries=queries, method=own
            )

        self._folder, model = _made_in(self.workdir, trained)
        self.classes_, self.model_, self._names, self._method = classes, model, names, self.method
        self._several = several
        return self

    def predict_proba(
        self,
        texts: Iterable[Any],
        masks: Iterable[Any] | None = None,
        *,
        queries: Iterable[Any] | None = None,
    ) -> Any:
        """[N, C], from each text's rationale alone, or from the tokens that its 0/1 mask shows.

        For multi-label data [N, A]; for other tables, a list with an [N, C] array for each column.
        """
        model = self._model()
        found = model.predict_proba(texts, masks, queries=queries)
        return (
            self._several.probabilities(model, found)
            if self._several
            else in_order(found, model.classes, self._names)
        )

    def predict(self, texts: Iterable[Any], *, queries: Iterable[Any] | None = None) -> Any:
        """[N] labels, of the type that `fit` was given. For several targets, an [N, A] array or N lists."""
        found = self.predict_proba(texts, queries=queries)
        return self._several.predicted(found) if self._several else self.classes_[found.argmax(axis=1)]

    def score(
        self, X: Iterable[Any], y: Any, sample_weight: Any = None, *, queries: Iterable[Any] | None = None
    ) -> float:
        """The accuracy of `predict` on the texts X, whose labels are y. All of a text's must be right."""
        predicted = self.predict(X, queries=queries)
        if self._several:
            return float(np.average(self._several.all_right(y, predicted), weights=sample_weight))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def explain(self, texts: Iterable[Any], **decoding: Any) -> Explanations:
        """`model.explain`, with each label of the type that `fit` was given."""
        explanations = self._model().explain(texts, **decoding)
        for each in explanations:
            if self._several:
                self._several.retype(each, decoding.get("target"))
            else:
                each["label"] = self.classes_.tolist()[self._names.index(each["label"])]
        return explanations

    def _model(self) -> Rationalizer:
        check_is_fitted(self)
        return self.model_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The run folder's files travel in the pickle, which so opens on any machine."""
        state = dict(super().__getstate__())
        if state.pop("model_", None):
            folder, packed = RunFolder(self._folder), io.BytesIO()
            with zipfile.ZipFile(packed, "w") as archive:
                for path in filter(
                    Path.is_file, (*folder.own_files(), *folder.checkpoints.directory.rglob("*"))
                ):
                    archive.write(path, path.relative_to(folder.path))
            state["_folder"] = packed.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(dict.fromkeys(SETTINGS) | state)  # a later version may have more settings

        def unpacked(folder: Path) -> Rationalizer:
            zipfile.ZipFile(io.BytesIO(state["_folder"])).extractall(folder)
            return load(folder, method=self._method)

        if "_folder" in state:
            self._folder, self.model_ = _made_in(None, unpacked)
