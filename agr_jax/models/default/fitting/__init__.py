"""Fitting the default model. Prediction imports nothing from here."""
