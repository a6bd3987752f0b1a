"""Fitting an agent. Predicting imports none of it."""
