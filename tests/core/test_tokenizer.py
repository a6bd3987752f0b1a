import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agr_jax.core.documents import Document
from agr_jax.core.tokenizer import fold, split_tokens

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
pieces = st.sampled_from([*"aZé9_ .,-/&:'`’!\n\t\xa0ж½", "n't", "'s", "www.", "U.S."])
latin = st.lists(pieces, max_size=20).map("".join)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It wasn't bad, I'd say.", "It was n't bad , I 'd say ."),
        ("can't DON'T shouldn't've", "ca n't DO N'T should n't 've"),
        ("wasn’t I`m", "was n’t I `m"),
        ("off-white malt/toffee (4.5%) 1,000", "off-white malt/toffee ( 4.5 % ) 1,000"),
        ("o'clock 'quoted' dogs'", "o'clock ' quoted ' dogs '"),
        ("U.S. pour...flat--dull!!", "U.S. pour ... flat -- dull ! !"),
        ("see https://example.org/a?b=1.", "see https://example.org/a?b=1 ."),
        ("很好喝IPA。", "很 好 喝 IPA 。"),
        ("맥주 좋아요", "맥주 좋아요"),
        ("cafe\u0301! हिन्दी", "cafe\u0301 ! हिन्दी"),
        ("ok👍🏽👩\u200d🔬🇫🇷🇩🇪", "ok 👍🏽 👩\u200d🔬 🇫🇷 🇩🇪"),
        (" \t\n\xa0\u200b", ""),
    ],
)
def test_known_splits_and_tokenised_text_stays_as_it_is(text, expected):
    assert split_tokens(text) == tuple(expected.split())
    assert split_tokens(expected) == tuple(expected.split())


@seeded
@given(st.one_of(st.text(), latin))
def test_offsets_locate_each_token_and_only_blanks_lie_between(text):
    document = Document.of(text)
    tokens, offsets = document.tokens, document.offsets
    assert tokens == tuple(text[start:end] for start, end in offsets) == split_tokens(text)
    assert all(token and token.split() == [token] for token in tokens)
    edges = [0, *(edge for span in offsets for edge in span), len(text)]
    assert edges == sorted(edges)
    gaps = "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    assert all(unicodedata.category(character) in ("Zs", "Zl", "Zp", "Cc", "Cf") for character in gaps)


@seeded
@given(latin)
def test_an_emoji_elsewhere_changes_no_token(text):
    """The emoji sends the text through the general pattern in place of the fast one."""
    assert split_tokens(text + " 🍺") == (*split_tokens(text), "🍺")


def test_fold_undoes_case_curly_apostrophes_and_decomposition():
    assert [fold(token) for token in ("N’T", "`d", "Cafe\u0301", "``")] == ["n't", "'d", "café", "``"]
