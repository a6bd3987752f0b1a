"""What a method is: networks, functions for inference, and stages of training."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from agr_jax.core.arrays import PRETRAINED, Array, Batch, Params, Sizes
from agr_jax.core.errors import AgrError
from agr_jax.core.sampling import name_code
from agr_jax.core.settings.fields import KINDS, Setting
from agr_jax.core.settings.groups import Settings
from agr_jax.methods.framework.decoders import smoothed
from agr_jax.methods.framework.head import Head
from agr_jax.methods.framework.model import Model
from agr_jax.nn import Encoder

Networks = Callable[[Any, Sizes], dict[str, Any]]  # from a Config and the sizes, each network by name


class Outcome(NamedTuple):
    """What a loss function returns.

    Attributes:
        terms: scalars by name, which are summed into the loss, and logged.
        metrics: scalars that are only logged.
        state: new values for `Model.state`.
        rates: a factor on the learning rate of some groups. An array runs over the weights' last axis.
        shifts: added to the weights of some groups that the phase updates, for what no gradient can find.
    """

    terms: Mapping[str, Array]
    metrics: Mapping[str, Array] = {}
    state: Mapping[str, Array] = {}
    rates: Mapping[str, Any] = {}
    shifts: Mapping[str, Any] = {}


class Phase(NamedTuple):
    """One update within a step, with an optimizer state of its own.

    Attributes:
        loss: from a Model to an Outcome.
        updates: the names of the networks that it trains. The others cannot move.
        shares_adam: whether they have one Adam state with the phase before, which must train them too.
            A user's own optimizer always has a state for each phase.
    """

    loss: Callable[[Model], Outcome]
    updates: tuple[str, ...]
    shares_adam: bool = False


class Stage(NamedTuple):
    """A stretch of training. Each step runs the phases in order, on one batch.

    A network that no phase updates is frozen: it has no optimizer state and no moving average.

    Attributes:
        name: in logs and in the names of checkpoints.
        phases: the updates of one step.
        steps: how many steps are taken.
        schedule_steps: the number of steps over which progress goes from 0 to 1.
        rate: from that progress to the learning rate.
        begin: changes the weights, by group, before the first step.
        classifier: whether it trains the agent, which evaluations then score on the full dev texts.
    """

    name: str
    phases: tuple[Phase, ...]
    steps: int
    schedule_steps: int
    rate: Callable[[Array], Any]
    begin: Callable[[Params], Params] | None = None
    classifier: bool = False


@dataclass(frozen=True, eq=False)
class Method:
    """A rationalization method. `joint_method` makes one from a loss; WORKSPACE.md has a worked example.

    Attributes:
        name: what logs, reports and config.json call it.
        networks: from the Config and the sizes to each network by name. A network is an Encoder, or a linen
            module that also has `initial(key)`, which gives its first weights.
        score: from a Model to the [B, T] logits of selecting each token.
        predict: from a Model and a [B, T] mask to [B, C] logits.
        stages: from the Config to the stages of training.
        decode: from a Model and `score`'s logits to the [B, T] scores that are thresholded.
        state: the first values of `Model.state`.
        defaults: values for settings that the user does not give.
        paper: the same under --preset=paper.
        ablations: the same for each value of --ablation.
        token_budget: the most tokens that joint training reads by default.
        needs_environments: whether to refuse data without them.
        options: settings of its own, with their defaults: numbers, booleans or text. A loss reads
            `model.config.options[name]`, and --option=name=value sets one.
        encoder: a subclass of Encoder that `backbone.encoder` makes in place of the one of --encoder.
        trace: from a Model and a [B, T] mask to one step of AGR's guidance, for the report.
        one_target: why it cannot train on several targets, if it cannot.
        paper_by_aspect: changes to `paper` for an aspect of Beer or Hotel.
    """

    name: str
    networks: Networks
    score: Callable[[Model], Array]
    predict: Callable[[Model, Array], Array]
    stages: Callable[[Any], tuple[Stage, ...]]
    decode: Callable[[Model, Array], Array] = smoothed
    state: Mapping[str, float] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    paper: Mapping[str, Any] = field(default_factory=dict)
    ablations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    token_budget: int = 4_000_000
    needs_environments: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    encoder: type[Encoder] | None = None
    trace: Callable[[Model, Array], Any] | None = None
    one_target: str = ""
    paper_by_aspect: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, default in self.options.items():
            if type(default) not in KINDS:
                raise AgrError(
                    f"The option {name} has the default {default!r}. Give a number, a bool or text."
                )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it by cloudpickle, since its functions are closures."""
        import cloudpickle

        return _unpickled, (cloudpickle.dumps(vars(self)),)

    def __deepcopy__(self, memo: Any) -> "Method":
        """Returns itself, since a copy would count as another method and be compiled anew."""
        return self

    def option(self, name: str) -> Setting:
        """One of `options`, as a setting that checks values against the kind of its default."""
        if name not in self.options:
            known = f"It has: {', '.join(self.options)}." if self.options else "It has none."
            raise AgrError(f"The method {self.name} has no option {name!r}. {known}")
        return Setting(self.options[name], name=f"option={name}", kind=type(self.options[name]))

    def networks_for(self, config: Settings, sizes: Sizes) -> dict[str, Any]:
        """With several targets, each head that selects or classifies has outputs for every one."""

        def is_per_target(module: Any) -> bool:
            return isinstance(module, Head) and (module.selects or module.outputs == sizes.classes)

        count = len(sizes.targets)
        return {
            group: module.clone(targets=count) if count and is_per_target(module) else module
            for group, module in self.networks(config, sizes).items()
        }

    def require_suited(self, config: Settings, sizes: Sizes) -> None:
        """Refuses data that it cannot train on. Only the backbone's heads can serve several targets."""
        if sizes.targets:
            networks = self.networks_for(config, sizes).values()
            heads = [each for each in networks if getattr(each, "targets", 0)]
            if self.one_target or {head.selects for head in heads} != {True, False}:
                usual = "its selector and its head are not `backbone.selector` and `backbone.head`"
                raise AgrError(
                    f"{self.name} cannot train on several targets, since {self.one_target or usual}. "
                    "Choose another --method, or train a run for each target."
                )
        if self.needs_environments and sizes.environments < 2:
            raise AgrError(
                f"{self.name} needs two or more environments. Name them with --environment_column."
            )

    def initial_params(self, config: Settings, sizes: Sizes, key: Array | None = None) -> Params:
        """A group's weights depend on the seed and its name alone, so methods share their starting points."""
        key = jax.random.key(config.seed) if key is None else key
        return {
            group: module.initial(jax.random.fold_in(key, name_code(group)))
            for group, module in self.networks_for(config, sizes).items()
        }

    def bind(self, params: Params, config: Settings, sizes: Sizes, batch: Batch, **training: Any) -> Model:
        """The Model for one batch. `training` are its other attributes."""
        networks, pretrained = self.networks_for(config, sizes), params.get(PRETRAINED)
        return Model(networks, params, config, sizes, batch, pretrained=pretrained, **training)


def _unpickled(fields: bytes) -> Method:
    """Stored pickles call it by this name."""
    # This is the one call to a higher layer. Old pickles fix this function's place, and may need upgrading.
    upgrade = importlib.import_module("agr_jax.store.upgrade")
    return Method(**upgrade.unpickled(fields))
