"""XLIFF 1.2 and 2. A missing target is filled, with the source's inline codes, and marked.

The parser is expat, because it tells where each tag is. lxml would write the file anew.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from xml.parsers import expat

from tf_transformer.application.documents import tags
from tf_transformer.application.documents.pieces import Kind, Piece, message, words
from tf_transformer.application.documents.rewriting import Rewriter

_DEEPEST = 100
_UNTRANSLATED = ("new", "needs-translation", "initial")
_FINISHED = ("final", "signed-off", "reviewed")
_LANGUAGES = {"file": ("source-language", "target-language"), "xliff": ("srcLang", "trgLang")}
_REVIEW_1 = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
_REVIEW_2 = {"state": "translated", "subState": "mt:needs-review"}
_HALVES = dict.fromkeys(["bpt", "bx", "sc", "sm"], Kind.OPEN)
_HALVES |= dict.fromkeys(["ept", "ex", "ec", "em"], Kind.CLOSE)
_ANGULAR_HALF = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")


@dataclasses.dataclass(eq=False)
class _Node:
    """An element, text, or something else such as a comment, with its source."""

    name: str  # Without its prefix. Text is "#text", and the rest is "#other".
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)
    start: str = ""  # The start tag, or all the source of what is not an element.
    end: str = ""
    children: list["_Node"] = dataclasses.field(default_factory=list)
    text: str = ""

    def __str__(self) -> str:
        return "".join([self.start, *map(str, self.children), self.end])

    def child(self, name: str) -> "_Node | None":
        return next((child for child in self.children if child.name == name), None)

    def set(self, attributes: dict[str, str]) -> None:
        for name, value in attributes.items():
            self.start = tags.with_attribute(self.start, name, value)


def rewrite(source: str, rewriter: Rewriter) -> str:
    document = _parse(source, rewriter)
    if not (root := document.child("xliff")):
        rewriter.refuse(1, "this is not XLIFF, whose first element is <xliff>")
    is_version_2 = (
        root.attributes.get("version", "").startswith("2") or "srcLang" in root.attributes
    )
    for node in [root] if is_version_2 else [one for one in root.children if one.name == "file"]:
        source_key, target_key = _LANGUAGES[node.name]
        rewriter.check_language(node.attributes.get(source_key), "source")
        rewriter.check_language(node.attributes.get(target_key), "target")
        if rewriter.target_lang and not node.attributes.get(target_key):
            node.set({target_key: rewriter.target_lang})
    for segment, said in _segments(root, {}):
        _fill(segment, said, rewriter)
    return str(document)


def _parse(source: str, rewriter: Rewriter) -> _Node:
    data, parser = source.encode(), expat.ParserCreate("utf-8")
    open_nodes = [_Node("")]
    events: list[tuple[int, _Node, str]] = []  # Where the "start" or "end" of each node begins.

    def add(node: _Node) -> _Node:
        open_nodes[-1].children.append(node)
        events.append((parser.CurrentByteIndex, node, "start"))
        return node

    def start(name: str, attributes: dict[str, str]) -> None:
        if len(open_nodes) > _DEEPEST:
            rewriter.refuse(parser.CurrentLineNumber, "the elements are nested too deeply")
        open_nodes.append(add(_Node(name.rpartition(":")[2], attributes)))

    def refuse_entity(name: str, *_: object) -> None:
        rewriter.refuse(parser.CurrentLineNumber, f"the file's own entity &{name}; is not read")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: events.append(
        (parser.CurrentByteIndex, open_nodes.pop(), "end")
    )
    parser.CharacterDataHandler = lambda text: add(_Node("#text", text=text))
    parser.DefaultHandler = lambda _: add(_Node("#other"))
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        rewriter.refuse(error.lineno, f"not well-formed XML ({expat.ErrorString(error.code)})")
    ends = [*(offset for offset, _, _ in events[1:]), len(data)]
    for (offset, node, part), end in zip(events, ends, strict=True):
        setattr(node, part, data[offset:end].decode())
    return open_nodes[0]


def _segments(node: _Node, inherited: dict[str, str]) -> Iterator[tuple[_Node, dict[str, str]]]:
    """Each segment, with its own attributes and those of the elements around it."""
    if node.name in ("trans-unit", "segment"):
        said = inherited | node.attributes
        yield node, said | {"id": inherited.get("id", "")} if node.name == "segment" else said
    elif node.name in ("xliff", "file", "body", "group", "unit"):
        for child in node.children:
            yield from _segments(child, inherited | node.attributes)


def _fill(segment: _Node, said: dict[str, str], rewriter: Rewriter) -> None:
    source, target = segment.child("seg-source") or segment.child("source"), segment.child("target")
    state = (target and target.attributes.get("state")) or said.get("state")
    if not source or not _has_content(source) or said.get("translate") == "no":
        return
    if said.get("approved") == "yes" or state in _FINISHED:
        return
    if target and _has_content(target) and state not in _UNTRANSLATED:
        return
    keeps_space = (said | source.attributes).get("xml:space") == "preserve"
    pieces = list(_pieces(source, keeps_space))
    if (text := rewriter.translate_entry(pieces, f"unit {said.get('id')}", tags.escape)) is None:
        return
    name = re.findall(r"<([^\s/>]*:)?", source.start)[0] + "target"
    if not target:
        target = _Node("target", start=f"<{name}>")
        if "xml:space" in source.attributes:
            target.set({"xml:space": source.attributes["xml:space"]})
        place = segment.children.index(source)
        before = "".join(map(str, segment.children[:place]))
        indent = before[len(before.rstrip()) :]
        segment.children[place + 1 : place + 1] = [_Node("#other", start=indent), target]
    target.start, target.end = re.sub(r"\s*/>$", ">", target.start), target.end or f"</{name}>"
    target.children = [_Node("#other", start=text)]
    if segment.name == "segment":
        segment.set(_REVIEW_2)
    else:
        target.set(_REVIEW_1)


def _has_content(node: _Node) -> bool:
    """Tools prepare a target with empty marks for its sentences."""
    return any(
        _has_content(child) if child.name == "mrk" else child.name[0] != "#" or child.text.strip()
        for child in node.children
    )


def _pieces(node: _Node, keeps_space: bool) -> Iterator[Piece]:
    for is_text, children in itertools.groupby(node.children, _is_text):
        if is_text:
            yield from _words("".join(child.text for child in children), keeps_space)
        else:
            for child in children:
                yield from _code(child, keeps_space)


def _is_text(node: _Node) -> bool:
    return node.name == "#text" or node.start in ("<![CDATA[", "]]>")


def _words(text: str, keeps_space: bool) -> Iterator[Piece]:
    """Unless the file says otherwise, a line break before an indented line is only its layout."""
    is_wrapped = not keeps_space and re.search(r"\n[ \t]", text) and not re.search(r"\n\S", text)
    for piece in words(text) if is_wrapped else message(text):
        yield piece._replace(raw=tags.escape(piece.raw).replace("\r", "&#13;"))


def _code(node: _Node, keeps_space: bool) -> Iterator[Piece]:
    said = node.attributes
    is_protected = said.get("translate") == "no" or said.get("mtype") == "protected"
    angular = _ANGULAR_HALF.fullmatch(said.get("equiv") or said.get("id", ""))
    if node.name in ("g", "pc", "mrk") and node.end and not is_protected:
        is_sentence = said.get("mtype") == "seg"
        yield Piece(Kind.FIXED if is_sentence else Kind.OPEN, node.start, node.name)
        yield from _pieces(node, keeps_space)
        yield Piece(Kind.FIXED if is_sentence else Kind.CLOSE, node.end, node.name)
    elif node.name in _HALVES:
        key = said.get("startRef") or said.get("rid") or said.get("id", "")
        yield Piece(_HALVES[node.name], str(node), key)
    elif angular:
        yield Piece(Kind.OPEN if angular[1] == "START" else Kind.CLOSE, str(node), angular[2])
    elif said.get("ctype") == "lb" or said.get("subType") == "xlf:lb":
        yield Piece(Kind.BREAK, str(node))
    else:
        yield Piece({"it": Kind.FIXED, "#other": Kind.ASIDE}.get(node.name, Kind.OBJECT), str(node))
