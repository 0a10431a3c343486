"""Bundles of messages in JSON. String values are translated, and keys are not."""

import dataclasses
import json
import re
from collections.abc import Iterator

from tf_transformer.application.documents.merging import merged
from tf_transformer.application.documents.pieces import ends_sentence, message, raw
from tf_transformer.application.documents.prose import is_prose
from tf_transformer.application.documents.rewriting import Outcome, Rewriter
from tf_transformer.application.protection import syntax

_STRING = r'"(?:[^"\\]|\\.)*+"'
_VALUE = re.compile(rf"(\s*+(?:({_STRING})\s*:\s*)?)({_STRING}|[\[{{]|[^\s,\]}}]+)")
_NEXT = re.compile(r"(\s*+)([,\]}])")
_INDENT = re.compile(r"(?m)^[ \t]+")
_DEEPEST = 100
# Chrome's and FormatJS's bundles wrap each message in an object, with notes for translators.
_MESSAGE_KEYS = {"message", "defaultMessage"}
_NOTE_KEYS = {"description", "placeholders", "id", "meaning", "context", "comment"}
_WORDS_OF_MESSAGE_KEYS = {"message", "label", "title", "text", "one", "other", "plural"}

Path = tuple[str, ...]


@dataclasses.dataclass(eq=False)
class _Value:
    """A value as it was written."""

    before: str  # White space and the key.
    key: str | None
    start: str  # A bracket, or all of a string or a number.
    members: list["_Value"] = dataclasses.field(default_factory=list)
    end: str = ""
    source: str | None = None  # The input's text for it, if the input has one.
    is_new: bool = False  # Whether it comes from the input, and not from the earlier output.

    def __str__(self) -> str:
        return f"{self.before}{self.start}{','.join(map(str, self.members))}{self.end}"

    @property
    def text(self) -> str:
        return json.loads(self.start) if self.start[0] == '"' else ""

    def get(self, key: str) -> str | None:
        """A member's string, or its number as it was written."""
        found = (member for member in self.members if member.key == key)
        return next((one.text or one.start * one.start[-1].isdigit() for one in found), None)

    def has(self, keys: set[str]) -> bool:
        return any(member.key in keys for member in self.members)


def rewrite(source: str, rewriter: Rewriter) -> str:
    bundle, earlier = _read(source, rewriter, is_new=True), rewriter.read_earlier(_read_output)
    if earlier and (ours := _INDENT.search(source)) and (theirs := _INDENT.search(str(earlier))):
        source = _INDENT.sub(lambda indent: indent[0].replace(ours[0], theirs[0]), source)
        bundle = _read(source, rewriter, is_new=True)
    wrapped = [entry for entry in bundle.members if entry.has(_MESSAGE_KEYS)]
    has_notes = 2 * len(wrapped) > len(bundle.members) and any(
        entry.has(_NOTE_KEYS) for entry in wrapped
    )
    for entry in wrapped * has_notes:  # These may be for readers after all.
        for other in (one for one in entry.members if one.key not in _MESSAGE_KEYS | _NOTE_KEYS):
            rewriter.leave(other.text, f"key {entry.key}.{other.key}")
    if earlier and str(earlier).split() != source.split():  # A copy has no translations.
        bundle = _combined(earlier, bundle, rewriter)
    only_ascii = str(bundle).isascii() and bool(re.search(r"\\u(?!00[0-7])", str(bundle)))
    finished: dict[_Value, bool] = {}
    for path, value in _strings(bundle, (), has_notes):
        name, text = f"key {'.'.join(path)}", value.source or value.text
        if path == ("@@locale",):
            if rewriter.target_lang and value.text == value.source:
                value.start = json.dumps(rewriter.target_lang.replace("-", "_"))
        elif not is_prose(text) or (value.text == value.source and _is_setting(path, text)):
            rewriter.leave(text, name)
        elif not value.is_new:
            finished[value] = True
            rewriter.keep(value.text, name, Outcome.SAME if value.text == value.source else None)
        else:
            waiting = len(rewriter.outcomes[Outcome.UNFINISHED])
            if (new := raw(rewriter.translate(message(text), name))) != text:
                value.start = json.dumps(new, ensure_ascii=only_ascii)
            finished[value] = len(rewriter.outcomes[Outcome.UNFINISHED]) == waiting
    _prune(bundle, finished)
    return str(bundle)


def _read(source: str, rewriter: Rewriter, is_new: bool = False) -> _Value:
    def value_at(place: int, depth: int) -> tuple[_Value, int]:
        if depth > _DEEPEST or not (found := _VALUE.match(source, place)):
            raise RecursionError
        value = _Value(found[1], found[2] and json.loads(found[2]), found[3], is_new=is_new)
        value.source, place = value.text if is_new else None, found.end()
        while value.start in "[{" and not value.end:
            if not (mark := _NEXT.match(source, place)):
                member, place = value_at(place, depth + 1)
                value.members.append(member)
            elif mark[2] == ",":
                value.members[-1].end += mark[1]
            else:
                value.end = mark[0]
            place = mark.end() if mark else place
        return value, place

    try:
        json.loads(source, parse_int=float)
        bundle, end = value_at(0, 0)
    except json.JSONDecodeError as error:
        rewriter.refuse(error.lineno, f"this is not valid JSON ({error.msg.removesuffix(' at')})")
    except RecursionError:
        rewriter.refuse(1, "the JSON is nested too deeply")
    bundle.end += source[end:]
    return bundle


def _read_output(source: str, rewriter: Rewriter) -> _Value:
    bundle = _read(source, rewriter)
    if (locale := bundle.get("@@locale")) and not rewriter.is_source(locale):
        rewriter.check_language(locale, "target")
    return bundle


def _combined(old: _Value, new: _Value, rewriter: Rewriter) -> _Value:
    """Members are matched by their key, or in a list by their "id" or else their place."""
    name = f"key {old.key}" if old.key else "a list"
    if old.start in "[{" and old.start == new.start:
        is_by_place = old.start == "[" and not any(one.get("id") for one in old.members)
        if is_by_place and 0 < len(old.members) != len(new.members):
            rewriter.warn(name, "the lists differ in length, so check that their items match.")
        old.end = old.end if old.members else new.end
        old.members = merged(
            old.members,
            new.members,
            lambda member: member.key or member.get("id"),
            lambda one, other: _combined(one, other, rewriter),
        )
        return old
    if old.start in ('""', "null") and new.text:
        return dataclasses.replace(new, before=old.before)
    # A name may be the same in both languages, but a sentence that is has not been translated.
    is_same = old.text == new.text and " " in old.text and is_prose(old.text)
    is_untranslated = is_same and (ends_sentence(old.text) or syntax(old.text))
    if is_untranslated or old.start in "[{" or new.start in "[{":
        rewriter.outcomes[Outcome.REPLACED].append(name)
        return dataclasses.replace(new, before=old.before)
    old.source = new.text
    return old


def _strings(value: _Value, path: Path, has_notes: bool) -> Iterator[tuple[Path, _Value]]:
    """The strings that are neither notes for translators nor metadata."""
    if value.text.strip():
        yield path, value
    is_wrapper = has_notes and len(path) == 1 and value.has(_MESSAGE_KEYS)
    for index, member in enumerate(value.members):
        key = str(index) if member.key is None else member.key
        is_metadata = not path and re.match(r"@(?!@locale$)|\$schema$", key)
        is_id = key == "id" and path and value.key is None  # It names an item of a list.
        if key in _MESSAGE_KEYS if is_wrapper else not (is_metadata or is_id):
            yield from _strings(member, (*path, key), has_notes)


def _is_setting(path: Path, text: str) -> bool:
    """One small word, such as "ltr" or "true", is for a program, unless its key says otherwise."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", "".join(path[-1:]))}
    is_named = text.partition("-")[0].rstrip("s") in {word.rstrip("s") for word in words}
    return bool(re.fullmatch(r"[a-z]\S*\w", text)) and not (
        is_named or words & _WORDS_OF_MESSAGE_KEYS
    )


def _prune(value: _Value, finished: dict[_Value, bool]) -> set[bool]:
    """Leaves out what is unfinished, so that no later run takes it for a translation.

    Returns whether each message in `value` is finished. The items of a list keep their places.
    """
    states, members = {finished[value]} if value in finished else set(), []
    for member in value.members:
        states |= (own := _prune(member, finished))
        if own != {False} or not member.is_new or member.key is None:
            members.append(member)
    value.members = members
    if finished.get(value) is False:
        value.start = '""'
    return states
