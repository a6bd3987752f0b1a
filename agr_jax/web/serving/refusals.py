"""How the server says no."""

import json

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response


def refusal(asked: Headers, error: HTTPException) -> Response:
    """JSON for a program, and the bare sentence for a person who opened the address in a browser."""
    if asked.get("accept", "").startswith("text/html"):
        return PlainTextResponse(error.detail.encode(errors="replace"), error.status_code, error.headers)
    body = json.dumps({"detail": error.detail})
    return Response(body, error.status_code, error.headers, media_type="application/json")
