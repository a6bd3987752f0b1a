"""The paper's tables, the degeneration study and the benchmark. Run them from a checkout."""
