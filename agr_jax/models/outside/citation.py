"""Finds the parts of a context that a language model's answer rests on."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from agr_jax.core.documents import Document, Spans, joined_offsets, placed, quoted, shortened
from agr_jax.core.errors import AgrError
from agr_jax.core.lists import as_list
from agr_jax.core.sentences import ends_and_words
from agr_jax.core.text.overlap import sentence_numbers
from agr_jax.core.wording import printable
from agr_jax.inference.budget import checked_calls
from agr_jax.inference.explanation import Explanation, marked_html
from agr_jax.inference.search import searched
from agr_jax.models.outside.answers import Answers
from agr_jax.models.outside.checks import log_probabilities
from agr_jax.models.outside.language_model import LanguageModel

_BETWEEN_PARTS = "\n\n"  # joins the parts of a context that is given as a list
_FEWEST_CALLS = 4  # Two calls go to the whole context and the empty one, which leaves two for its parts.
_CITED = 0.25  # A part is cited if it has this share of the strongest part's evidence.
_LEAST_CITED = 0.1  # It must also add this much to the answer's log-probability.


class Citation(Explanation):
    """`answer`, `parts`, `evidence`, `mask`, `spans` and more, as keys or as attributes."""

    def highlighted(self, colour: bool = False) -> str:
        """The answer, and then each part that it rests on, the strongest first."""
        cited = sorted(np.flatnonzero(self.mask), key=lambda place: -self.evidence[place])
        lines = [f"  {self.evidence[place]:+.2f}  [{place + 1}] {self.parts[place]}" for place in cited]
        first = [] if self.answer is None else [f"Answer: {self.answer}"]
        return "\n".join(map(printable, first + (lines or ["  No part of the context makes it likelier."])))

    def _repr_html_(self) -> str:
        return marked_html("Answer" if self.answer is None else self.answer, self.context, self)


def parts_of(context: Any) -> tuple[str, Spans]:
    """Returns the context as one string, and each part's offsets in it. A string's parts are sentences."""
    if isinstance(context, str):
        document = Document.of(context)
        sentences, offsets = sentence_numbers(*ends_and_words(document)), document.offsets
        firsts = np.flatnonzero(np.diff(sentences, prepend=-1))
        lasts = np.flatnonzero(np.diff(sentences, append=-1))
        return context, tuple((offsets[a][0], offsets[b][1]) for a, b in zip(firsts, lasts, strict=True))
    parts = as_list("context", context)
    for place, part in enumerate(parts):
        if not isinstance(part, str):
            raise AgrError(f"context[{place}] is {part!r:.60}. Give a string for each part.")
    return _BETWEEN_PARTS.join(parts), joined_offsets(parts, _BETWEEN_PARTS)


def _opened(
    model: Any, text: str, question: str | None, answer: str | None
) -> tuple[Callable[..., Any], str | None]:
    if isinstance(model, str) and model.startswith("hf:"):
        own = LanguageModel(model.removeprefix("hf:"))
        answer = own.answer(text, question) if answer is None else answer
        return partial(own.log_probabilities, question=question, answer=answer), answer
    if not callable(model):
        raise AgrError(
            f'{model!r:.60} is not a language model that can be asked. Give "hf:MODEL", or a function from '
            "a list of contexts to the answer's log-probability under each."
        )
    return model, answer


def citation(model: Any, context: Any, question: str | None, answer: str | None, calls: int) -> Citation:
    calls, (text, offsets) = checked_calls(calls, _FEWEST_CALLS), parts_of(context)
    if not (offsets and text.strip()):
        raise AgrError("The context is empty, so there is nothing to cite.")
    is_answer = answer is None or (isinstance(answer, str) and answer.strip())
    if not (isinstance(question, str | None) and is_answer):
        raise AgrError(
            "The question and the answer are each a string, or left out. An answer cannot be empty."
        )
    function, answer = _opened(model, text, question, answer)
    answers = Answers(function, log_probabilities)

    def values_of(_: np.ndarray, masks: list[np.ndarray]) -> np.ndarray:
        return answers(text if mask.all() else shortened(text, offsets, mask) for mask in masks)

    with answers.showing_progress(calls):
        (found,) = searched(values_of, [np.ones(len(offsets))], [calls])
    mask = found.evidence >= max(_CITED * found.evidence.max(), _LEAST_CITED)
    return Citation(
        question=question,
        answer=answer,
        log_probability=round(found.whole, 4),
        context=text,
        parts=[text[start:end] for start, end in offsets],
        evidence=(found.evidence.round(4) + 0.0).tolist(),
        mask=mask.astype(int).tolist(),
        spans=quoted(text, placed(offsets, mask)),
    )
