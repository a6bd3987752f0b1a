from functools import cache

import pytest

from tests.methods.specimens import Specimen


@pytest.fixture(scope="session")
def specimen():
    """`specimen("fr", warm_start=False)`"""
    return cache(Specimen)
