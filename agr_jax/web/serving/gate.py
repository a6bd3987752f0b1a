"""What a request must pass before its body is parsed: its host, the token, and limits of size and time."""

import asyncio
import hmac
import ipaddress
import json
import re
from collections.abc import Collection
from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from agr_jax.web.serving.schema import MOST_BYTES, MOST_SECONDS

_OPEN = ("/", "/health", "/openapi.json")
_PORT = re.compile(r":\d*$")


def refusal(asked: Headers, error: HTTPException) -> Response:
    """JSON for a program, and the bare sentence for a person who opened the address in a browser."""
    if asked.get("accept", "").startswith("text/html"):
        return PlainTextResponse(error.detail.encode(errors="replace"), error.status_code, error.headers)
    body = json.dumps({"detail": error.detail})
    return Response(body, error.status_code, error.headers, media_type="application/json")


def _name(host: str) -> str:
    return _PORT.sub("", host).strip("[]").removesuffix(".").lower()


def _is_local_or_address(name: str) -> bool:
    """Whether the Host is localhost or an IP address, which no web page can use for DNS rebinding."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
    return True


async def _body(headers: Headers, receive: Receive) -> bytes:
    body, size, has_more = bytearray(), int(headers.get("content-length", 0)), True
    try:
        async with asyncio.timeout(MOST_SECONDS):
            while size <= MOST_BYTES and has_more:
                if (message := await receive())["type"] == "http.disconnect":
                    raise ClientDisconnect
                body += message.get("body", b"")
                size, has_more = len(body), message.get("more_body", False)
    except TimeoutError:
        late = f"The request did not arrive whole within {MOST_SECONDS} seconds."
        raise HTTPException(408, late, {"Connection": "close"}) from None
    if size > MOST_BYTES:
        raise HTTPException(413, f"The request is over the limit of {MOST_BYTES:,} bytes. Send fewer texts.")
    return bytes(body)


class Gate:
    """`hosts` are the names that it answers to, beside localhost and addresses. With none, any will do."""

    def __init__(self, app: ASGIApp, token: str, hosts: Collection[str]) -> None:
        self._app, self._token, self._hosts = app, token.encode(), {*map(_name, hosts)}

    def _check_host(self, headers: Headers) -> None:
        name = _name(headers.get("host", "localhost"))  # A browser always sends a Host.
        if self._hosts and name not in self._hosts and not _is_local_or_address(name):
            remedy = "Use localhost, or start it with that name in --allowed_hosts."
            raise HTTPException(403, f"The server does not answer to the Host {name!r:.80}. {remedy}")

    def _check_token(self, path: str, headers: Headers) -> None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), self._token)
        if self._token and not is_right and path not in _OPEN:
            remedy = "Give the server's token, as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, remedy, {"WWW-Authenticate": "Bearer"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # A closing slash is dropped here. A redirect could not know the path that a proxy puts in front.
        headers, path = Headers(scope=scope), scope["path"].rstrip("/") or "/"
        try:
            self._check_host(headers)
            self._check_token(path, headers)
            whole = [{"type": "http.request", "body": await _body(headers, receive)}]
        except ClientDisconnect:
            return
        except HTTPException as error:
            return await refusal(headers, error)(scope, receive, send)

        async def replayed() -> Any:
            return whole.pop() if whole else await receive()

        await self._app({**scope, "path": path}, replayed, send)
