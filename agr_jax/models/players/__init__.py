"""The scorers and the ranker of a trained run: its networks, n-grams and sections, and TF-IDF."""
