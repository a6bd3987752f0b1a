"""What a reader gives for each row of a file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from agr_jax.core.documents import Document


class Row(NamedTuple):
    document: Document
    cells: Mapping[str, Any]
    given: Any = None  # what a table says for the label, which may turn out to be several
