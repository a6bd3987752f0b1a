"""The one exception that stands for a user's mistake."""

import os
from pathlib import Path

copy_roots: set[Path] = set()  # the folders that hold local copies of what is on object stores


def as_typed(text: object) -> str:
    """The text, with each path of a local copy replaced by the address that the user typed."""
    found = str(text)
    for root, scheme in ((root, scheme) for root in [*copy_roots] for scheme in ("gs", "s3")):
        for start in (f"{root / scheme}{os.sep}", f"{root.as_posix()}/{scheme}/"):
            found = found.replace(start, f"{scheme}://")
    return found


class AgrError(ValueError):
    """Bad input or settings. The message names the cause and the remedy; commands exit with status 2."""

    def __init__(self, *message: object) -> None:
        super().__init__(*map(as_typed, message))
