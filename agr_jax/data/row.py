"""What a reader gives for each row of a file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from agr_jax.core.documents import Document


class Row(NamedTuple):
    document: Document
    cells: Mapping[str, Any]
    given: Any = None  # the label's cell in a table, which may hold one label or several
