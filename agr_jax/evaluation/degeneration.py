"""Signs that a rationale model has degenerated, read without any human rationale."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from agr_jax.core.folds import dealt_by_class
from agr_jax.core.text.texts import some_rows
from agr_jax.evaluation.label_scores import balanced_mean
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Documents, Masks, Ranker
from agr_jax.methods.framework.decoders import smoothed
from agr_jax.models.players.networks import Generator

SIGNS = (
    "judge_rationale",
    "judge_random",
    "judge_first",
    "judge_rest",
    "judge_text",
    "judge_chance",
    "position_accuracy",
    "empty_share",
    "full_share",
    "decisiveness",
)
ADVICE = (
    "Try --vectors, more --steps and --agent_steps, a lower --lambda_sparsity or --learning_rate, "
    "and --warm_start if it was off."
)

_FULL = 0.9  # A selection of this share of its text explains nothing, and counts as full.
_SHORTEST_TEXT = 10  # In a shorter text, one token or all of them is a fair rationale.
_EDGE_TOKENS = 3  # The position probe sees the mask of this many tokens at each end of a text.
_POSITION_BINS = 10  # It also sees the selected share in each of this many equal parts of the text.
_FOLDS = 5  # It is cross-validated over this many folds.
_SAMPLED_TOKENS = 30_000  # The generator's decisiveness is measured on about this many tokens.

# docs/results.md shows how these limits separate healthy runs from degenerate ones.
_LEAST_GAIN = 0.02  # The judge must gain this much accuracy from rationales over random selections.
_MOST_EXTREME = 0.6  # Empty rationales, or full ones, are a symptom only above this share of the texts.
_LEAK_MARGIN = 0.03  # The masks' positions may beat their words by this much accuracy at most.
_LEAST_DECISIVENESS = 0.05  # Below this `decisiveness`, the drawn masks are close to random.
_LEAST_SKILL = 0.3  # The judge is trusted if it gets this share of the way from chance to no error.


def shifted(masks: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Random selections of the same size and span lengths: each mask, rotated by a random amount."""
    random = np.random.default_rng(0)
    return [np.roll(mask, random.integers(max(len(mask), 1))) for mask in masks]


def position_accuracy(masks: Sequence[np.ndarray], labels: np.ndarray) -> float:
    """The cross-validated balanced accuracy of a ridge classifier that sees the masks and no words."""
    from sklearn.linear_model import Ridge  # It takes a second to import, so that waits until now.

    def features(mask: np.ndarray) -> np.ndarray:
        edges = np.resize(mask, _EDGE_TOKENS), np.resize(mask[::-1], _EDGE_TOKENS)
        bins = np.arange(len(mask)) * _POSITION_BINS // max(len(mask), 1)
        shares = np.bincount(bins, mask, _POSITION_BINS) / np.bincount(bins, None, _POSITION_BINS).clip(1)
        return np.concatenate([[1.0], *edges, shares])

    inputs, targets = np.array([features(mask) for mask in masks]), np.eye(labels.max() + 1)[labels]
    weights = len(labels) / np.bincount(labels)[labels]
    folds, guesses = dealt_by_class(labels, _FOLDS), np.zeros_like(labels)
    for seen in (folds != fold for fold in np.unique(folds) if folds.any()):
        probe = Ridge(fit_intercept=False).fit(inputs[seen], targets[seen], weights[seen])
        guesses[~seen] = probe.predict(inputs[~seen]).reshape(-1, targets.shape[1]).argmax(axis=1)
    return balanced_mean(guesses == labels, labels)


def check(judge: Callable[[Masks], np.ndarray], masks: Masks, labels: np.ndarray) -> dict[str, float]:
    """`judge` gives its classes from what some masks show. Accuracies are balanced over the classes.

    A selection of one token, the least there is, counts as empty.
    """

    def agreement(shown: Masks) -> float:
        return balanced_mean(judge(shown) == labels, labels)

    counts, lengths = np.array([(mask.sum(), len(mask)) for mask in masks]).T
    long = lengths >= _SHORTEST_TEXT
    return {
        "judge_rationale": agreement(masks),
        "judge_random": agreement(shifted(masks)),
        "judge_first": agreement([np.arange(len(mask)) < mask.sum() for mask in masks]),
        "judge_rest": agreement([~mask for mask in masks]),
        "empty_share": float(np.mean(long & (counts <= 1))),
        "full_share": float(np.mean(long & (counts >= _FULL * lengths))),
        "position_accuracy": position_accuracy(masks, labels),
    }


def decisiveness(logits: np.ndarray) -> float:
    """The share of a drawn mask's variance that is the generator's choice. The rest is the draw's noise."""
    chances = expit(logits.astype(float))
    return float(chances.var() / max(chances.mean() * (1 - chances.mean()), 1e-12))


def of_generator(
    ranker: Ranker, documents: Documents, targets: np.ndarray, labels: np.ndarray
) -> dict[str, float]:
    """The generator's decisiveness. It is left out if a method's own decoder reads logits otherwise."""
    if not isinstance(ranker, Generator) or ranker.runner.method.decode is not smoothed:
        return {}
    rows = some_rows(np.array([len(each.tokens) for each in documents]), labels[:, None], _SAMPLED_TOKENS)
    return {"decisiveness": decisiveness(np.concatenate(ranker.logits(documents.take(rows), targets[rows])))}


def judge_is_near_chance(signs: Mapping[str, float]) -> bool:
    """Whether the judge is too weak to trust. A run of format 1 did not log this, and is trusted."""
    chance = signs.get("judge_chance", 0)
    return signs.get("judge_text", 1) < chance + _LEAST_SKILL * (1 - chance)


def symptoms(signs: Mapping[str, float], sparsity: float, decode: str = "share") -> list[str]:
    """What is wrong, in words; nothing for a healthy run. A judge near chance is not asked."""
    found = []
    rationale, random = signs["judge_rationale"], signs["judge_random"]
    trusted = not judge_is_near_chance(signs)
    # On pairs a judge may go by the query alone. Then not even the whole text beats a random selection.
    if trusted and rationale < random + _LEAST_GAIN <= signs.get("judge_text", 1):
        found.append(
            f"a full-text classifier gets little more from the rationales ({rationale:.0%} right) "
            f"than from random selections ({random:.0%})"
        )
    if trusted and signs["position_accuracy"] > rationale + _LEAK_MARGIN:
        found.append(
            f"the masks' positions tell the label ({signs['position_accuracy']:.0%} right) "
            f"better than their words do ({rationale:.0%})"
        )
    # Neither alone is a fault: the opening may be the best evidence, and a long text may repeat its evidence.
    first, rest = signs.get("judge_first", 0), signs.get("judge_rest", 0)
    if trusted and decode == "share" and rationale <= first and rationale + _LEAST_GAIN < rest:
        found.append(
            f"the rationales ({rationale:.0%} right) do no better than each text's first words "
            f"({first:.0%}), and worse than the words that they leave out ({rest:.0%})"
        )
    # Under --decode=sufficient, one word may well be enough for a label.
    if decode == "share" and signs["empty_share"] > max(_MOST_EXTREME, 1 - 2 * sparsity):
        found.append(f"{signs['empty_share']:.0%} of the rationales are empty")
    # Under --decode=sufficient the n-grams rank the words too.
    if decode == "share" and signs.get("decisiveness", 1) < _LEAST_DECISIVENESS:
        found.append(
            "the generator gives all words nearly the same chance, so it has trained on random masks"
        )
    if signs["full_share"] > max(_MOST_EXTREME, sparsity):
        found.append(f"{signs['full_share']:.0%} of the rationales are the whole text")
    return found


def health(explainer: Explainer, target: int | None) -> dict[str, Any]:
    """The last check that training logged up to its checkpoint, for one target or (None) for all."""
    history = explainer.history
    if history is None:
        return {}
    # The default model's agent is fixed before its generator learns, so the two cannot collude.
    if not explainer.has_players:
        return {"degenerate": False, "degeneration": {"symptoms": []}}
    lines = [line for line in history.lines if "judge_rationale" in line and line["step"] <= history.step]
    if not lines:
        return {}
    line, config = lines[-1], history.config
    if "targets" in line and target is None:
        each = {own.name: health(explainer, a)["degeneration"] for a, own in enumerate(explainer.targets)}
        found = [f"{name}: {symptom}" for name, own in each.items() for symptom in own["symptoms"]]
    else:
        line = line["targets"][explainer.target_names[target or 0]] if "targets" in line else line
        shares = history.facts.sizes.sparsities if target is not None else ()
        found = symptoms(line, (shares and shares[target or 0]) or config.sparsity, config.decode)
    signs = {name: line[name] for name in SIGNS if name in line}
    return {"degenerate": bool(found), "degeneration": signs | {"symptoms": found}}


def verdict(run: object, found: Sequence[str]) -> str:
    return f"{run} looks degenerate: {'; '.join(found)}. {ADVICE}"
