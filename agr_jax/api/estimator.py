"""The scikit-learn estimator."""

import inspect
import numbers
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from agr_jax.api.label_codec import SeveralLabels, in_order, one_label
from agr_jax.api.label_types import types_of
from agr_jax.api.model import Rationalizer, load
from agr_jax.api.pair_columns import texts_and_queries
from agr_jax.api.training import trained
from agr_jax.config import SETTINGS, Config
from agr_jax.core.errors import AgrError
from agr_jax.core.lists import as_list
from agr_jax.core.wording import counted
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.inference.explanation import Explanations, retype
from agr_jax.methods import Method
from agr_jax.store import upgrade
from agr_jax.training.runs.loader import Loader

_PARAMETERS = ("workdir", "random_state", *SETTINGS)


class RationaleClassifier(ClassifierMixin, BaseEstimator):
    """A text classifier for scikit-learn, whose predictions come with their evidence.

    `X` is N texts, or a table of two columns for pairs.

    Args:
        workdir: a run folder to train in, and to resume. Default: a temporary one.
        random_state: scikit-learn's name for `seed`, which may also be a RandomState.
        **settings: the keywords of `Config`. None is the default. `method` may also be a Method, and
            `class_weight` a dictionary from each label to its weight.

    Attributes:
        classes_: the labels as they were given, sorted. `predict_proba`'s columns are in this order. For a
            table of classes, a list with those of each column.
        model_: the trained model, as `agr_jax.load` gives it.
    """

    method: Any
    model_: Rationalizer
    text_column: str | None
    query_column: str | None
    _several: SeveralLabels | None = None

    def __init__(self, *, workdir: Any = None, random_state: Any = None, **settings: Any) -> None:
        Config(**dict.fromkeys(settings))  # refuses unknown names; `fit` checks the values
        self.workdir, self.random_state = workdir, random_state
        for name, value in (dict.fromkeys(SETTINGS) | settings).items():
            setattr(self, name, value)

    # scikit-learn reads an estimator's parameters from this signature.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY),
            *(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in _PARAMETERS),
        ]
    )

    def fit(
        self,
        X: Iterable[Any],
        y: Any,
        rationales: Iterable[Any] | None = None,
        queries: Iterable[Any] | None = None,
        sample_weight: Iterable[float] | None = None,
        corrections: Mapping[Any, Any] | None = None,
    ) -> Self:
        """Trains on N texts and their N labels, and holds a tenth of them out for calibration.

        A row without a label is left out. `rationales` are as `model.evaluate` takes them, and are read only
        under `supervise`. With `queries`, a second text for each, the other methods need them too. For
        several targets, `y` is an [N, A] array or DataFrame, which is multi-label if it holds only 0 and 1;
        or N lists of labels. `corrections` has the right label of each text that the model must get right,
        in the form of a row of `y`. For pairs, a key is `(text, query)`.
        """
        settings: dict[str, Any] = {name: getattr(self, name) for name in SETTINGS}
        settings |= {"text_column": None, "query_column": None}  # They name columns of X, not of a file.
        texts, queries = self._split(X, queries, paired=None)
        several = None
        if found := SeveralLabels.of(y, settings["multi_label"]):
            several, named = found
            classes, names, settings["multi_label"] = several.classes, several.targets, several.multi_label
            if isinstance(corrections, Mapping):
                corrections = {text: several.by_name(row) for text, row in corrections.items()}
        else:
            classes, names, named = one_label(y)
            settings["multi_label"] = False  # a label such as `a;b` is one class here
        if isinstance(settings["class_weight"], Mapping):
            if several:
                raise AgrError(
                    'With several targets, class_weight is "balanced" or None. Or give sample_weight.'
                )
            sample_weight = _weighed(as_list("y", y), settings.pop("class_weight"), sample_weight)
        settings["label_types"] = types_of(several.by_target() if several else {"": classes.tolist()})
        own = settings.pop("method") if isinstance(self.method, Method) else None
        config = Config(**settings | {"seed": self._seed(settings["seed"])})
        given = {"rationales": rationales, "queries": queries, "weights": sample_weight}
        corpus = corpus_from_lists(texts, named, **given, multi_label=config.multi_label)
        # Without a workdir nothing stays on the disk, not even a judge in the cache.
        place = nullcontext(self.workdir) if self.workdir else tempfile.TemporaryDirectory(prefix="agr-")
        with place as folder:
            loader = Loader(corpus, shares_judge=bool(self.workdir), corrections=corrections)
            self.model_ = trained(folder, config, own, loader)
        self.classes_, self._names, self._several = classes, names, several
        return self

    def _seed(self, seed: int | None) -> int | None:
        if self.random_state is None:
            return seed
        if seed is not None:
            raise AgrError("seed and random_state are one setting. Give only one of them.")
        if isinstance(self.random_state, numbers.Integral):
            return int(self.random_state) % 2**31
        return int(check_random_state(self.random_state).randint(2**31))

    def _split(self, X: Any, queries: Any, paired: bool | None) -> tuple[Any, Any]:
        if queries is not None or paired is False:
            return X, queries
        return texts_and_queries(X, self.text_column, self.query_column, bool(paired))

    @property
    def _by_name(self) -> Rationalizer:
        """The model with its classes as text, from which `y`'s own values are found exactly."""
        return Rationalizer(self.model_._explainer, typed=False)

    def _arguments(self, X: Any, queries: Any) -> dict[str, Any]:
        """`X` and `queries` as the keyword arguments of the model's methods."""
        check_is_fitted(self)
        return dict(zip(("texts", "queries"), self._split(X, queries, self.model_.paired), strict=True))

    def predict_proba(
        self, X: Iterable[Any], masks: Iterable[Any] | None = None, *, queries: Iterable[Any] | None = None
    ) -> Any:
        """[N, C], as the model's `predict_proba` has them, or from the tokens that its 0/1 mask shows.

        For multi-label data [N, A]; for other tables, a list with an [N, C] array for each column.
        """
        arguments = self._arguments(X, queries)
        found = self.model_.predict_proba(**arguments, masks=masks)
        if self._several:
            return self._several.probabilities(self._by_name, found)
        return in_order(found, self._by_name.classes, self._names)

    def predict(self, X: Iterable[Any], *, queries: Iterable[Any] | None = None) -> Any:
        """[N] labels, of the type that `fit` was given. For several targets, an [N, A] array or N lists."""
        arguments = self._arguments(X, queries)
        answers = self._by_name.predict(**arguments)
        if self._several:
            return self._several.predicted(answers)
        return self.classes_[np.array([*map(self._names.index, answers)], int)]

    def score(
        self, X: Iterable[Any], y: Any, sample_weight: Any = None, *, queries: Iterable[Any] | None = None
    ) -> float:
        """The accuracy of `predict` on the rows that have a label. All of a text's must be right."""
        predicted = self.predict(X, queries=queries)
        if self._several:
            return float(np.average(self._several.all_right(y, predicted), weights=sample_weight))
        labels = as_list("y", y)
        if len(labels) != len(predicted):
            given = f"{counted(len(predicted), 'text')} but {counted(len(labels), 'label')}"
            raise AgrError(f"{given}. Give one for each text.")
        rows = [row for row, label in enumerate(labels) if label is not None]
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(accuracy_score([labels[row] for row in rows], predicted[rows], sample_weight=weights))

    def explain(
        self, X: Iterable[Any], *, queries: Iterable[Any] | None = None, **decoding: Any
    ) -> Explanations:
        """`model.explain`, with each label of the type that `fit` was given."""
        arguments = self._arguments(X, queries)
        typed = {} if self._several else dict(zip(self.classes_.tolist(), self._names, strict=True))
        decoding |= {
            key: typed.get(decoding[key], decoding[key]) for key in ("label", "versus") if key in decoding
        }
        if self._several and self._several.multi_label:
            return self.model_.explain(**arguments, **decoding)
        explanations = self._by_name.explain(**arguments, **decoding)
        for each in explanations:
            if self._several:
                self._several.retype(each, decoding.get("target"))
            else:
                retype(each, {name: label for label, name in typed.items()})
        return explanations

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict.fromkeys(_PARAMETERS) | state  # a later version may have more settings
        if "_folder" in state:
            with upgrade.unpacked_folder(state.pop("_folder")) as folder:
                state["model_"] = load(folder, method=state.pop("_method"))
        super().__setstate__(state)


def _weighed(labels: list[Any], class_weight: Mapping[Any, float], sample_weight: Any) -> np.ndarray:
    for label in class_weight.keys() - {*labels}:
        raise AgrError(
            f"class_weight has {label!r:.40}, which is not a label of y. Correct it, or leave it out."
        )
    weights = np.array([class_weight.get(label, 1) for label in labels], float)
    return weights if sample_weight is None else weights * np.asarray(sample_weight, float)
