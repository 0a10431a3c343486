"""The web export's page, with a `translator.js` that asks this server."""

from pathlib import Path
from typing import Any

from starlette.responses import FileResponse, HTMLResponse
from starlette.routing import Route

from tf_transformer.application.server.batching import Client
from tf_transformer.application.server.bodies import JSONResponse
from tf_transformer.application.server.service import Service
from tf_transformer.engines.web.page import FILES, SITE, about
from tf_transformer.errors import UserError


def files(service: Service) -> list[Route]:
    config = {
        "languages": service.default.languages._asdict(),
        "max_characters": service.limits.max_characters,
    }
    own = Path(__file__).with_name("translator.js")
    paths = {path.name: path for path in [*FILES, own]} | {"": SITE / "index.html"}
    card = about(service.default)
    fresh = {"Cache-Control": "no-cache"}  # A browser must not mix two releases' scripts.
    return [
        *(
            Route(f"/{name}", lambda _, at=path: FileResponse(at, headers=fresh))
            for name, path in paths.items()
        ),
        Route("/config.json", lambda _: JSONResponse(config)),
        Route("/about.html", lambda _: HTMLResponse(card)),
    ]


def page(service: Service, client: Client, fields: dict[str, Any]) -> list[tuple[str, list[str]]]:
    """The answer to `/page`: a line's translation in stretches, each with its warnings."""
    if not isinstance(line := fields.get("q"), str):
        raise UserError("Give the text as q.")
    with service.turn(client, [line]):
        [[found]] = service.job(client).translate([line])
    stretches: list[tuple[str, list[str]]] = []
    rest = found.text
    for sentence, warnings in found.sentences:
        if (start := rest.find(sentence)) >= 0:
            stretches += [(rest[:start], []), (sentence, warnings)]
            rest = rest[start + len(sentence) :]
        elif warnings:  # They are about the line as a whole.
            return [(found.text, found.warnings)]
    return [one for one in [*stretches, (rest, [])] if any(one)]
