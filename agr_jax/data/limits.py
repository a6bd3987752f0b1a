"""Sizes beyond which an input is refused. Each is far above real use; docs/data.md lists them."""

from agr_jax.core.errors import AgrError

MAX_CLASSES = 1_000  # A label column with more values is taken for an id or a measurement.
MAX_LINE_CHARACTERS = 10_000_000  # in one line of a file, or in one cell of a table
MAX_UNPACKED_BYTES = 8 * 2**30  # the unpacked size of one archive or compressed file
MAX_BYTES_AT_ONCE = 2**29  # the size of a JSON array or an unpacked workbook, which are held in memory
MAX_SHEET_CELLS = 50_000_000  # counted over the rectangle that holds a sheet's cells, empty ones too

# These cap a vocabulary. Words beyond a cap are left out, and raise no error.
MAX_LEARNED_WORDS = 50_000  # the commonest training words that get a learned embedding
MAX_VECTOR_WORDS = 400_000  # the words that a run keeps from --vectors
MAX_VECTOR_BYTES = 256 * 10**6  # the size of their float32 table


def check_unpacked_size(size: int, name: object, limit: int | None = None) -> None:
    limit = min(limit or MAX_UNPACKED_BYTES, MAX_UNPACKED_BYTES)
    if size > limit:
        raise AgrError(f"{name} unpacks to more than the limit of {limit:,} bytes. Give a smaller file.")
