"""The default on users' own data: a pretrained encoder, a head and n-grams, all over the same pieces."""
