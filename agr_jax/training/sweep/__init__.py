"""A sweep trains a run, called a member, for each seed and each cell of a grid of settings."""
