"""AGR's trained players, on corpora that are brought as a user's own files."""
