"""The networks that read a text, behind one interface."""

from collections.abc import Sequence
from typing import Any

import jax

from agr_jax.core.errors import AgrError
from agr_jax.core.settings.groups import Settings
from agr_jax.nn.base import Encoder
from agr_jax.nn.gru.encoder import Gru
from agr_jax.nn.transformer.encoder import Transformer

ENCODERS: dict[str, type[Encoder]] = {"gru": Gru}


def encoder_class(config: Settings) -> type[Encoder]:
    """The one that the method brings, or else the one that --encoder names."""
    if config.pretrained_model:
        return config.own_encoder or Transformer
    if config.encoder not in ENCODERS:
        raise AgrError(f"Unknown --encoder {config.encoder!r}. Choose from: {', '.join(ENCODERS)}, hf:MODEL.")
    return config.own_encoder or ENCODERS[config.encoder]


def with_encoder(config: Any) -> Any:
    """Checks --encoder, and gives a Config the defaults that follow from it."""
    if encoder_class(config).pretrained != bool(config.pretrained_model):
        raise AgrError(f"The method {config.method} brings its own encoder. Leave --encoder out.")
    return encoder_class(config).checked(config)


def devices_for(config: Settings, devices: Sequence[Any]) -> Sequence[Any]:
    """The devices worth using: only one if the encoder fills the CPU from a single device."""
    on_one_cpu = jax.default_backend() == "cpu" and jax.process_count() == 1
    alone = on_one_cpu and encoder_class(config).fills_the_cpu()
    return devices[:1] if alone else devices
