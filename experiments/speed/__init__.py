"""Timings. Run each alone, on a machine that does nothing else."""
