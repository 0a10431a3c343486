"""Reading a request's fields, and writing an answer."""

import asyncio
import contextlib
import json
import urllib.parse
from collections.abc import Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from tf_transformer.application.server import limits
from tf_transformer.errors import UserError

_IS_UPLOADING = "tf_transformer.is_uploading"


async def read_fields(request: Request, check: Callable[[int, int], None]) -> dict[str, Any]:
    """The fields of the query string and of a body that is JSON or a form.

    `check` is told the body's declared size and how much has arrived, and may refuse it.
    """
    request = _checked(request, check)
    try:
        async with asyncio.timeout(seconds := limits.STALL_SECONDS):
            body = await request.body()
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive in {seconds} seconds.") from None
    kind = request.headers.get("content-type", "").lower()
    fields: Any
    try:
        if kind.startswith("multipart/form-data"):
            fields = _from_pairs((await request.form(max_files=0)).multi_items())
        elif "json" in kind or body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
            fields = json.loads(body)  # `curl -d` labels JSON as a form.
        else:
            fields = _from_form(body)
        query = _from_form(request.scope["query_string"])
    except UnicodeDecodeError:
        raise UserError("The request is not UTF-8 text.") from None
    except json.JSONDecodeError as error:
        raise UserError(f"The body is not valid JSON: {error}.") from None
    except (ValueError, RecursionError):  # A broken form, or JSON of absurd depth or digits.
        fields = None
    if not isinstance(fields, dict):
        raise UserError("The body must be a JSON object, or a form.")
    return query | fields


class JSONResponse(Response):
    """Unlike Starlette's own, it survives half a surrogate pair, which JSON lets a client send."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content, ensure_ascii=False).encode(errors="replace") + b"\n"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get(_IS_UPLOADING):
            return await super().__call__(scope, receive, send)
        # The refusal goes out at once, but the rest of the body is read and thrown away. If the
        # connection closed now, a client that is still sending would get a reset in its place.
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start"} | start)
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limits.STALL_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        return await send({"type": "http.response.body"})


def _checked(request: Request, check: Callable[[int, int], None]) -> Request:
    """Starlette has a limit too, but answers in plain text, where these clients expect JSON."""
    declared, arrived = int(request.headers.get("content-length", 0)), 0

    async def receive() -> Message:
        nonlocal arrived
        message: Message = {"more_body": True}
        try:
            check(declared, arrived)
            message = await request.receive()
            check(declared, arrived := arrived + len(message.get("body", b"")))
        except HTTPException:
            request.scope[_IS_UPLOADING] = message.get("more_body")
            raise
        return message

    return Request(request.scope, receive)


def _from_form(encoded: bytes) -> dict[str, Any]:
    """Starlette's parser would read the bytes of `curl -d q=café` as Latin-1."""
    pairs = urllib.parse.parse_qsl(encoded.decode(), keep_blank_values=True, errors="strict")
    return _from_pairs(pairs)


def _from_pairs(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated `q` is a list of texts."""
    texts = [value for name, value in pairs if name == "q"]
    return dict(pairs) | ({"q": texts} if len(texts) > 1 else {})
