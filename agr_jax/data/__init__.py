"""Reads labelled documents from files and lists, and builds vocabularies. Nothing here imports JAX."""
