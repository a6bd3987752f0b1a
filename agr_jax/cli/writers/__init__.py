"""The output formats of `agr explain`."""
