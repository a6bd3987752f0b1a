"""What a browser shows: the report, the audit's page and the server."""

import base64
import hashlib
from importlib import resources


def asset(path: str) -> str:
    return resources.files(__name__).joinpath(path).read_text("utf-8")


def script_hash(script: str) -> str:
    """What a page's security policy knows its one script by."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
