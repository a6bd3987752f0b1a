"""The server's routes."""

import json
import re
import traceback
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from agr_jax import __version__
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.lists import documents_from_list
from agr_jax.core.log import log
from agr_jax.inference.explainer import Explainer
from agr_jax.web import asset, script_hash
from agr_jax.web.serving import schema
from agr_jax.web.serving.batching import Busy, InTurns, Lanes
from agr_jax.web.serving.gate import Gate, refusal

_READINGS = 8  # An explanation costs about this many predictions.
_READINGS_OF_A_SEARCH = 50  # With an outside model, whose evidence is searched for, it costs this many.
_JSON = re.compile(r"application/([\w.-]+\+)?json\s*(;|$)", re.IGNORECASE)
# Any web page may send a form or plain text to a local server, so those are not read as JSON.
_NOT_JSON = (
    "Send the body as JSON, with the header `Content-Type: application/json`. "
    "With curl, use --json in place of -d."
)
_NO_ROUTE = "POST your texts as JSON to /predict or /explain, or open / to try the model on a page."
_POLICY = "default-src 'none'; connect-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"
_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": schema.Refusal, "description": text}
    for status, text in {
        400: "The body cannot be read.",
        401: "The token is missing or wrong.",
        403: "The server does not answer to this Host.",
        408: "The body came too slowly.",
        413: "Too many bytes or texts.",
        415: "The Content-Type is not JSON.",
        422: "The JSON is bad, or does not suit this model.",
        429: "The queue is full.",
        500: "The model failed.",
    }.items()
}


def _json(content: Any) -> Response:
    return Response(json.dumps(content), media_type="application/json")


def _answers(explainer: Explainer, explains: bool, documents: Sequence[Document]) -> list[Any]:
    results = explainer.stream(lambda: documents, explains=explains)
    return [result.record() if explains else result.verdict() for result in results]


def _failure(explainer: Explainer, error: Exception) -> HTTPException:
    """The HTTP error for a failure. The log gets only the traceback, since a message may quote a text."""
    if isinstance(error, Busy):
        return HTTPException(429, "Too many texts are waiting. Try again soon.", {"Retry-After": "1"})
    if isinstance(error, AgrError) and not explainer.budget:
        return HTTPException(422, str(error))
    failure = f"The model raised {type(error).__name__}"
    log.error("%s:\n%s", failure, "".join(traceback.format_tb(error.__traceback__)))
    return HTTPException(500, f"{failure}. The server's log says where.")


class _Route(APIRoute):
    """Passes a valid body straight to its route. FastAPI's own way adds a tenth to a short text's time."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        general, kind = super().get_route_handler(), self.endpoint.__annotations__.get("asked")

        async def handler(request: Request) -> Response:
            asked = None
            if kind:
                if not _JSON.match(request.headers.get("content-type", "")):
                    raise HTTPException(415, _NOT_JSON)
                with suppress(ValidationError):
                    asked = kind.model_validate_json(await request.body())
            return await (self.endpoint(asked) if asked else general(request))  # type: ignore[no-any-return]

        return handler


def make_app(explainer: Explainer, token: str = "", hosts: Collection[str] = ()) -> FastAPI:
    """With a `token`, all but the page, /health and the schema need it. `hosts` are as in `Gate`."""
    app = FastAPI(
        title="agr_jax",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        servers=[{"url": "."}],  # the routes are beside the schema, under whatever path a proxy gives them
    )
    app.state.lanes = lanes = Lanes()
    app.router.route_class = _Route
    app.add_middleware(Gate, token=token, hosts=hosts)
    if explainer.budget:
        explainer = replace(explainer, scorer=InTurns(explainer.scorer))
    with_options = lru_cache(64)(explainer.with_options)
    guarded: dict[str, Any] = {"security": [{"bearer": []}]} if token else {}

    async def answered(asked: schema.Texts, explains: bool) -> Response:
        if len(asked.texts) > schema.MOST_TEXTS:
            raise HTTPException(413, f"A request may have {schema.MOST_TEXTS} texts. Send fewer.")
        options = {name: x for name, x in vars(asked).items() if name not in ("texts", "queries")}
        if asked.queries is not None:
            explainer.require_pairs("queries")
        reader = with_options(**options)
        documents = reader.checked(documents_from_list("texts", asked.texts, asked.queries))
        # A threshold that is found on the input must be found on this request's alone.
        kind = object() if reader.calibrates_on_input else (explains, *options.values())
        readings = 1 if not explains else _READINGS_OF_A_SEARCH if reader.budget else _READINGS
        try:
            found = await lanes.answer(kind, partial(_answers, reader, explains), documents, readings)
        except Exception as error:
            raise _failure(explainer, error) from None
        return _json({"results": found})

    @app.post("/predict", response_model=schema.Predictions, responses=_REFUSALS, openapi_extra=guarded)
    async def predict(asked: schema.Texts) -> Response:
        """Each text's label, with no search for evidence."""
        return await answered(asked, False)

    @app.post("/explain", response_model=schema.Records, responses=_REFUSALS, openapi_extra=guarded)
    async def explain(asked: schema.TextsToExplain) -> Response:
        """Each text's record."""
        return await answered(asked, True)

    @app.get("/model", response_model=schema.About, responses={401: _REFUSALS[401]}, openapi_extra=guarded)
    async def model() -> Response:
        """What it predicts."""
        shown = [explainer.targets[place] for place in explainer.read_targets]
        targets = {own.name * (explainer.only_target is None): [*own.classes] for own in shown}
        return _json({"targets": targets, "multi_label": explainer.multi_label, "paired": explainer.paired})

    @app.get("/health")
    async def health() -> schema.Health:
        return schema.Health(status="ready")

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        """The page to try the model on. Its policy lets no other script run, and nothing else load."""
        script = asset("serving/page.js")
        html = asset("serving/page.html").replace("<script>", f"<script>{script}")
        policy = f"{_POLICY}; script-src 'sha256-{script_hash(script)}'"
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    @app.exception_handler(AgrError)
    async def unsuited(request: Request, error: AgrError) -> Response:
        return refusal(request.headers, HTTPException(422, str(error).replace(str(explainer), "The model")))

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        if error.status_code in (404, 405):
            error.detail = f"{error.detail}. {_NO_ROUTE}"
        return refusal(request.headers, error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = (f"{'.'.join(map(str, each['loc'])):.80}: {each['msg']}" for each in error.errors()[:3])
        return refusal(request.headers, HTTPException(422, "; ".join(faults)))

    if token:
        app.openapi()["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    return app
