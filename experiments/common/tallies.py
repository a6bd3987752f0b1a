"""A run's counts for each test row, small enough for its result file. The significance tests need them."""

import base64
import io
import zlib

import numpy as np

from agr_jax.evaluation.bootstrap import Tally


def packed(tally: Tally) -> str:
    file = io.BytesIO()
    np.save(file, np.stack(tally).astype(np.uint16).T.copy())  # like counts side by side compress best
    return base64.b64encode(zlib.compress(file.getvalue(), 9)).decode()


def unpacked(text: str) -> Tally:
    return [*np.load(io.BytesIO(zlib.decompress(base64.b64decode(text)))).T.astype(int)]
