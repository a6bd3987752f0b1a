"""The default model: a pretrained encoder, a head and n-grams, which all read the same word pieces."""
