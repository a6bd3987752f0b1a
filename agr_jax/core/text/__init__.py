"""From documents to word ids and padded arrays, and the files of a model on the Hub. No JAX."""
