"""A saved model's README.md, in the form of the Hub's model cards."""

import re
from collections.abc import Iterable, Iterator

from agr_jax import __version__
from agr_jax.core.wording import counted, printable
from agr_jax.evaluation import shortfalls
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.history import History


def _text(name: object) -> str:
    """Escapes a name from the user's data, so that it is not read as Markdown or HTML."""
    return re.sub(r"[!-/:-@[-`{-~]", r"\\\g<0>", printable(str(name)))


def _table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))


def _classes(explainer: Explainer, history: History) -> Iterator[tuple[str, str]]:
    for name, classes, counts, _ in history.facts.targets:
        each = [*zip(classes, counts, strict=True)]
        for label, count in each[1:] if explainer.multi_label else each:
            shown = name if explainer.multi_label else f"{name}: {label}" if name else label
            yield _text(shown), f"{count:,}"


def _limits(explainer: Explainer, history: History) -> Iterator[str]:
    yield from map(_text, shortfalls.of_scores(explainer, explainer.only_target, {}))
    yield "The scores hold for texts like the training texts. Those of a test set may be lower."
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


def model_card(explainer: Explainer) -> str:
    history = explainer.history
    assert history
    config, scores = history.config, history.held_out(None if explainer.target_names else "")
    base = config.pretrained_model.partition("@")[0] if config.architecture.get("commit") else ""
    about = [
        "library_name: agr-jax",
        "pipeline_tag: text-classification",
        *[f"base_model: {base}"] * bool(base),
    ]
    reading = (
        "reads a whole text, and shows the evidence"
        if explainer.decoder.reads_whole
        else "selects a few words, and goes by those alone"
    )
    titles = [*next(iter(scores.values()), ())]
    rows = ([_text(name), *(f"{100 * own[title]:.1f}" for title in titles)] for name, own in scores.items())
    queries = ', queries=["Its query."]' * explainer.paired
    parts = [
        "\n".join(["---", *about, "---"]),
        "# A text classifier that explains itself",
        f"It {reading}. It was trained by agr_jax {__version__}, with the method {_text(config.method)}.",
        f'```python\nimport agr_jax\n\nmodel = agr_jax.load("FOLDER")  # or "hf:ORG/NAME"\n'
        f'print(model.explain(["A text."]{queries})[0].highlighted())\n```',
        "## Scores",
        "In percent, on texts that training had held out.",
        _table(["", *titles], rows) if scores else "None were recorded.",
        "## Limits",
        "\n".join(f"- {each}" for each in _limits(explainer, history)),
        "## Classes",
        _table(["Class", "Training rows"], _classes(explainer, history)),
    ]
    return "\n\n".join(parts) + "\n"
