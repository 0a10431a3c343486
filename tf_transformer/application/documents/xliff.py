"""XLIFF 1.2 and 2. A missing target is filled, with the source's inline codes, and marked.

The parser is expat, because it tells where each tag is. lxml would write the file anew.
"""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from xml.parsers import expat

from tf_transformer.application.documents import tags
from tf_transformer.application.documents.merging import TWO_TRANSLATIONS, merged
from tf_transformer.application.documents.pieces import Kind, Piece, message, words
from tf_transformer.application.documents.prose import is_prose
from tf_transformer.application.documents.rewriting import Outcome, Rewriter
from tf_transformer.text.lines import clean

_DEEPEST = 100
_UNITS = ("trans-unit", "unit")
_UNTRANSLATED = ("new", "needs-translation", "initial")
_FINISHED = ("final", "signed-off", "reviewed")
_LANGUAGES = {"file": ("source-language", "target-language"), "xliff": ("srcLang", "trgLang")}
_REVIEW_1 = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
_REVIEW_2 = {"state": "translated", "subState": "mt:needs-review"}
_HALVES = dict.fromkeys(["bpt", "bx", "sc", "sm"], Kind.OPEN)
_HALVES |= dict.fromkeys(["ept", "ex", "ec", "em"], Kind.CLOSE)
_CODES = ("g", "x", "ph", "pc", "it", "bpt", "bx", "sc")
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

    def all(self, *names: str) -> Iterator["_Node"]:
        """The outermost elements of these names, without the suggestions of tools."""
        for child in self.children:
            if child.name in names:
                yield child
            elif child.name not in ("alt-trans", "matches"):
                yield from child.all(*names)

    @property
    def content(self) -> str:
        """Its words and inline codes, however a tool has wrapped or marked them."""
        code = f"<{self.attributes.get('id')}>" * (self.name in _CODES)
        return code + self.text + "".join(child.content for child in self.children)

    def said_in(self, name: str) -> str:
        return _plain("".join(node.content for node in self.all(name)))

    def set(self, attributes: dict[str, str]) -> None:
        self.attributes = self.attributes | attributes
        for name, value in attributes.items():
            self.start = tags.with_attribute(self.start, name, value)


def _plain(text: str) -> str:
    return " ".join(clean(text).split())


def rewrite(source: str, rewriter: Rewriter) -> str:
    document, root = _read(source, rewriter)
    # A target that the input lacks is somebody's work, even if its state was not changed.
    drafts = {_plain(node.content) for node in root.all("source", "target")}
    if earlier := rewriter.read_earlier(_read):
        new, (document, root) = root, earlier
        if ("srcLang" in root.attributes) != ("srcLang" in new.attributes):
            rewriter.refuse(1, "the output has another version of XLIFF, so it needs --overwrite")
        lacking = new.attributes.keys() - root.attributes.keys()
        root.set({key: new.attributes[key] for key in sorted(lacking) if key.startswith("xmlns:")})
        _follow_moves(root, new, rewriter)
        _combined(root, new, rewriter)
    for segment, said in _segments(root, {}):
        _fill(segment, said, drafts, rewriter)
    return str(document)


def _read(source: str, rewriter: Rewriter) -> tuple[_Node, _Node]:
    """The document and its first element, with the target language filled in."""
    document = _parse(source, rewriter)
    if not (root := document.child("xliff")):
        rewriter.refuse(1, "this is not XLIFF, whose first element is <xliff>")
    is_version_2 = (
        root.attributes.get("version", "").startswith("2") or "srcLang" in root.attributes
    )
    for node in [root] if is_version_2 else root.all("file"):
        source_key, target_key = _LANGUAGES[node.name]
        rewriter.check_language(node.attributes.get(source_key), "source")
        named = node.attributes.get(target_key)
        if named and not (rewriter.is_source(named) and not node.said_in("target")):
            rewriter.check_language(named, "target")
        elif rewriter.target_lang:
            node.set({target_key: rewriter.target_lang})
    return document, root


def _follow_moves(old: _Node, new: _Node, rewriter: Rewriter) -> None:
    """Tools renumber and regroup units. One whose source is elsewhere now is moved there."""
    olds, news = dict(_units(old, ())), dict(_units(new, ()))
    spare: dict[str, collections.deque] = collections.defaultdict(collections.deque)
    targets = collections.defaultdict(set)
    for key, found in olds.items():
        spare[key[-1]] += [found] * (key not in news)
        targets[key[-1]].add(found[1].said_in("target"))
    for key, (_, unit) in news.items():
        if key not in olds and spare[key[-1]] and (name := unit.attributes.get("id")):
            if len(targets[key[-1]] - {""}) > 1:
                doubt = "it has moved, and its source has several translations. Check each of them."
                rewriter.warn(f"unit {name}", doubt)
            siblings, moved = spare[key[-1]].popleft()
            unit.start, unit.children = moved.start, moved.children
            unit.set({"id": name})
            del siblings[(index := siblings.index(moved))]
            while index and siblings[(index := index - 1)].name == "#text":
                del siblings[index]


def _units(node: _Node, path: tuple) -> Iterator[tuple[tuple, tuple[list[_Node], _Node]]]:
    """Each unit with its siblings, by the names of its place and by its source."""
    for child in node.children:
        if child.name in _UNITS:
            yield (*path, _key(child), child.said_in("source")), (node.children, child)
        else:
            yield from _units(child, (*path, _key(child)))


def _key(node: _Node) -> tuple[str, str | None]:
    if node.name in ("segment", "note"):
        return node.name, node.said_in("source") or node.content
    return node.name, next(filter(None, map(node.attributes.get, ["id", "original"])), None)


def _combined(old: _Node, new: _Node, rewriter: Rewriter) -> _Node:
    """The output's element, with what the input has added or changed."""
    if not old.end:
        return new
    if old.name in ("xliff", "file", "body", "group"):
        _merge(old, new, lambda one, other: _combined(one, other, rewriter))
    if old.name not in _UNITS:
        return old
    place, ours, theirs = f"unit {old.attributes.get('id')}", *map(_reviewed, (old, new))
    if old.said_in("source") == new.said_in("source") and (ours or not theirs):
        if theirs and theirs != ours:
            rewriter.warn(place, TWO_TRANSLATIONS)
        if old.said_in("target") or not new.said_in("target"):
            return old
    if old.said_in("target"):
        rewriter.outcomes[Outcome.REPLACED].append(place)
    # The notes still hold, and so do the segments that have not changed.
    keys = set(map(_key, new.children))
    old.children = [one for one in old.children if _key(one) in keys or one.name[:4] == "note"]
    _merge(new, old, lambda one, other: other if _holds(other) and not _reviewed(one) else one)
    return new


def _reviewed(node: _Node) -> str:
    """The text of the targets, unless one is marked as untranslated or as a machine's."""
    marked = [node, *node.all("segment"), *node.all("target")]
    states = {one.attributes.get(name) for one in marked for name in ("state", "subState")}
    is_draft = states & {*_UNTRANSLATED, _REVIEW_1["state"], _REVIEW_2["subState"]}
    return "" if is_draft else node.said_in("target")


def _holds(node: _Node) -> bool:
    return node.name == "notes" or (node.name == "segment" and bool(node.said_in("target")))


def _merge(node: _Node, other: _Node, combine: Callable[[_Node, _Node], _Node]) -> None:
    """Adds the other's children. Each element has the white space and comments before it along."""

    def runs(children: list[_Node]) -> list[list[_Node]]:
        ends = [index + 1 for index, child in enumerate(children) if child.name[0] != "#"]
        return [children[start:end] for start, end in itertools.pairwise([0, *ends, None])]

    *ours, rest = runs(node.children)
    both = merged(
        ours,
        runs(other.children)[:-1],
        lambda run: _key(run[-1]),
        lambda one, twin: [*one[:-1], combine(one[-1], twin[-1])],
    )
    node.children = [*itertools.chain(*both), *rest]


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


def _fill(segment: _Node, said: dict[str, str], drafts: set[str], rewriter: Rewriter) -> None:
    source, target = segment.child("seg-source") or segment.child("source"), segment.child("target")
    state = (target and target.attributes.get("state")) or said.get("state")
    place = f"unit {said.get('id')}"
    if not source or not source.content.strip() or said.get("translate") == "no":
        return
    is_finished = said.get("approved") == "yes" or state in _FINISHED
    existing = segment.said_in("target")
    if existing and (is_finished or state not in _UNTRANSLATED or existing not in drafts):
        rewriter.keep(existing, place)
    elif not is_prose(source.content) and all(map(_is_text, source.children)):
        rewriter.leave(source.content, place)
    elif not is_finished:
        keeps_space = (said | source.attributes).get("xml:space") == "preserve"
        pieces = list(_pieces(source, keeps_space))
        if (text := rewriter.translate_entry(pieces, place, tags.escape)) is not None:
            _set_target(segment, source, text)


def _set_target(segment: _Node, source: _Node, text: str) -> None:
    name = re.findall(r"<([^\s/>]*:)?", source.start)[0] + "target"
    if not (target := segment.child("target")):
        target = _Node("target", start=f"<{name}>")
        if "xml:space" in source.attributes:
            target.set({"xml:space": source.attributes["xml:space"]})
        index = segment.children.index(source)
        before = "".join(map(str, segment.children[:index]))
        indent = before[len(before.rstrip()) :]
        segment.children[index + 1 : index + 1] = [_Node("#other", start=indent), target]
    target.start, target.end = re.sub(r"\s*/>$", ">", target.start), target.end or f"</{name}>"
    target.children = [_Node("#other", start=text)]
    if segment.name == "segment":
        segment.set(_REVIEW_2)
    else:
        target.set(_REVIEW_1)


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
