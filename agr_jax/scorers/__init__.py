"""A trained run's scorers and its ranker: its networks, n-grams and sections, and TF-IDF."""
