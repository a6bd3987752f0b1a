"""The commands: the only place that defines flags or sets JAX options."""
