"""All the groups of settings as one flat record, with each default resolved."""

import difflib
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
from flax.core import FrozenDict

from agr_jax.core.errors import AgrError
from agr_jax.core.settings.fields import Setting
from agr_jax.core.settings.groups import FileSettings, Settings, TextSettings
from agr_jax.core.settings.usual_method import usual_method
from agr_jax.methods import BUILT_IN
from agr_jax.methods.agr import AgrSettings
from agr_jax.methods.car import CarSettings
from agr_jax.methods.framework.method import Method

GROUPS: tuple[Any, ...] = (FileSettings, TextSettings, *Settings.__bases__, CarSettings, AgrSettings)
SETTINGS: dict[str, Setting] = {name: each for group in GROUPS for name, each in group.declared().items()}
SETTINGS["options"] = Setting(FrozenDict(), name="options", kind=FrozenDict)
_TRACED = [name for name, each in SETTINGS.items() if each.traced]
_STATIC = [name for name, each in SETTINGS.items() if not each.traced]

# --preset=paper turns off this library's additions, and takes the batch size of most published code.
_PUBLISHED_PROTOCOL = {
    "warm_start": False,
    "averaging": 0.0,
    "switch_cost": 0.0,
    "centring": 0.0,
    "agent_hiding": 0.0,
    "batch_size": 128,
}
# People mark much of one text and little of the next, so --supervise turns off what would even that out.
_SUPERVISED = {"omega": "batch", "centring": 0.0, "lambda_continuity": 0.0}
_OF_CORPORA: dict[str, dict[str, Any]] = {  # defaults for the named corpora that have long texts
    "movies": {"max_length": 1024},
    "fever": {"max_length": 1024, "unit": "sentence", "sparsity": 0.12},
}
_FIRST_ASPECTS = {"beer": "appearance", "hotel": "location"}  # the default --aspect of each corpus
# A transformer has no features for a word that is hidden from it, so its generator could not score one.
_PRETRAINED = {"word_dropout": 0.0}


def _usual_decoding(given: Mapping[str, Any]) -> str | None:
    """Returns the default --decode, or None if no data is named yet: it may be lists, or else the demo."""
    if any(given.get(name) for name in ("sparsity", "target_sparsity", "dataset", "preset")):
        return "share"
    return "sufficient" if given.get("train_file") else None


def _aspect(given: Mapping[str, Any]) -> str:
    """Returns the aspect of Beer or Hotel that is trained on, or "" for any other data."""
    dataset = given.get("dataset", "").strip().lower()
    usual = _FIRST_ASPECTS.get(dataset.partition("_")[0], "")
    return usual and (given.get("aspect", "").strip().lower() or usual)


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    for name in settings.keys() - SETTINGS.keys():
        close = difflib.get_close_matches(name, SETTINGS, n=1)
        raise AgrError(f"There is no setting {name!r}." + (f" Did you mean {close[0]}?" if close else ""))
    return {name: SETTINGS[name].checked(value) for name, value in settings.items() if value is not None}


def _resolved(given: Mapping[str, Any], method: Method | None) -> dict[str, Any]:
    """Each source of defaults overrides the one before it, and what was given overrides them all."""
    values = {name: each.default for name, each in SETTINGS.items()}
    values["decode"] = given.get("decode") or _usual_decoding(given)
    values["max_length"] = {"sufficient": 1024, "share": 256}.get(values["decode"])
    values["redact"] = not given.get("dataset")  # A benchmark is read as its papers read it.
    values |= _OF_CORPORA.get(given.get("dataset", "").strip().lower(), {})
    if method is None:
        return values | dict(given)
    values |= _checked(method.defaults) | (_SUPERVISED if given.get("supervise") else {})
    values |= _PRETRAINED if given.get("encoder", "").startswith("hf:") else {}
    if given.get("preset") == "paper":
        values |= (
            _PUBLISHED_PROTOCOL
            | _checked(method.paper)
            | _checked(method.paper_by_aspect.get(_aspect(given), {}))
            | ({"epochs": None} if "steps" in given else {})
        )
    values |= _checked(method.ablations.get(given.get("ablation", ""), {}))
    options: Any = FrozenDict({**method.options, **values["options"], **given.get("options", {})})
    return values | dict(given) | {"method": method.name, "options": options}


@jax.tree_util.register_pytree_node_class
class Config(FileSettings, TextSettings, Settings, CarSettings, AgrSettings):
    """The settings of a run, by keyword: `Config(method="fr", sparsity=0.1)`.

    The keywords are the flags of `agr train --helpfull`, and `options`, a dictionary of a method's own
    settings. Each is also an attribute, which holds the value that training will use: the one given, else the
    ablation's, the preset's, the method's, or the general default. It is None where the data decides.

    A Config cannot be changed. As a pytree, its leaves are the seed, the rates and the weights, so that a
    sweep can vmap over them; whatever fixes shapes is static.

    Raises:
        AgrError: for an unknown keyword, or a value of the wrong kind or out of range.
    """

    given: dict[str, Any]
    _method: Method | None  # None for a method of the user's own, until `for_method` supplies it

    def __init__(self, **settings: Any) -> None:
        given = _checked(settings)
        self._resolve(given, BUILT_IN.get(given.get("method") or usual_method(given)))

    def _resolve(self, settings: Mapping[str, Any], method: Method | None) -> "Config":
        given = _checked(settings)
        vars(self).update(_resolved(given, method), given=given, _method=method)
        return self

    def replace(self, **settings: Any) -> "Config":
        """A copy with these settings changed. None puts one back to its default."""
        if "method" in settings or "method" not in self.given or self._method is None:
            return Config(**self.given | settings)
        return Config()._resolve(self.given | settings, self._method)

    def as_dict(self) -> dict[str, Any]:
        """Every setting by name, ready for JSON."""
        mappings = {name: dict(getattr(self, name)) for name in ("architecture", "label_types", "options")}
        return (
            {name: getattr(self, name) for name in SETTINGS} | mappings | {"optimizer": bool(self.optimizer)}
        )

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Config":
        """A copy that has these values for the settings that were not given."""
        return self.replace(**{name: defaults[name] for name in defaults.keys() - self.given.keys()})

    def filled(self, found: Mapping[str, Any]) -> "Config":
        """A copy that has these values for the settings that were left to the data."""
        return self.replace(**{name: value for name, value in found.items() if getattr(self, name) is None})

    def fixed(self) -> "Config":
        """The copy for compiled code. What may change on resuming is reset, so that nothing is recompiled."""
        changing = {name: None for name, setting in SETTINGS.items() if setting.may_change}
        return self.replace(**changing | {"steps": self.schedule_steps})

    def for_method(self, method: Method) -> "Config":
        """A copy with that method's defaults, and with the options checked against those that it has."""
        options = {name: method.option(name).parsed(v) for name, v in self.given.get("options", {}).items()}
        return Config()._resolve({"method": method.name} | self.given | {"options": options or None}, method)

    @property
    def own_encoder(self) -> Any:
        return self._method and self._method.encoder

    def chosen_precision(self) -> AbstractContextManager[None]:
        """The context in which to trace this run's networks. By default a caller's own choice stands."""
        return jax.default_matmul_precision("highest") if self.precision == "highest" else nullcontext()

    def _identity(self) -> tuple[Any, ...]:
        # A user's method may yet override any default, so a default differs from the same value given.
        values = {name: getattr(self, name) for name in SETTINGS}
        unknown = [] if self._method else [n for n in values if n not in self.given and values[n] is not None]
        return *values.values(), *unknown

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Config cannot be changed. Use config.replace({name}=...).")

    def __repr__(self) -> str:
        shown = {name: dict(value) if name == "options" else value for name, value in self.given.items()}
        return f"Config({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the Method, which is made of closures. A user's method leaves its defaults instead."""
        return self.given if self._method in (None, BUILT_IN.get(self.method)) else self.as_dict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        Config.__init__(self, **state)

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(self, name) for name in _TRACED], (self._method, *(getattr(self, n) for n in _STATIC))

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], traced: list[Any]) -> "Config":
        config = object.__new__(cls)
        # The leaves may be tracers, so they are not checked.
        values = dict(zip((*_STATIC, *_TRACED), (*static[1:], *traced), strict=True))
        vars(config).update(values, given=values, _method=static[0])
        return config
