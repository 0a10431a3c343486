"""TF Serving's REST protocol, with the signatures of our SavedModel export."""

import base64
import re
from collections.abc import Sequence
from typing import Any

from tf_transformer.application.server.batching import Client
from tf_transformer.application.server.service import Service, translate_by_line
from tf_transformer.application.translation.job import Translation
from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean

Row = dict[str, Any]

# Each signature's inputs and outputs. Sizes are whole numbers, and the other inputs are text.
_BEST = ("translation", "score", "truncated", "warnings")
_SIGNATURES = {
    "serving_default": (("text",), _BEST),
    "paragraphs": (("text",), _BEST),
    "n_best": (("text",), (*_BEST, "count")),
    "search": (("text", "beam_size", "n_best"), (*_BEST, "count")),
    "score": (("source", "target"), ("log_probability", "truncated")),
}
_SIZES = ("beam_size", "n_best")
# As in the SavedModel: the widest beam that `search` allows, and what fills a short list.
_WIDEST_BEAM = 8
_NO_TRANSLATION = Translation("", -1e9, False)


def status(version: int) -> Row:
    """The answer to `GET /v1/models/NAME`."""
    healthy = {"error_code": "OK", "error_message": ""}
    state = {"version": str(version), "state": "AVAILABLE", "status": healthy}
    return {"model_version_status": [state]}


def predict(service: Service, client: Client, fields: Row) -> Row:
    """The answer to `:predict`: in rows for `instances`, and in columns for `inputs`."""
    signature = fields.get("signature_name") or "serving_default"
    if not isinstance(signature, str) or signature not in _SIGNATURES:
        raise UserError(f"signature_name must be one of {', '.join(_SIGNATURES)}.")
    inputs, outputs = _SIGNATURES[signature]
    columns = _columns(fields, inputs)
    texts = [text for name in inputs if name not in _SIZES for text in columns[name]]
    with service.turn(client, texts):
        if signature == "score":
            rows = _score(service, client, columns["source"], columns["target"])
        elif signature == "search":
            rows = _search(service, client, *(columns[name] for name in inputs))
        elif signature == "n_best":
            width = service.decoding.beam_size
            rows = [
                _listed(its, width) for its in service.job(client, n_best=width).translate(texts)
            ]
        elif signature == "paragraphs":
            rows = [_row(found[0]) for found in translate_by_line(service.job(client), texts)]
        else:
            rows = list(map(_row, _unbroken(service, client, texts)))
    if "instances" in fields:
        return {"predictions": rows}
    return {"outputs": {name: [row[name] for row in rows] for name in outputs}}


def _columns(fields: Row, names: Sequence[str]) -> dict[str, list[Any]]:
    """The values of each input. A signature's only input may go without its name."""
    if ("instances" in fields) == ("inputs" in fields):
        raise UserError('Give either "instances" or "inputs", as in {"instances": ["A dog."]}.')

    def named(value: Any) -> Row:
        row = value if isinstance(value, dict) and "b64" not in value else {names[0]: value}
        # TF Serving ignores other keys in "inputs", but refuses them in "instances".
        if not set(names) <= set(row) or ("instances" in fields and len(row) > len(names)):
            raise UserError(f"This signature takes these inputs: {', '.join(names)}.")
        return {name: row[name] for name in names}

    if "inputs" in fields:
        columns = named(fields["inputs"])
    elif isinstance(fields["instances"], list):
        rows = list(map(named, fields["instances"]))
        columns = {name: [row[name] for row in rows] for name in names}
    else:
        raise UserError('"instances" must be a list.')
    is_list = all(isinstance(column, list) for column in columns.values())
    if not is_list or len(set(map(len, columns.values()))) > 1:
        raise UserError("Each input must be a list, and all must have the same length.")
    return {name: [_value(name, value) for value in columns[name]] for name in names}


def _value(name: str, value: Any) -> str | int:
    if type(value) is (int if name in _SIZES else str):
        return value
    if name in _SIZES:
        raise UserError(f"Each {name} must be a whole number.")
    try:
        return base64.b64decode(value["b64"], validate=True).decode(errors="replace")
    except (TypeError, KeyError, ValueError):
        raise UserError(f'Each {name} must be a string, or {{"b64": BASE64}}.') from None


def _unbroken(service: Service, client: Client, texts: list[str]) -> list[Translation]:
    """As in the SavedModel, a line break is a space, but no sentence runs across a blank line."""
    if service.keep_layout:
        return [found[0] for found in service.job(client).translate(texts)]
    lines = ["\n".join(map(clean, re.split(r"\n\s*\n", text.strip()))) for text in texts]
    best = (found[0] for found in translate_by_line(service.job(client), lines))
    return [one._replace(text=one.text.replace("\n", " ")) for one in best]


def _search(
    service: Service, client: Client, texts: list[str], beams: list[int], counts: list[int]
) -> list[Row]:
    width = max(_WIDEST_BEAM, service.decoding.beam_size)
    beams = [min(max(1, beam), width) for beam in beams]
    found = {}
    for beam in set(beams):
        own = [text for text, its in zip(texts, beams, strict=True) if its == beam]
        found[beam] = iter(service.job(client, beam_size=beam, n_best=beam).translate(own))
    sizes = zip(beams, counts, strict=True)
    return [_listed(next(found[beam])[: max(1, count)], width) for beam, count in sizes]


def _score(service: Service, client: Client, sources: list[str], targets: list[str]) -> list[Row]:
    """A pair with a blank side has no score. Nor has one that is too long, which is `truncated`."""
    scores = service.job(client).score(sources, targets)
    return [
        {"log_probability": score, "truncated": score is None and all(map(str.strip, pair))}
        for score, *pair in zip(scores, sources, targets, strict=True)
    ]


def _row(found: Translation) -> Row:
    score = max(_NO_TRANSLATION.score, found.score)  # JSON has no infinity.
    return dict(zip(_BEST, (found.text, score, found.truncated, found.warnings), strict=True))


def _listed(found: Sequence[Translation], width: int) -> Row:
    rows = list(map(_row, [*found, *[_NO_TRANSLATION] * (width - len(found))]))
    return {name: [row[name] for row in rows] for name in _BEST} | {"count": len(found)}
