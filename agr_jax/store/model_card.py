"""A saved model's README.md, in the form of the Hub's model cards."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agr_jax import __version__
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.progress import working
from agr_jax.core.wording import counted, printable
from agr_jax.evaluation import confusions, scores, shortfalls, test_sets
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.history import History


def _text(name: object) -> str:
    """Escapes a name from the user's data, so that it is not read as Markdown or HTML."""
    return re.sub(r"[!-/:-@[-`{-~]", r"\\\g<0>", printable(str(name)))


def _table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))


def _percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def _score_table(rows: Mapping[str, Mapping[str, float]]) -> str:
    titles = [*next(iter(rows.values()))]
    cells = ([_text(name), *(_percent(own[title]) for title in titles)] for name, own in rows.items())
    return _table(["", *titles], cells)


def _scores(explainer: Explainer, history: History, test: Mapping[str, Any] | None) -> Iterator[str]:
    if test:
        yield f"In percent, on {counted(test['labelled'], 'test text')}."
        yield _score_table(confusions.headline(test))
    if held_out := history.held_out(None if explainer.target_names else ""):
        yield "In percent, on texts that training had held out."
        yield _score_table(held_out)
    elif not test:
        yield "None were recorded."


def _classes(explainer: Explainer, history: History, found: Mapping[str, Any]) -> str:
    columns, rows = confusions.by_column(found), []
    for name, classes, counts, _ in history.facts.targets:
        column, each = name, [*zip(classes, counts, strict=True)]
        if explainer.multi_label:  # The target itself is the class, and its rows are those of `yes`.
            column, each = "", [(name, counts[1])]
        for label, count in each:
            row = [_text(f"{column}: {label}" if column else label), f"{count:,}"]
            if columns:
                own = columns.get(column, {}).get("classes", {}).get(label, {})
                row.append(f"{own.get('examples', 0):,}")
                row += [_percent(own.get(score)) for score in ("precision", "recall")]
            rows.append(row)
    return _table(["Class", "Training rows", *["Texts scored", "Precision", "Recall"] * bool(columns)], rows)


def _confusions(found: Mapping[str, Any], where: str) -> Iterator[str]:
    for name, own in confusions.by_column(found).items():
        yield f"## Most confused in {_text(name)}" if name else "## Most confused"
        commonest = confusions.commonest(own)
        rows = [[_text(label), _text(chosen), f"{count:,}"] for label, chosen, count in commonest]
        yield _table(["Label", "Taken for", "Texts"], rows) if rows else f"None of {where} got a wrong label."


def _limits(explainer: Explainer, history: History) -> Iterator[str]:
    yield from map(_text, shortfalls.of_scores(explainer, explainer.only_target, {}))
    yield "The scores hold for texts like those that were scored. On other texts they may be lower."
    if explainer.decoder.reads_whole and len(explainer.calibration.typicalities):
        yield f"It abstains on about {1 - explainer.coverage:.0%} of such texts, and on stranger ones."
    yield "A rationale is what the model goes by, which need not be what a person would mark."
    if history.config.ignore:
        ignored = counted(len(history.config.ignore), "word or phrase", "words or phrases")
        yield f"It ignores a list of {ignored}, which it holds as hashes."
    if history.facts.synthetic:
        yield "It was trained on synthetic texts."
    if history.config.supervise:
        yield "Its rationales were supervised by people's marks."
    if history.config.redact:
        yield "Of an e-mail address, a key or a long number, it reads only the kind."
    else:
        yield "It read any e-mail address, key or long number in its training texts, and may give them away."
    held = "Its vocabulary lists" if explainer.has_players else "Its weights can give away"
    yield (
        f"It holds no whole training text. {held} words of those texts, names too, and whoever guesses a "
        "phrase can test whether it goes with a class."
    )


def recorded_scores(explainer: Explainer, test_file: str = "") -> dict[str, Any]:
    """The scores that a saved model keeps: `held_out` from training, and `test` if there is a test set."""
    assert explainer.history
    recorded = dict(explainer.history.recorded)
    if not test_file and ("test" in recorded or not test_sets.has_own(explainer)):
        return recorded
    try:
        examples = test_sets.load_examples(explainer, test_file, to_share=True)
        with working("Scoring the test set for the model card", announced=False):
            results = scores.predicted(explainer, examples)
        if not (found := confusions.to_record(explainer, *confusions.verdicts_of(explainer, results))):
            raise AgrError("No row of the test set has a label. Give a --test_file with labels.")
    except (AgrError, OSError) as error:
        if test_file:
            raise
        log.warning("The model card has no test scores: %s", error)
        return recorded
    return recorded | {"test": found}


def model_card(explainer: Explainer, recorded: Mapping[str, Any]) -> str:
    """`recorded` is from `recorded_scores`. Of the user's data, the card holds only names and counts."""
    history = explainer.history
    assert history
    config, by_class = history.config, recorded.get("test") or recorded.get("held_out", {})
    where = "the test texts" if "test" in recorded else "the held-out texts"
    base = config.pretrained_model.partition("@")[0] if config.architecture.get("commit") else ""
    about = ["library_name: agr-jax", "pipeline_tag: text-classification"]
    about += [f"base_model: {base}"] if base else []
    reading = "selects a few words, and goes by those alone"
    if explainer.decoder.reads_whole:
        reading = "reads a whole text, and shows the evidence"
    queries = ', queries=["Its query."]' * explainer.paired
    parts = [
        "\n".join(["---", *about, "---"]),
        "# A text classifier that explains itself",
        f"It {reading}. It was trained by agr_jax {__version__}, with the method {_text(config.method)}.",
        f'```python\nimport agr_jax\n\nmodel = agr_jax.load("FOLDER")  # or "hf:ORG/NAME"\n'
        f'print(model.explain(["A text."]{queries})[0].highlighted())\n```',
        "## Scores",
        *_scores(explainer, history, recorded.get("test")),
        "## Limits",
        "\n".join(f"- {each}" for each in _limits(explainer, history)),
        "## Classes",
        *[f"Precision and recall are in percent, on {where}. A dash marks one that is undefined."]
        * bool(by_class),
        _classes(explainer, history, by_class),
        *_confusions(by_class, where),
    ]
    return "\n\n".join(parts) + "\n"
