"""The settings that follow from a run's corpus, where the user has left them open."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from agr_jax.config import SETTINGS, Config
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import DataFacts, labels_of
from agr_jax.core.masks import mask_of
from agr_jax.core.wording import listing, matching
from agr_jax.data.corpus import Corpus
from agr_jax.inference.protocol import Documents
from agr_jax.inference.spans import shapes_of
from agr_jax.methods.agr import FULL_LENGTH, SPAN_LENGTH
from agr_jax.methods.framework.method import Method
from agr_jax.nn import encoder_class

_EPOCHS = 8  # passes over the training texts that a stage makes, if its budget of tokens allows
_FEWEST_STEPS = 300  # A small corpus gets more passes, to reach this many steps.
_ENOUGH_WITH_VECTORS = 4, 1200  # --decode=sufficient stops at the longer of these passes and these steps.
_ENOUGH_WITHOUT = 2, 700  # Without --vectors it stops sooner, because learned embeddings overfit.
_AGENT_TOKEN_BUDGET = 6_000_000  # the most tokens that a full-text classifier trains on by default
_TOKENS_A_BATCH = 4096  # The default batch size, a power of two from 16 to 64, aims at this many tokens.
_LONG_TEXT = 400  # tokens. Longer texts come few to a batch, so each token takes longer to train on.
_SWITCH_COST = 8.0  # κ, the decoder's cost of a span's edge, which makes it select whole phrases
_SWITCH_COST_OF_SECTIONS = 1.0  # κ where the logits come from sections, which are smooth already
_DEV_OF_LABELS = 6000  # Multi-label data reads this many dev rows, since each label's threshold needs some.
_DEV_RATIONALES = 3000  # An evaluation grows a rationale for each dev text and column, up to this many.
_LEAST_DEV_EXAMPLES = 500  # It reads at least this many texts, however many columns there are.
_DEV_TOKENS = 200_000  # The default model's dev texts are capped at about this many tokens.
_SHORTEST_SECTION = 8  # tokens that the mean text needs for each column, and for "none", to get sections
_SECTIONED_TEXT = 100  # tokens. With one label, only texts that average more get sections.
_SECTION_STEPS = 200, 3000  # Sections train one step for each text, which is 128 passes, within this range.
_SENTENCES_OF_A_PAGE = 3  # If a pair's text has this many sentences on average, its rationale is whole ones.
_SAMPLED = 200  # The sentences are counted in about this many texts.


def settled_for_players(config: Config, method: Method, corpus: Corpus) -> Config:
    """Returns the config with a value for every setting that was left to the data."""
    lengths = np.minimum([len(example.tokens) for example in corpus.train], config.max_length)
    has_one_label = not corpus.targets[0].name
    if corpus.multi_label:
        config = config.with_defaults({"dev_examples": _DEV_OF_LABELS})
    elif not has_one_label and config.decode == "sufficient":
        rows = max(_LEAST_DEV_EXAMPLES, _DEV_RATIONALES // len(corpus.targets))
        config = config.with_defaults({"dev_examples": rows})
    config = encoder_class(config).budgeted(config, method.token_budget, lengths, corpus.paired)
    config = _with_marked_share(config, corpus, lengths)
    if config.adjust and has_one_label:
        raise AgrError("--adjust needs other labels, and the data has one. Leave it out.")
    # Multi-label data is not adjusted, since its labels share words.
    config = config.filled({"adjust": not (has_one_label or corpus.multi_label or config.preset)})
    counts = np.bincount(labels_of(corpus.train, corpus.targets)[:, 0]).tolist() if has_one_label else []
    return completed(_with_competition(config, corpus, lengths), method, lengths, counts)


def settled_for_default_model(config: Config, corpus: Corpus) -> Config:
    """The same for the default model, whose fitting decides the length of training by itself."""
    lengths = np.array([len(example.tokens) for example in corpus.train])
    config = _with_marked_share(config, corpus, lengths)
    if config.decode == "share" and (corpus.targets[0].name or config.competition):
        config = _with_competition(config, corpus, lengths)
    if corpus.paired and not config.supervise:
        shapes = shapes_of(Documents(corpus.train[:: math.ceil(len(corpus.train) / _SAMPLED)]))
        if np.mean([len(np.unique(each.sentences)) for each in shapes]) >= _SENTENCES_OF_A_PAGE:
            config = config.with_defaults({"unit": "sentence"})
    wanted = _DEV_OF_LABELS if corpus.multi_label else config.dev_examples
    affordable = int(_DEV_TOKENS // (1 + lengths.mean()))
    return config.with_defaults({"dev_examples": max(min(wanted, affordable), 100)})


def suited_batch_size(lengths: np.ndarray) -> int:
    return int(np.clip(2 ** round(math.log2(_TOKENS_A_BATCH / lengths.mean())), 16, 64))


def completed(
    config: Config, method: Method, lengths: np.ndarray, class_counts: Sequence[int] = ()
) -> Config:
    """Fills in the batch size, steps, κ and span length that suit training texts of these lengths."""
    length = float(lengths.mean())
    batch_size, scale = config.batch_size or suited_batch_size(lengths), min(1, length / FULL_LENGTH)

    def steps_within(tokens: int, batch_size: int) -> int:
        wanted = max(_FEWEST_STEPS, _EPOCHS * len(lengths) / batch_size)
        if config.decode == "sufficient":
            epochs, steps = _ENOUGH_WITH_VECTORS if config.vectors else _ENOUGH_WITHOUT
            wanted = min(wanted, max(steps, epochs * len(lengths) / batch_size))
            # The budget is cut, since each step costs more and the n-grams already know the words.
            tokens = tokens * (2 if length > _LONG_TEXT else 3) // 5
        return 50 * math.ceil(min(wanted, tokens / (length * batch_size)) / 50)

    epoch = len(class_counts) * min(class_counts) if config.balanced_epochs and class_counts else len(lengths)
    steps = config.steps or (
        math.ceil(config.epochs * epoch / batch_size)
        if config.epochs
        else steps_within(method.token_budget, batch_size)
    )
    # Under --decode=sufficient, token evidence is added to the sections, and the sum is not smooth.
    is_smooth = config.competition and not class_counts and config.decode == "share"
    found = {
        "batch_size": batch_size,
        "steps": steps,
        "schedule_steps": steps,
        "agent_steps": steps_within(_AGENT_TOKEN_BUDGET, suited_batch_size(lengths)),
        "switch_cost": round((_SWITCH_COST_OF_SECTIONS if is_smooth else _SWITCH_COST) * scale, 2),
        "span_length": math.ceil(SPAN_LENGTH * scale),
    }
    return config.filled(found)


def _with_marked_share(config: Config, corpus: Corpus, lengths: np.ndarray) -> Config:
    """Under --supervise, the default --sparsity is the share of the tokens that people marked."""
    if not config.supervise:
        return config
    marks = [
        mask_of(spans, length)
        for example, length in zip(corpus.train, lengths, strict=True)
        for target in corpus.targets
        if (spans := example.of_target(target.name).rationale) is not None
    ]
    if not any(map(np.any, marks)):
        raise AgrError(
            "--supervise needs human rationales, and no training row has one. "
            "Name their column with --rationale_column, or leave --supervise out."
        )
    share = float(np.clip(np.concatenate(marks).mean().round(3), 0.001, 0.999))
    return config.with_defaults({"sparsity": share})


def _with_competition(config: Config, corpus: Corpus, lengths: np.ndarray) -> Config:
    """Turns sections on for label columns, if the texts are long enough for one on each and one on none.

    With one label they are for a transformer on long texts, whose few steps teach a generator too little.
    """
    has_columns = bool(corpus.targets[0].name)
    if corpus.multi_label or (corpus.paired and not has_columns):
        if config.competition:
            raise AgrError("--competition is not for multi-label data or pairs with one label. Leave it out.")
        return config
    if has_columns:
        has_room = lengths.mean() >= _SHORTEST_SECTION * (len(corpus.targets) + 1)
        config = config.filled({"competition": float(has_room)})
    elif config.pretrained_model and config.decode == "share" and not (config.preset or config.supervise):
        is_large = lengths.mean() > _SECTIONED_TEXT and len(lengths) >= _SECTION_STEPS[1]
        config = config.filled({"competition": float(is_large)})
    steps = int(np.clip(len(lengths), *_SECTION_STEPS))
    return config.filled({"section_steps": steps} if config.competition else {})


def with_sparsities(config: Config, facts: DataFacts) -> DataFacts:
    """Returns the facts with each target's share from --target_sparsity, or 0 where it has none."""
    if not config.target_sparsity:
        return facts
    shares = {target.name: 0.0 for target in facts.targets if target.name}
    for entry in config.target_sparsity.split(","):
        name, _, share = entry.rpartition("=")
        if not (found := matching([*shares], name.strip())):
            remedy = "The data has one label: give --sparsity."
            if shares:
                remedy = f"Write NAME=SHARE for some of {listing([*shares], 50)}."
            raise AgrError(f"--target_sparsity={entry} names no target. {remedy}")
        shares[found[0]] = replace(SETTINGS["sparsity"], name=f"target_sparsity={name}").parsed(share)
    return replace(facts, sizes=facts.sizes._replace(sparsities=tuple(shares.values())))
