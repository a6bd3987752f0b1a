"""The readers of each file format, which turn a file's bytes into rows and examples."""
