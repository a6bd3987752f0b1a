"""Training in a run folder: starting, resuming, evaluating and saving, around the core in training/."""
