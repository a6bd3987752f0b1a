"""What counts as a secret in a text: e-mail addresses, keys and long numbers.

The patterns also go into an exported tokenizer.json, so they use only what every regex engine knows. Each
begins by looking behind it, so that it is tried once in a word, and a huge word takes linear time.
"""

import re

_OF_NAME = "[A-Za-z0-9À-ɏ._%+'-]"
_OF_HOST = "[A-Za-z0-9À-ɏ-]"
_OF_KEY = "[A-Za-z0-9_+/=-]"
_NEXT_DIGIT = r"(?:[-./ \u00a0‐‑–()]{0,3}\d)"
_SIGNS_OF_A_KEY = (
    # It has both digits and letters, and a long unbroken stretch.
    rf"(?={_OF_KEY}*[0-9])(?={_OF_KEY}*[A-Za-z]){_OF_KEY}*?[A-Za-z0-9]{{16}}",
    r"(?:[A-Za-z_+/=-]*[0-9][0-9_+/=-]*(?=[A-Za-z])){4}",  # Its digits and letters keep taking turns.
    r"(?:[spr]k|gh[oprsu]|xox[a-z]|hf|glpat)[_-]",  # It begins as well-known services' keys do.
)
_DIGIT_COUNTS = (
    r"\d(?:[-./]?\d){6}",  # Seven digits make a local phone number.
    rf"\d{_NEXT_DIGIT}{{8}}",  # With spaces it takes nine, so that `error 5012 404` stays.
)

# The patterns are applied in this order, and each match is replaced by its kind.
PATTERNS = {
    "[email]": rf"(?<!{_OF_NAME}){_OF_NAME}+@{_OF_HOST}+(?:\.{_OF_HOST}+)+",
    "[key]": rf"(?<!{_OF_KEY})(?={_OF_KEY}{{16}})(?={'|'.join(_SIGNS_OF_A_KEY)}){_OF_KEY}+",
    # An error code such as 0x80070005 stays.
    "[number]": rf"[+(]{{0,2}}(?<!\d)(?<!0x)(?<!0x[A-Fa-f])(?={'|'.join(_DIGIT_COUNTS)})\d{_NEXT_DIGIT}*",
}
_COMPILED = {kind: re.compile(pattern) for kind, pattern in PATTERNS.items()}
# Most texts have none of these, and this search is far quicker than the patterns.
_HINT = re.compile(r"[\d@_-](?:(?<=[\d@])|[A-Za-z0-9_-]{10})")


def secrets_in(text: str) -> list[tuple[int, int, str]]:
    """The start, the end and the kind of each secret, in order."""
    if not _HINT.search(text):
        return []
    secrets = []
    for kind, pattern in _COMPILED.items():
        if found := [(*match.span(), kind) for match in pattern.finditer(text)]:
            secrets += found
            text = pattern.sub(lambda match: "\0" * len(match[0]), text)  # Later patterns must not see these.
    return sorted(secrets)
