"""Explaining models that the user already has."""

from collections.abc import Iterable, Sequence
from typing import Any

from agr_jax.core.lists import documents_from_list
from agr_jax.inference.explanation import Explanations, retype
from agr_jax.inference.protocol import Documents
from agr_jax.models.outside.citation import Citation, citation
from agr_jax.models.outside.classifier import AskingScorer, explainer_of


def explain(
    classifier: Any,
    texts: Iterable[Any],
    *,
    classes: Sequence[Any] | None = None,
    calls: int | None = None,
    unit: str | None = None,
    label: Any = None,
    versus: Any = None,
    queries: Iterable[Any] | None = None,
    multi_label: bool | None = None,
) -> Explanations:
    """The records of `model.explain`, for any classifier.

    Args:
        classifier: a function from a list of strings to [N, C] probabilities or to N labels; an object with
            `predict_proba`, `decision_function` or `predict`; or "hf:MODEL". Where it gives no
            probabilities, those of a record are None.
        texts: N texts.
        classes: the labels of the C columns. Default: the classifier's own, or else 0, 1, ...
            For a function that returns labels, those that it should return.
        calls: the most texts that it is given for each one explained. Default: 100 to 400, by length.
        unit: "token" or "sentence".
        label: the class to give the evidence for, whatever was predicted.
        versus: the one class to set the label against, in place of all the rest.
        queries: for a model of pairs: one for each text, or one string for all. A function is then called
            with `(texts, queries)`.
        multi_label: whether each column is a label's own probability. A record then has a rationale for
            each label that is present, or with `label` for that one. Default: as the classifier says.

    Raises:
        AgrError: if what it returns has none of those forms. Its own exceptions come through as they are.
    """
    if not (documents := documents_from_list("texts", texts, queries)):
        return Explanations()
    explainer = explainer_of(classifier, classes, calls, label, "", multi_label, documents[0].query)
    explainer = explainer.with_options(unit=unit, label=label, versus=versus)
    scorer = explainer.scorer
    assert isinstance(scorer, AskingScorer) and explainer.budget
    with scorer.answers.showing_progress(int(explainer.budget.of(Documents(documents)).sum())):
        records = Explanations(result.record() for result in explainer.stream(lambda: documents))
    values = {str(each): each for each in (label, versus) if each is not None} | scorer.values
    for record in records:
        if "labels" in record:
            record["labels"] = [values[name] for name in record["labels"]]
            record["targets"] = {values[name]: own for name, own in record["targets"].items()}
        else:
            retype(record, values)
    return records


def cite(
    model: Any,
    context: str | Sequence[str],
    *,
    question: str | None = None,
    answer: str | None = None,
    calls: int = 64,
) -> Citation:
    """Which parts of a context a language model's answer rests on.

    Args:
        model: "hf:MODEL", or a function from a list of contexts to the answer's log-probability under each.
        context: a string, whose parts are its sentences, or a list of parts.
        question: what an `hf:` model is asked.
        answer: the answer to explain. Default: an `hf:` model generates one.
        calls: the most contexts that the model scores.

    Returns:
        A dictionary with `answer`, `parts`, `evidence`, `mask` and `spans`. docs/outside.md defines them.
    """
    return citation(model, context, question, answer, calls)
