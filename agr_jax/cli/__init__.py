"""The commands: the only place that defines flags, or changes JAX's settings for good."""
