import numpy as np

from agr_jax.core.documents import Document
from agr_jax.core.masks import mask_of, spans_of


def test_spans_and_masks_are_inverses():
    mask = np.array([1, 1, 0, 1, 0, 0, 1], bool)
    assert spans_of(mask) == [(0, 2), (3, 4), (6, 7)]
    assert mask_of([(0, 2), (3, 4), (6, 9), (12, 14)], 7).tolist() == mask.tolist()
    assert spans_of(np.zeros(0, bool)) == []


def test_a_shortened_text_keeps_a_line_break_that_stood_beside_a_hidden_word():
    assert Document.of("Tasty soup, yes\nNo").shown(np.array([1, 0, 0, 0, 1], bool)) == "Tasty\nNo"
