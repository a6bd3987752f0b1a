"""The settings and the checks that follow from several targets."""

from dataclasses import replace

import numpy as np

from agr_jax.config.flat import SETTINGS, Config
from agr_jax.core.errors import AgrError
from agr_jax.core.records import DataFacts, Sizes
from agr_jax.data.examples import Targets
from agr_jax.data.formats.names import matching
from agr_jax.data.labels import listing
from agr_jax.methods.framework.method import Method

_DEV_EXAMPLES = 6000  # each label's threshold needs rows that have it, and all are read in one pass
_DEV_RATIONALES, _LEAST_DEV_EXAMPLES = 3000, 500  # each evaluation grows them for every column
_SHORTEST_SECTION, _LONG_TEXT = 8, 100  # tokens
_SECTION_STEPS = 200, 3000  # between these, one for each text: 128 passes


def with_dev_size(config: Config, targets: Targets) -> Config:
    if targets.multi_label:
        return config.with_defaults({"dev_examples": _DEV_EXAMPLES})
    each = max(_LEAST_DEV_EXAMPLES, _DEV_RATIONALES // len(targets))
    return config.with_defaults({"dev_examples": each}) if config.decode == "sufficient" else config


def with_competition(config: Config, facts: DataFacts, lengths: np.ndarray) -> Config:
    """Sections are for label columns whose texts have room for one on each, and one on none.

    With one label they are for a transformer on long texts, whose few steps teach a generator too little.
    """
    if facts.multi_label or (facts.sizes.paired and not facts.targets):
        if config.competition:
            raise AgrError("--competition is not for multi-label data or pairs with one label. Leave it out.")
        return config
    if facts.targets:
        config = config.filled(
            {"competition": float(lengths.mean() >= _SHORTEST_SECTION * (len(facts.targets) + 1))}
        )
    elif config.pretrained_model and config.decode == "share" and not (config.preset or config.supervise):
        config = config.filled(
            {"competition": float(lengths.mean() > _LONG_TEXT and len(lengths) >= _SECTION_STEPS[1])}
        )
    return config.filled(
        {"section_steps": int(np.clip(len(lengths), *_SECTION_STEPS))} if config.competition else {}
    )


def with_sparsities(config: Config, facts: DataFacts) -> Sizes:
    """The sizes, with the shares of --target_sparsity."""
    if not config.target_sparsity:
        return facts.sizes
    shares = {target.name: 0.0 for target in facts.targets}
    for entry in config.target_sparsity.split(","):
        name, _, share = entry.rpartition("=")
        if not (found := matching([*shares], name.strip())):
            remedy = (
                f"Write NAME=SHARE for some of {listing([*shares], 50)}."
                if shares
                else "The data has one label: give --sparsity."
            )
            raise AgrError(f"--target_sparsity={entry} names no target. {remedy}")
        shares[found[0]] = replace(SETTINGS["sparsity"], name=f"target_sparsity={name}").parsed(share)
    return facts.sizes._replace(sparsities=tuple(shares.values()))


def require_several_targets(method: Method, config: Config, sizes: Sizes) -> None:
    """Only the backbone's heads have outputs for each target."""
    heads = [each for each in method.networks_for(config, sizes).values() if getattr(each, "targets", 0)]
    if method.one_target or {head.selects for head in heads} != {True, False}:
        reason = (
            method.one_target or "its selector and its head are not `backbone.selector` and `backbone.head`"
        )
        raise AgrError(
            f"{method.name} cannot train on several targets, since {reason}. "
            "Choose another --method, or train a run for each target."
        )
