"""The package's one logger."""

import logging

log = logging.getLogger("agr_jax")
