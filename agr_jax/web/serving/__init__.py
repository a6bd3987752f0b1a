"""`agr serve`. It needs the `serve` extra."""
