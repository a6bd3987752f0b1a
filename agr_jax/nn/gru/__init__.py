"""A one-layer bidirectional GRU with LayerNorm: the backbone of the published methods."""
