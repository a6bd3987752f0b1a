"""From any scorer to labels and rationales. NumPy only: nothing here knows what a model is made of."""
