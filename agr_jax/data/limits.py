"""Sizes beyond which an input is refused. Each is far above real use; docs/data.md lists them."""

MAX_CLASSES = 1_000
MAX_LINE_CHARACTERS = 10_000_000  # in one line of a file, or one cell
MAX_UNPACKED_BYTES = 8 * 2**30  # of one archive or compressed file
MAX_BYTES_AT_ONCE = 2**29  # of a JSON array or an unpacked workbook, which are held in memory
MAX_SHEET_CELLS = 50_000_000  # in the rectangle that holds a sheet's cells

# Caps on a vocabulary. Words past them are left out, not refused.
MAX_LEARNED_WORDS = 50_000
MAX_VECTOR_WORDS = 400_000
MAX_VECTOR_BYTES = 256 * 10**6
