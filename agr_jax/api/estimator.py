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

from agr_jax.api.label_codec import SeveralLabels, in_order, names_of, one_label
from agr_jax.api.label_types import LabelTypes, types_of
from agr_jax.api.model import Rationalizer, load
from agr_jax.api.training import trained
from agr_jax.config import SETTINGS, Config
from agr_jax.core.errors import AgrError
from agr_jax.core.lists import as_list, column_names
from agr_jax.core.wording import counted, listing, matching
from agr_jax.data.corpus import corpus_from_lists
from agr_jax.inference.explanation import Explanations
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
    def _as_given(self) -> Rationalizer:
        """The model, answering in `y`'s own values. The labels of multi-label data stay text."""
        values = {}
        if not self._several:
            values[""] = dict(zip(self._names, self.classes_.tolist(), strict=True))
        elif not self._several.multi_label:
            for target, own in self._several.by_target().items():
                values[target] = dict(zip(names_of(own), own, strict=True))
        return Rationalizer(self.model_._explainer, types=LabelTypes(values))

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
            return self._several.probabilities(self._as_given, found)
        return in_order(found, self._as_given.classes, self.classes_.tolist())

    def predict(self, X: Iterable[Any], *, queries: Iterable[Any] | None = None) -> Any:
        """[N] labels, of the type that `fit` was given. For several targets, an [N, A] array or N lists."""
        arguments = self._arguments(X, queries)
        answers = self._as_given.predict(**arguments)
        return self._several.predicted(answers) if self._several else np.array(answers, self.classes_.dtype)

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
        names = {} if self._several else dict(zip(self.classes_.tolist(), self._names, strict=True))
        for key in decoding.keys() & {"label", "versus"}:
            decoding[key] = names.get(decoding[key], decoding[key])
        model = self.model_ if self._several and self._several.multi_label else self._as_given
        return model.explain(**arguments, **decoding)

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


def texts_and_queries(
    X: Any, text_column: str | None, query_column: str | None, paired: bool
) -> tuple[Any, Any]:
    """X as it is and None, unless it has two columns. The text's comes first, unless a name says otherwise.

    Rows of two single words are lists of tokens, unless the model is known to be `paired`.
    """
    if names := column_names(X):
        named = [*map(str, names)]
        for name in filter(None, (text_column, query_column)):
            if not matching(named, name):
                raise AgrError(f"X has no column {name!r:.40}. Its columns are {listing(named)}.")
        text, query = (matching(named, name)[:1] for name in (text_column or "text", query_column or "query"))
        if len(names) == 2:
            swapped = query == named[:1] or (not query and text == named[1:])
            return tuple(X[name] for name in (names[::-1] if swapped else names))
        if text_column:
            return X[names[named.index(text[0])]], X[names[named.index(query[0])]] if query_column else None
        return X, None
    if isinstance(X, str):
        return X, None
    rows = as_list("X", X)
    has_two = rows and all(isinstance(row, list) and len(row) == 2 for row in rows)
    is_text = (isinstance(cell, list) or " " in str(cell) for row in rows for cell in row)
    if has_two and (paired or any(is_text)):
        return [row[0] for row in rows], [row[1] for row in rows]
    return X if hasattr(X, "shape") else rows, None
