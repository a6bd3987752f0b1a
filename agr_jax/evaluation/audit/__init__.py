"""What is wrong with a data set: its labels, its shortcuts and its duplicates."""
