"""The record that explains one text, and how it shows in a notebook or a terminal."""

import html
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from agr_jax.core.wording import printable

# These marks enclose the evidence for and against. None relies on colour alone.
_PLAIN = {"spans": ("[[", "]]"), "against": ("~~", "~~")}
_IN_TERMINAL = {"spans": ("\x1b[7m", "\x1b[0m"), "against": ("\x1b[4m~~", "~~\x1b[0m")}
_IN_HTML = {"spans": ("<mark>", "</mark>"), "against": ('<s title="evidence against">', "</s>")}


def _marked(
    text: str, own: Mapping[str, Any], marks: Mapping[str, tuple[str, str]], escape: Callable[[str], str]
) -> str:
    spans = sorted((span["start"], span["end"], key) for key in marks for span in own.get(key, ()))
    parts: list[str] = []
    done = 0
    for start, end, key in spans:
        parts += escape(text[done:start]), marks[key][0], escape(text[start:end]), marks[key][1]
        done = end
    return "".join(parts) + escape(text[done:])


def _paragraph(heading: str, text: str) -> str:
    # The class keeps MathJax from reading two dollar signs in a review as a formula.
    return f'<p class="tex2jax_ignore mathjax_ignore" dir="auto">{heading}: {text}</p>'


def marked_html(heading: str, text: str, own: Mapping[str, Any]) -> str:
    return _paragraph(f"<bdi><b>{html.escape(heading)}</b></bdi>", _marked(text, own, _IN_HTML, html.escape))


class Explanation(dict[str, Any]):
    """`text`, `tokens`, `mask`, `scores`, `label`, `probability`, `spans` and more, as keys or as attributes.

    docs/api.md lists them. With several targets, those of each verdict are under `targets`, by name.
    """

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(name)

    def _verdicts(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Each verdict in words, with its part of the record."""
        for name, own in self.get("targets", {"": self}).items():
            verdict = name if "labels" in self else f"{name}: {own['label']}" if name else own["label"]
            yield str(verdict), own

    def _remark(self, own: Mapping[str, Any] | None, abstention: bool = True) -> str:
        """Whether the model abstains, a verdict's runner-up, and why it has no rationale."""
        found = ["abstains"] if abstention and self.get("abstain") else []
        if own and own.get("runner_up") and "labels" not in self:
            found.append(f"next: {own['runner_up']['label']}{_chance(own['runner_up'], ' {:.2f}')}")
        if own and "no_evidence" in own and not own["spans"]:
            found.append("nothing pointed to another class" if own["no_evidence"] else "no word supports it")
        return f"  ({'; '.join(found)})" if found else ""

    def highlighted(self, colour: bool = False) -> str:
        """For a terminal: one line, with the rationale in reverse video or else in [[brackets]].

        Evidence against is between ~~tildes~~. With several targets: the text, and then a line for each.
        """
        if "targets" in self:
            lines = [
                f"  {verdict}{_chance(own)} {_listed(own)}{self._remark(own, abstention=False)}"
                for verdict, own in self._verdicts()
            ]
            first = f"{self['query']}: {self['text']}" if "query" in self else self["text"]
            return "\n".join(map(printable, [first + self._remark(None), *(lines or ["  no label"])]))
        text = _marked(self["text"], self, _IN_TERMINAL if colour else _PLAIN, printable)
        query = f" for {self['query']}" if "query" in self else ""
        heading = printable(f"{self['label']}{_chance(self)}{query}")
        return f"{heading}: {text}{printable(self._remark(self))}"

    def _repr_html_(self) -> str:
        # The text alone sets the direction, since `dir="auto"` passes over what is in a <bdi>.
        query = f" for <bdi><i>{html.escape(self['query'])}</i></bdi>" if "query" in self else ""

        def paragraph(verdict: str, own: Mapping[str, Any]) -> str:
            heading = f"<bdi><b>{html.escape(verdict)}</b>{_chance(own)}</bdi>{query if own else ''}"
            remark = html.escape(self._remark(own))
            text = _marked(self["text"], own, _IN_HTML, html.escape)
            return _paragraph(heading, text + (remark and f"<bdi><small>{remark}</small></bdi>"))

        return "\n".join(paragraph(*each) for each in self._verdicts()) or paragraph("no label", {})


def _chance(own: Mapping[str, Any], form: str = " ({:.2f})") -> str:
    return "" if own.get("probability") is None else form.format(own["probability"])


def _listed(own: Mapping[str, Any]) -> str:
    return " ".join(span["text"].join(marks) for key, marks in _PLAIN.items() for span in own.get(key, ()))


class Explanations(list[Explanation]):
    def _repr_html_(self) -> str:
        return "\n".join(explanation._repr_html_() for explanation in self)


def retype(verdict: dict[str, Any], typed: Mapping[str, Any]) -> None:
    """Gives each label in one target's part of a record the type that the user has it in."""
    places = (
        (verdict, "label"),
        (verdict, "predicted"),
        (verdict.get("runner_up"), "label"),
        (verdict.get("flip"), "label"),
    )
    for holder, key in places:
        if holder and key in holder:
            holder[key] = typed.get(holder[key], holder[key])
