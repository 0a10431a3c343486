"""Bundles of messages in JSON. String values are translated, and keys are not."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tf_transformer.application.documents.pieces import message, raw
from tf_transformer.application.documents.rewriting import Rewriter

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
# Chrome's and FormatJS's bundles wrap each message in an object, with notes for translators.
_MESSAGE_KEYS = {"message", "defaultMessage"}
_NOTE_KEYS = {"description", "placeholders", "id", "meaning", "file", "start", "end"}
# A colour, an address, a path or a dotted name is no message.
_NOT_A_MESSAGE = re.compile(r"#[\da-fA-F]{3,8}|(?:\w+://|\.{0,2}/|@:)\S*|[^\W_]++[._][\w.]*\w")

Path = tuple[str, ...]


class _Object(list):
    """A JSON object as its (key, value) pairs, since a key may be repeated."""


def rewrite(source: str, rewriter: Rewriter) -> str:
    try:
        bundle = json.loads(source, object_pairs_hook=_Object, parse_int=float)
        strings = iter(list(_strings(bundle, ())))
    except json.JSONDecodeError as error:
        rewriter.refuse(error.lineno, f"this is not valid JSON ({error.msg.removesuffix(' at')})")
    except RecursionError:
        rewriter.refuse(1, "the JSON is nested too deeply")
    has_notes = _has_notes(bundle)
    only_ascii = source.isascii() and bool(re.search(r"\\u(?!00[0-7])", source))

    def translated(match: re.Match[str]) -> str:
        path, text = next(strings)
        if path == ("@@locale",) and rewriter.target_lang:
            return json.dumps(rewriter.target_lang.replace("-", "_"))
        if path is None or not _is_message(path, text, has_notes):
            return match[0]
        new = raw(rewriter.translate(message(text), f"key {'.'.join(path)}"))
        return match[0] if new == text else json.dumps(new, ensure_ascii=only_ascii)

    # In valid JSON, this finds the same strings in the same order, and leaves the layout alone.
    return _STRING.sub(translated, source)


def _strings(value: Any, path: Path) -> Iterator[tuple[Path | None, str]]:
    """Every string in the file's order: a value with its path, or a key with None."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, _Object):
        for key, inner in value:
            yield None, key
            yield from _strings(inner, (*path, key))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _strings(inner, (*path, str(index)))


def _has_notes(bundle: Any) -> bool:
    entries = dict(bundle).values() if isinstance(bundle, _Object) else bundle
    return isinstance(bundle, list) and all(
        isinstance(entry, _Object)
        and dict(entry).keys() & _MESSAGE_KEYS
        and dict(entry).keys() <= _MESSAGE_KEYS | _NOTE_KEYS
        for entry in entries
    )


def _is_message(path: Path, text: str, has_notes: bool) -> bool:
    if has_notes:
        return len(path) == 2 and path[1] in _MESSAGE_KEYS
    is_metadata = bool(path) and (path[0].startswith("@") or path[0] == "$schema")
    return not is_metadata and not _NOT_A_MESSAGE.fullmatch(text)
