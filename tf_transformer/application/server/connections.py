"""Listening, dropping connections that stall, and stopping in time. uvicorn does the HTTP."""

import asyncio
import logging
import os
import signal
import socket
import threading
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from tf_transformer.application.server import limits
from tf_transformer.errors import UserError

_logger = logging.getLogger(__name__)


def bind(host: str, port: int) -> socket.socket:
    """A socket that does not listen yet, so that a wrong address fails before the model loads."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, proto=socket.IPPROTO_TCP
        )[0]
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # uvicorn reads all that has arrived on every connection before a limit of ours sees it.
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**15)
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another --host or --port."
        ) from None
    return bound


def new_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=_Connection,
        ws="none",
        log_level="error",
        access_log=False,  # It would hold query strings, and with them users' text.
        timeout_graceful_shutdown=limits.GRACE_SECONDS,
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, bound: socket.socket) -> None:
    """Serves until SIGTERM or Ctrl-C, and then gives its requests some time to finish."""
    server = new_server(app)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes damaged forms.
    # uvicorn raises the signal again when it is done, which would make a clean stop a failure.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    bound.listen()
    host, port = bound.getsockname()[:2]
    _logger.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    status = 128 + signal.SIGINT
    try:
        server.run([bound])
        status = 0
    finally:
        # Python would wait for the batch under way, which nothing can interrupt.
        timer = threading.Timer(2, os._exit, [status])
        timer.daemon = True
        timer.start()


class _Connection(H11Protocol):
    """uvicorn itself waits for ever for the rest of a header, and for an answer to be read."""

    _timer: asyncio.TimerHandle

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._timer = self.loop.call_later(limits.STALL_SECONDS, self._drop_if_stalled)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._timer = self.loop.call_later(limits.STALL_SECONDS, self._drop_if_stalled)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _drop_if_stalled(self) -> None:
        has_request = self.cycle and not self.cycle.response_complete
        if not has_request or self.transport.get_write_buffer_size():
            self.transport.abort()
