"""What a request must pass before its body is parsed: the token, and the limit of its size."""

import hmac
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from agr_jax.serving.schema import MOST_BYTES

_OPEN = ("/", "/health", "/openapi.json")
_TOO_LARGE = {"detail": f"The request is over the limit of {MOST_BYTES:,} bytes. Send fewer texts."}


class Gate:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    def _admits(self, scope: Scope, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), self._token)
        return is_right or not self._token or scope["path"] in _OPEN

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, body = Headers(scope=scope), bytearray()
        if not self._admits(scope, headers):
            refusal = {"detail": "Give the server's token, as `Authorization: Bearer TOKEN`."}
            return await JSONResponse(refusal, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        size = int(headers.get("content-length", 0))
        message: Any = {"more_body": True}
        while size <= MOST_BYTES and message.get("more_body"):
            if (message := await receive())["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            size = len(body)
        if size > MOST_BYTES:
            return await JSONResponse(_TOO_LARGE, 413)(scope, receive, send)
        whole = [{"type": "http.request", "body": bytes(body)}]

        async def replayed() -> Any:
            return whole.pop() if whole else await receive()

        await self._app(scope, replayed, send)
