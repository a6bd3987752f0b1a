"""Decides, once for a file, which of its columns hold the text, the label and the rationale."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import NO_QUERY, FileSettings
from agr_jax.core.tokenizer import split_tokens
from agr_jax.core.wording import listing, matching, normal
from agr_jax.data.formats.cells import first_item, is_blank, is_character_span, is_words
from agr_jax.data.formats.headers import numbered
from agr_jax.data.formats.names import (
    ID,
    LABEL,
    QUERY,
    RATIONALE,
    SPANS,
    TEXT,
    TITLE,
    by_ending,
    evident,
    exact,
    is_prediction,
    several,
)
from agr_jax.data.formats.own_tables import added_columns
from agr_jax.data.several_labels import are_flags

Sample = Mapping[str, Sequence[Any]]  # each column's name, and the first of its cells that are not blank

NO_LABELS = (
    "it has texts and no labels. Give a table with a column of labels beside the texts, "
    "or a folder for each class."
)

_CELLS_SAMPLED = 50  # from each column
_SHORT = 20  # tokens. A text column that averages fewer is doubted if an unused column is far longer.
_SHORTEST_BODY = 3  # tokens. A column that averages fewer holds names or codes.
_PROSE = re.compile(r"[^\W\d]{2},? [^\W\d]{2}|[^\0-\x7f]{4}")  # two words in a row, unlike a date or a path
_VERDICTS = ("accept", "reject", "ignore")  # the values of Prodigy's `answer` column
# The keys that mark a record of `agr explain`, with one target or with several, and one of `agr predict`.
_OUR_KEYS = (
    {"mask", "scores", "probability", "spans"},
    {"text", "tokens", "targets"},
    {"familiarity", "abstain"},
)
_PREDICTED_KEYS = ("label", "labels", "spans", "evidence", "abstain", "no_evidence")  # its output


class Columns(NamedTuple):
    """The column that has each role, named as the file spells it."""

    text: tuple[str, ...]
    label: str | None = None
    rationale: str | None = None
    environment: str | None = None
    id: str | None = None
    answer: str | None = None  # Prodigy's column that says whether the annotator accepted the row
    is_tokens: bool = False
    query: str | None = None
    labels: tuple[str, ...] = ()  # the label columns, where there are several and `label` is None
    rationales: tuple[tuple[str, str], ...] = ()  # pairs of a label column and the column of its rationales
    rejected_as: str | None = None  # the class of a rejected row, where every row asks about one label
    class_names: Mapping[str, Sequence[str]] = {}

    def __str__(self) -> str:
        others = ((role, name) for role, name in self._asdict().items() if isinstance(name, str))
        marked = [name for _, name in self.rationales]
        lists = {"text": self.text, "labels": self.labels, "rationales": marked}
        parts = [f"{role}: {listing(names)}" for role, names in lists.items() if names]
        return "; ".join([*parts, *(f"{role}: {name!r}" for role, name in others)])


def sample_of(names: Iterable[str], rows: Iterable[Mapping[str, Any]], text: Sequence[str] = ()) -> Sample:
    """Samples each column's cells. It skips rows with empty `text` columns, such as a row of totals."""
    sample: dict[str, list[Any]] = {name: [] for name in names}
    for cells in rows:
        has_say = not text or not all(is_blank(cells.get(name)) for name in (*text, "text"))
        for name, value in cells.items():
            if len(kept := sample.setdefault(name, [])) < _CELLS_SAMPLED and has_say and not is_blank(value):
                kept.append(value)
    return sample


def choose_columns(
    sample: Sample, spec: FileSettings, need_label: bool, lenient: bool, named: bool = True
) -> Columns:
    """Gives each role a column, by the flags or else by name. With `lenient`, only the text must be clear.

    `named` is False for a table without a header, whose columns are then told apart by their cells.
    """
    names = list(sample)
    # Flags recorded for a training file need not all apply to a later file.
    insist = need_label or not (lenient or spec.train_file or spec.test_file)
    # Often only the test file has rationales, so their column is not required if there are several files.
    insist_on_marks = insist and not (spec.test_file or spec.dev_file)

    def flagged(flag: str, required: bool = insist) -> str | None:
        name = getattr(spec, flag)
        found = matching(names, name)
        if name and not found and required:
            raise _missing(flag, name, names)
        return _only(found, flag)

    def guessed(found: list[str], flag: str) -> str | None:
        return _only(found, flag) if not lenient or len(found) == 1 else None

    labels = _named_labels(names, spec, insist)
    rationales = _rationales_of(labels, names, spec, insist_on_marks)
    label, environment = None if labels else flagged("label_column"), flagged("environment_column")
    predicted = _our_columns(sample)
    own = [name for name in names if name not in predicted]
    named = named and not (predicted and own == numbered(len(own)).cells)
    query = None if spec.query_column == NO_QUERY else flagged("query_column")
    taken = label, environment, query, *predicted, *labels, *rationales.values()
    free = [name for name in names if name not in taken]
    spans = [name for name in free if any(is_character_span(first_item(cell)) for cell in sample[name][:3])]
    rationale = None if rationales else flagged("rationale_column", insist_on_marks)
    if not (rationale or rationales):
        rationale = guessed(exact(free, RATIONALE) or exact(spans, SPANS), "rationale_column")
    free = [name for name in free if name not in (rationale, *spans)]
    text = _text_columns(sample, free, spec, named)
    if len(text) > 1 and rationale in spans and not spec.text_column:
        if not (lenient or exact([rationale], SPANS)):
            raise AgrError(
                f"the spans in {rationale!r} count characters, and the text could be in any of "
                f"{listing(text)}. Choose with --text_column."
            )
        rationale = None
    free = [name for name in free if name not in text]
    answers = sample.get("answer", ())
    answer = "answer" if answers and all(cell in _VERDICTS for cell in answers) else None
    if label is None and not labels:
        if answer and sample.get("accept"):  # Prodigy's chosen options
            label = "accept"
        elif not named:
            label = free[0] if len(own) == 2 and free else None
        else:  # Where a flag named another column in training, a column such as `type` is not the label.
            label = guessed(evident(free, LABEL[:1] if spec.label_column else LABEL), "label_column")
    if label is None and not labels and not spec.label_column:
        labels = _flag_columns(sample, free)
        rationales = _rationales_of(labels, names, spec, False)
    if label is None and not labels and need_label:
        if {*names} <= {*text}:
            raise AgrError(NO_LABELS)
        raise AgrError(
            f"no label column among {listing(names)}. Name it with --label_column, or add one if there are "
            "no labels. (A prediction is never taken for the label unless it is named.)"
        )
    for name in {label, *labels} & {*text}:
        raise AgrError(f"{name!r} cannot be both the text and the label. Check --text_column.")
    if query is None and spec.query_column != NO_QUERY:
        query = next(iter(exact([name for name in free if name != label], QUERY)), None)
    if query in (*text, *labels, label or ""):
        raise AgrError(f"{query!r} cannot be both the query and the text or the label. Check --query_column.")
    identifier = next(iter(evident(names, ID)), None)
    roles = label, rationale, environment, identifier, answer, _holds_tokens(text, sample), query
    return Columns(text, *roles, labels, tuple(rationales.items()))


def _our_columns(sample: Sample) -> Sequence[str]:
    """Returns the columns that agr added, which are never guessed to be the text, label or rationale."""
    return _PREDICTED_KEYS if any(sample.keys() >= keys for keys in _OUR_KEYS) else added_columns([*sample])


def _unused(sample: Sample, columns: Columns) -> list[str]:
    used = {*columns.text, *columns.labels, *dict(columns.rationales).values(), *_our_columns(sample)}
    used |= {role for role in columns if isinstance(role, str)}
    return [name for name in sample if name not in used and not is_prediction(name)]


def doubt_of_label(sample: Sample, columns: Columns) -> str:
    """Returns a message if the label was guessed by its name's last word and another column fits too."""
    label = [columns.label or ""]
    if exact(label, LABEL) or not by_ending(label, LABEL[2:]):
        return ""
    rivals = [name for name in _unused(sample, columns) if sample[name] and by_ending([name], LABEL)]
    return _in_any_of([*label, *rivals], "label_column") if rivals else ""


def doubt_of_text(sample: Sample, columns: Columns) -> str:
    """Returns a message if an unused column is far longer than the text, or may be the body of a title."""

    def length(name: str) -> float:
        prose = [cell for cell in sample[name] if isinstance(cell, str) and not cell.startswith(("{", "["))]
        return sum(len(split_tokens(cell[:2000])) for cell in prose) / max(len(sample[name]), 1)

    own = sum(map(length, columns.text))
    others = _unused(sample, columns)
    worded = [name for name in others if any(_PROSE.search(str(cell)) for cell in sample[name])]
    longest, text = max(worded, key=length, default=None), listing(columns.text)
    if longest is None or length(longest) < _SHORTEST_BODY:
        return ""
    if 0 < own < _SHORT and length(longest) >= max(3 * own, 5):
        return f"{longest!r} is far longer than {text}. Choose with --text_column."
    if evident(columns.text[-1:], TITLE):
        return f"{longest!r} may be the body below {text}. Name one with --text_column, or both as A,B."
    return ""


def _named_labels(names: Sequence[str], spec: FileSettings, required: bool) -> tuple[str, ...]:
    """Returns the columns of a --label_column with commas. Unless `required`, some may be absent."""
    found = several(names, spec.label_column)
    if len(found) < 2:
        return ()
    for part, matches in zip(spec.label_column.split(","), found, strict=True):
        if required and not matches:
            raise _missing("label_column", part.strip(), names)
    return tuple(dict.fromkeys(str(_only(matches, "label_column")) for matches in found if matches))


def _flag_columns(sample: Sample, free: Sequence[str]) -> tuple[str, ...]:
    """Returns the free columns of 0 and 1, if there are two or more. Each is then a label."""
    named = [name for name in free if name.strip() and not (is_prediction(name) or evident([name], ID))]
    found = tuple(name for name in named if are_flags(sample[name]))
    return found if found[1:] else ()


def _rationales_of(
    labels: Sequence[str], names: Sequence[str], spec: FileSettings, required: bool
) -> dict[str, str]:
    """Finds each label's rationale column, by --rationale_column's order or a name like `aroma_rationale`."""
    if not labels or (spec.rationale_column and len(several(names, spec.rationale_column)) < 2):
        return {}
    wanted = {label: [f"{label}_rationale", f"{label}_rationales", f"rationale_{label}"] for label in labels}
    if spec.rationale_column:
        parts, owners = spec.rationale_column.split(","), several(names, spec.label_column)
        if len(parts) != len(owners):
            raise AgrError(
                "give --rationale_column a name for each of --label_column, or leave a place empty."
            )
        for part in (part for part in parts if required and part.strip() and not matching(names, part)):
            raise _missing("rationale_column", part, names)
        wanted = {owner[0]: [part] for owner, part in zip(owners, parts, strict=True) if owner}
    return {
        label: found[0] for label, each in wanted.items() for name in each if (found := matching(names, name))
    }


def _text_columns(sample: Sample, free: list[str], spec: FileSettings, named: bool) -> tuple[str, ...]:
    names = list(sample)
    if spec.text_column:
        found = several(names, spec.text_column)
        if all(found):
            return tuple(str(_only(matches, "text_column")) for matches in found)
        # New texts need not repeat the training file's headers if they use the standard ones.
        if not (spec.train_file and (exact(free, TEXT[:2]) or (not named and len(names) == 1))):
            raise _missing("text_column", spec.text_column, names)
    free = [name for name in free if normal(name) != "label_text"]  # That column names the class.
    worded = [name for name in free if _holds_words(sample[name])]
    if not named:
        phrases = [name for name in worded if any(" " in str(cell).strip() for cell in sample[name])]
        return (str(_only(phrases or worded or names, "text_column")),)
    # A column called `text` is no guess, so it serves even where its cells are numbers or blank.
    own = exact(worded, TEXT) or exact(free, TEXT[1:2]) or by_ending(worded, TEXT)
    own = own or evident([name for name in free if not sample[name]], TEXT) or exact(worded, ["data"])
    lists = [name for name in free if any(first_item(cell) is not None for cell in sample[name])]
    body = _only(own or exact(lists, TEXT[:1]), "text_column")  # Token ids are refused later.
    if body and normal(body) in ("text", "tokens"):
        return (body,)
    titles = evident([name for name in free if name in worded or not sample[name]], TITLE)
    if text := tuple(filter(None, (_only(titles, "text_column"), body))):
        return text
    numbers = evident(free, TEXT + TITLE)
    cause = f" ({numbers[0]!r} holds numbers, booleans or objects)" if numbers else ""
    raise AgrError(f"no text column among {listing(names)}{cause}. Name it with --text_column.")


def _holds_words(cells: Sequence[Any]) -> bool:
    """Whether at least half of the cells are words, so that a stray `unknown` among numbers is not enough."""
    return 0 < len(cells) <= 2 * sum(map(is_words, cells))


def _holds_tokens(text: Sequence[str], sample: Sample) -> bool:
    cells = sample[text[0]]
    # A single text may happen to look like a list, so a column named `text` needs two different cells.
    if len(text) > 1 or (normal(text[0]) == "text" and len(set(map(str, cells))) < 2):
        return False
    return normal(text[0]) == "tokens" or (bool(cells) and all(isinstance(first_item(c), str) for c in cells))


def _only(found: list[str], flag: str) -> str | None:
    if len(found) > 1:
        raise AgrError(_in_any_of(found, flag))
    return found[0] if found else None


def _in_any_of(found: list[str], flag: str) -> str:
    return f"the {flag.removesuffix('_column')} could be in any of {listing(found)}. Choose with --{flag}."


def _missing(flag: str, name: str, names: Sequence[str]) -> AgrError:
    return AgrError(f"--{flag}={name} is not among the columns {listing(names)}. Correct the flag.")
