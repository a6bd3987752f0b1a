"""Pretrained encoders of the BERT family."""
