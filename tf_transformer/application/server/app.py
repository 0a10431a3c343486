"""The routes, and the life of a request. Starlette and uvicorn do the HTTP."""

import asyncio
import functools
import logging
import secrets
import signal
import socket
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import prometheus_client
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from tf_transformer.application.server import libretranslate, tf_serving
from tf_transformer.application.server.batching import Client, ClientLeft
from tf_transformer.application.server.bodies import JSONResponse, read_fields
from tf_transformer.application.server.service import Service
from tf_transformer.engines.web import page
from tf_transformer.errors import UserError

Protocol = Callable[[Service, Client, dict[str, Any]], Any]

_logger = logging.getLogger(__name__)


def create_app(service: Service, name: str, version: int = 1, key: str = "") -> Starlette:
    """The ASGI application. `name` and `version` are the model's in TF Serving's addresses."""
    requests = _Requests(service, key)
    listed = libretranslate.list_languages(service)
    model = f"/v1/models/{name}"

    def metrics(_: Request) -> Response:
        report = prometheus_client.generate_latest(service.metrics.registry)
        return Response(report, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    def refusal(request: Request, error: Any) -> Response:
        hint = f". The model is at {model}." if error.status_code == 404 else ""
        return JSONResponse({"error": error.detail + hint}, error.status_code, error.headers)

    translate = functools.partial(requests.answer, libretranslate.translate)
    predict = functools.partial(requests.answer, tf_serving.predict)
    routes = [
        Route("/translate", translate, methods=["POST"]),
        Route("/languages", lambda _: JSONResponse(listed), methods=["GET", "POST"]),
        Route("/health", lambda _: JSONResponse({"status": "ok"})),
        Route("/metrics", metrics),
    ]
    for path in (model, f"{model}/versions/{version}"):
        routes.append(Route(f"{path}:predict", predict, methods=["POST"]))
        routes.append(Route(path, lambda _: JSONResponse(tf_serving.status(version))))
    routes += _page_routes(service, f".{model}:predict")
    return Starlette(routes=routes, exception_handlers={HTTPException: refusal})


def bind(host: str, port: int) -> socket.socket:
    """A socket that does not listen yet, so that a wrong address fails before the model loads."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, proto=socket.IPPROTO_TCP
        )[0]
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another --host or --port."
        ) from None
    return bound


def run(app: Starlette, bound: socket.socket) -> None:
    """Serves until SIGTERM or Ctrl-C, and then finishes the requests that it has accepted."""
    # An access log would hold query strings, and with them users' text.
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False, ws="none"))
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes damaged forms.
    # uvicorn raises the signal again when it is done, which would make a clean stop a failure.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    bound.listen()
    host, port = bound.getsockname()[:2]
    _logger.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    server.run([bound])


class _Requests:
    """Admits requests to translate, and runs each on a thread of its own."""

    def __init__(self, service: Service, key: str) -> None:
        self._service, self._key = service, key
        self._threads = ThreadPoolExecutor(service.limits.max_requests, "request")
        self._in_progress = 0
        service.metrics.requests_in_progress.set_function(lambda: self._in_progress)

    async def answer(self, protocol: Protocol, request: Request) -> Response:
        start = time.monotonic()
        response: Response
        try:
            fields = await read_fields(request, self._service.limits.max_body_bytes)
            self._check_key(request, fields)
            response = JSONResponse(await self._run(protocol, request, fields))
        except HTTPException as error:
            response = JSONResponse({"error": error.detail}, error.status_code, error.headers)
        except UserError as error:
            response = JSONResponse({"error": str(error)}, 400)
        except (ClientLeft, ClientDisconnect):
            response = Response(status_code=499)
        except Exception as error:
            # An exception's message may quote users' text, so only its type and place are logged.
            where = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            _logger.error("A request failed with %s:\n%s", type(error).__name__, where)
            response = JSONResponse({"error": "The server failed to translate this."}, 500)
        metrics, endpoint = self._service.metrics, protocol.__name__
        metrics.requests.labels(endpoint, response.status_code).inc()
        metrics.request_seconds.labels(endpoint).observe(time.monotonic() - start)
        return response

    def _check_key(self, request: Request, fields: dict[str, Any]) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token if scheme.lower() == "bearer" else fields.get("api_key")
        if self._key and not (
            isinstance(given, str)
            and secrets.compare_digest(*(ascii(key) for key in (given, self._key)))
        ):
            raise HTTPException(
                403, "Invalid API key. Send it as api_key, or as Authorization: Bearer KEY."
            )

    async def _run(self, protocol: Protocol, request: Request, fields: dict[str, Any]) -> Any:
        if self._in_progress >= (most := self._service.limits.max_requests):
            message = f"The server is busy with its limit of {most} requests. Try again shortly."
            raise HTTPException(429, message, {"Retry-After": "1"})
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


def _page_routes(service: Service, predict_address: str) -> list[Route]:
    """The web export's page, with a `translator.js` that asks this server."""
    config = {
        "languages": service.default.languages._asdict(),
        "predict": predict_address,
        "max_characters": service.limits.max_characters,
        "protect": service.protect,
    }
    own = Path(__file__).with_name("translator.js")
    paths = {path.name: path for path in [*page.FILES, own]} | {"": page.SITE / "index.html"}
    abbreviations = functools.cache(functools.partial(page.abbreviations, service.default))
    about = page.about(service.default)
    return [
        *(Route(f"/{name}", lambda _, at=path: FileResponse(at)) for name, path in paths.items()),
        Route("/config.json", lambda _: JSONResponse(config)),
        Route("/abbreviations.json", lambda _: JSONResponse(abbreviations())),
        Route("/about.html", lambda _: HTMLResponse(about)),
    ]
