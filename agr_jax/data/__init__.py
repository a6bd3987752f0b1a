"""From files and lists to labelled documents, and from vector files to a vocabulary. No JAX."""
