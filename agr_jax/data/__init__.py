"""Files to examples, and words to vectors. NumPy only: nothing here imports JAX."""
