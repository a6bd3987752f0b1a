"""The default model and its features."""
