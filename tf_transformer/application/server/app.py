"""The routes, and the life of a request."""

import asyncio
import functools
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from tf_transformer.application.server import libretranslate, page, tf_serving
from tf_transformer.application.server.batching import Client, ClientLeft, log_failure
from tf_transformer.application.server.bodies import JSONResponse, read_fields
from tf_transformer.application.server.limits import BODIES_IN_MEMORY
from tf_transformer.application.server.service import Service
from tf_transformer.errors import UserError

Protocol = Callable[[Service, Client, dict[str, Any]], Any]

_SOON = {"Retry-After": "1"}


def create_app(
    service: Service, name: str, version: int = 1, key: str = "", origins: Sequence[str] = ()
) -> Starlette:
    """The ASGI application. `name` and `version` are the model's in TF Serving's addresses.

    Browsers let the pages of `origins` call it.
    """
    requests = _Requests(service, key)
    listed = libretranslate.list_languages(service)
    model = f"/v1/models/{name}"

    def metrics(_: Request) -> Response:
        report = prometheus_client.generate_latest(service.metrics.registry)
        return Response(report, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    def refusal(request: Request, error: Any) -> Response:
        hint = f". The model is at {model}." if error.status_code == 404 else ""
        return JSONResponse({"error": error.detail + hint}, error.status_code, error.headers)

    def if_healthy(answer: Any, _: Request) -> Response:
        service.check_health()
        return JSONResponse(answer)

    def post(path: str, protocol: Protocol) -> Route:
        return Route(path, functools.partial(requests.answer, protocol), methods=["POST"])

    routes = [
        post("/translate", libretranslate.translate),
        post("/detect", libretranslate.detect),
        post("/page", page.page),
        Route("/languages", lambda _: JSONResponse(listed), methods=["GET", "POST"]),
        Route("/health", functools.partial(if_healthy, {"status": "ok"})),
        Route("/metrics", metrics),
        *page.files(service),
    ]
    for path in (model, f"{model}/versions/{version}"):
        routes.append(post(f"{path}:predict", tf_serving.predict))
        routes.append(Route(path, functools.partial(if_healthy, tf_serving.status(version))))
    cors = [Middleware(CORSMiddleware, origins, ["GET", "POST"], ["*"])] if origins else []
    return Starlette(routes=routes, middleware=cors, exception_handlers={HTTPException: refusal})


class _Requests:
    """Admits requests to translate, and runs each on a thread of its own."""

    def __init__(self, service: Service, key: str) -> None:
        self._service, self._key = service, key
        self._threads = ThreadPoolExecutor(service.limits.max_requests, "request")
        self._in_progress = 0
        self._body_bytes = 0  # Of all requests, from their first byte to their answer.
        service.metrics.requests_in_progress.set_function(lambda: self._in_progress)

    async def answer(self, protocol: Protocol, request: Request) -> Response:
        start, held, most = time.monotonic(), 0, self._service.limits.max_body_bytes

        def check_body(declared: int, arrived: int) -> None:
            nonlocal held
            self._body_bytes, held = self._body_bytes + arrived - held, arrived
            if max(declared, arrived) > most:
                raise HTTPException(413, f"The body is larger than the limit of {most:,} bytes.")
            # A small body always gets in, so that stalled uploads cannot lock everyone out.
            if self._body_bytes > most * BODIES_IN_MEMORY and arrived > most / BODIES_IN_MEMORY:
                raise HTTPException(429, "The server is busy with large requests.", _SOON)

        response: Response
        try:
            fields = await read_fields(request, check_body)
            self._check_key(request, fields)
            response = JSONResponse(await self._run(protocol, request, fields))
        except HTTPException as error:
            response = JSONResponse({"error": error.detail}, error.status_code, error.headers)
        except UserError as error:
            response = JSONResponse({"error": str(error)}, 400)
        except (ClientLeft, ClientDisconnect):
            response = Response(status_code=499)
        except asyncio.CancelledError:  # The time after SIGTERM is up.
            response = JSONResponse({"error": "The server is shutting down."}, 503)
        except Exception as error:
            log_failure("A request", error)
            response = JSONResponse({"error": "The server failed to translate this."}, 500)
        self._body_bytes -= held
        metrics, endpoint = self._service.metrics, protocol.__name__
        metrics.requests.labels(endpoint, response.status_code).inc()
        metrics.request_seconds.labels(endpoint).observe(time.monotonic() - start)
        return response

    def _check_key(self, request: Request, fields: dict[str, Any]) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token if scheme.lower() == "bearer" else fields.get("api_key")
        if self._key and not given:
            how = "Send it as api_key, or as Authorization: Bearer KEY."
            raise HTTPException(403, f"This server needs an API key. {how}")
        if self._key and not secrets.compare_digest(ascii(given), ascii(self._key)):
            raise HTTPException(403, "Invalid API key.")

    async def _run(self, protocol: Protocol, request: Request, fields: dict[str, Any]) -> Any:
        if self._in_progress >= (most := self._service.limits.max_requests):
            message = f"The server is busy with its limit of {most} requests. Try again shortly."
            raise HTTPException(429, message, _SOON)
        client = Client()
        # Once the body has been read, the only message that can still come is the disconnection.
        disconnection = asyncio.ensure_future(request.receive())
        disconnection.add_done_callback(lambda _: setattr(client, "has_left", True))
        self._in_progress += 1
        try:
            work = self._threads.submit(protocol, self._service, client, fields)
            return await asyncio.wrap_future(work)
        finally:
            self._in_progress -= 1
            disconnection.cancel()
