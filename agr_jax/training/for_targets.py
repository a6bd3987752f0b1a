"""The settings and the checks that follow from several targets."""

from dataclasses import replace

import numpy as np

from agr_jax.config import SETTINGS, Config
from agr_jax.core.arrays import Sizes
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import DataFacts
from agr_jax.core.wording import listing, matching
from agr_jax.data.corpus import Corpus
from agr_jax.methods.framework.method import Method

_DEV_EXAMPLES = 6000  # Multi-label data reads this many, since each label's threshold needs rows with it.
_DEV_RATIONALES = 3000  # An evaluation grows a rationale for each dev text and column, up to this many.
_LEAST_DEV_EXAMPLES = 500  # It reads at least this many texts, however many columns there are.
_SHORTEST_SECTION = 8  # tokens that the mean text needs for each column, and for "none", to get sections
_LONG_TEXT = 100  # tokens. With one label, only texts that average more get sections.
_SECTION_STEPS = 200, 3000  # Sections train one step for each text, which is 128 passes, within this range.


def with_dev_size(config: Config, corpus: Corpus) -> Config:
    if corpus.multi_label:
        return config.with_defaults({"dev_examples": _DEV_EXAMPLES})
    if not corpus.targets[0].name or config.decode != "sufficient":
        return config
    rows = max(_LEAST_DEV_EXAMPLES, _DEV_RATIONALES // len(corpus.targets))
    return config.with_defaults({"dev_examples": rows})


def with_competition(config: Config, corpus: Corpus, lengths: np.ndarray) -> Config:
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
        is_large = lengths.mean() > _LONG_TEXT and len(lengths) >= _SECTION_STEPS[1]
        config = config.filled({"competition": float(is_large)})
    steps = int(np.clip(len(lengths), *_SECTION_STEPS))
    return config.filled({"section_steps": steps} if config.competition else {})


def with_adjustment(config: Config, corpus: Corpus) -> Config:
    """Turns --adjust on for label columns, but not for multi-label data, whose labels share words."""
    if config.adjust and not corpus.targets[0].name:
        raise AgrError("--adjust needs other labels, and the data has one. Leave it out.")
    has_columns = bool(corpus.targets[0].name) and not corpus.multi_label
    return config.filled({"adjust": has_columns and not config.preset})


def with_sparsities(config: Config, facts: DataFacts) -> Sizes:
    """Returns the data's sizes with each target's share from --target_sparsity, or 0 where it has none."""
    if not config.target_sparsity:
        return facts.sizes
    shares = {target.name: 0.0 for target in facts.targets if target.name}
    for entry in config.target_sparsity.split(","):
        name, _, share = entry.rpartition("=")
        if not (found := matching([*shares], name.strip())):
            remedy = "The data has one label: give --sparsity."
            if shares:
                remedy = f"Write NAME=SHARE for some of {listing([*shares], 50)}."
            raise AgrError(f"--target_sparsity={entry} names no target. {remedy}")
        shares[found[0]] = replace(SETTINGS["sparsity"], name=f"target_sparsity={name}").parsed(share)
    return facts.sizes._replace(sparsities=tuple(shares.values()))


def require_several_targets(method: Method, config: Config, sizes: Sizes) -> None:
    """Refuses a method that cannot train on several targets. Only the backbone's heads can serve each."""
    heads = [each for each in method.networks_for(config, sizes).values() if getattr(each, "targets", 0)]
    if method.one_target or {head.selects for head in heads} != {True, False}:
        reason = (
            method.one_target or "its selector and its head are not `backbone.selector` and `backbone.head`"
        )
        raise AgrError(
            f"{method.name} cannot train on several targets, since {reason}. "
            "Choose another --method, or train a run for each target."
        )
