"""What a model sees of secrets. All of these are made up."""

import pytest

from agr_jax.core.documents import Document
from agr_jax.core.redaction import Redaction, digests_of

SECRETS = {
    **dict.fromkeys(("4539148803436467", "4539 1488 0343 6467", "4539-1488-0343-6467"), "[number]"),
    **dict.fromkeys(
        ("+44 20 7946 0958", "(555) 010-4477", "555-0199", "31926819", "４５３９１４８８"), "[number]"
    ),
    **dict.fromkeys(("ann.o'neil+tag@mail.example.org", "JÖRG@EXAMPLE.DE"), "[email]"),
    **dict.fromkeys(("AKZAQ7RT4MB2XW9PLE3N", "sk-test-abcdEFGHijklMNOP", "GB82WEST12345698765432"), "[key]"),
    "3f2b8c1e-9d4a-4e7b-a1c6-5f0e2d9b7a43": "[key]",
}
NO_SECRETS = (
    *("error 5012", "error 5012 404", "0x80070005", "0xC0000005", "$1,250,000", "v2.14.1", "at 10:30"),
    *("me @ home", "@ann", "internationalization", "3-bedroom-apartment-downtown", "NullPointerException"),
)
HIDING = Redaction(secrets=True)


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_one_token_of_its_kind(secret):
    document = Document.of(f"Use {secret}, now", query=f"is {secret} mine")
    seen, places = HIDING.mapped(document)
    assert (seen.text, seen.query) == (f"Use {SECRETS[secret]}, now", f"is {SECRETS[secret]} mine")
    assert seen.tokens == ("Use", SECRETS[secret], ",", "now")
    assert places.tolist() == [0, *[1] * (len(document.tokens) - 3), 2, 3]
    assert HIDING.seen(Document.of(["Use", *secret.split()])).tokens == ("Use", SECRETS[secret])
    assert HIDING.seen(seen) is seen


@pytest.mark.parametrize("text", NO_SECRETS)
def test_short_codes_and_long_words_stay(text):
    assert HIDING.seen(document := Document.of(text)) is document


def test_what_shares_a_token_with_a_secret_stays():
    assert (
        HIDING.seen(Document.of("ref-12345678 请联系ann@example.com谢谢")).text
        == "ref-[number] 请联系[email]谢谢"
    )


def test_ignoring_a_part_of_a_secret_lays_nothing_bare():
    document = Document.of("from ann@example.com today")
    assert Redaction(["com", "@"], True).seen(document).text == "from [email] today"
    assert Redaction(["ann@example.com"], True).seen(document).text == "from today"


def test_digests_match_as_their_phrases_do():
    digests = digests_of(["Ann Smith"])
    assert digests_of(digests) == digests and "smith" not in digests[0].lower()
    assert Redaction(digests).seen(Document.of("ann SMITH met Ann")).text == "met Ann"
