"""HTML, as a whole page or a fragment.

Python's own parser is used because it tells where each tag is. lxml would write the page anew.
"""

import collections
import contextlib
import html.parser
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tf_transformer.application.documents import tags
from tf_transformer.application.documents.pieces import Kind, Piece, raw, words
from tf_transformer.application.documents.rewriting import Rewriter
from tf_transformer.text import languages

# The tags of Jinja, Liquid, Hugo, Vue and their like.
TEMPLATE = re.compile(r"(\{\{\{?[^{}]*+\}?\}\}|\{%[^{}]*+(?<=%)\}|\{#[^{}]*+(?<=#)\})")

# Their blocks of code, which begin with a line of their own.
_OPENING = r"\{(?:\{[<%]|%-?) *+"
CODE_BLOCK = re.compile(
    rf"(?ms)^[ \t>]*+{_OPENING}(highlight|code(?:block)?|mermaid|katex|math|plantuml)[\s>%]"
    rf"(?:(?!{_OPENING}\1).)*?{_OPENING}(?:/ ?|end)\1[^{{}}]*+\}}\}}?"
)

_BLOCK = re.compile(
    "address|article|aside|audio|base|blockquote|body|canvas|caption|center|col|colgroup|datalist|"
    "dd|details|dialog|div|dl|dt|fieldset|figcaption|figure|footer|form|frame|frameset|h[1-6]|head|"
    "header|hgroup|hr|html|iframe|legend|li|link|main|menu|meta|nav|noscript|object|ol|optgroup|"
    "option|p|pre|section|select|source|summary|table|tbody|td|template|tfoot|th|thead|title|tr|"
    "track|ul|video"
)
_VOID = re.compile("area|base|br|col|embed|frame|hr|img|input|link|meta|param|source|track|wbr")
_CODE = ("code", "kbd", "math", "pre", "samp", "svg", "tt", "var")
_UNPARSED = ("script", "style", "textarea", "xmp")  # No tag counts inside these.
# The open elements that a start tag ends, besides the paragraph that any block ends.
_ENDS = {
    "li": {"li"},
    "dt": {"dt", "dd"},
    "dd": {"dt", "dd"},
    "option": {"option"},
    "td": {"td", "th"},
    "th": {"td", "th"},
    "tr": {"td", "th", "tr"},
    "body": {"head"},
}
_READ_ATTRIBUTES = ("alt", "title", "placeholder", "aria-label", "aria-description")
_READ_META = re.compile("(og:|twitter:)?(title|description|keywords|image:alt)")
_RIGHT_TO_LEFT = ("Arab", "Hebr", "Thaa", "Syrc", "Nkoo", "Adlm")
_ICON = re.compile(r"\b(?:icon|symbol)s?\b")
_LANGUAGE = re.compile(r"[A-Za-z]{2,3}(?:[-_]\w+)*")  # And not a template's variable.
_CUT_SHORT = re.compile("<[a-zA-Z/!?]")


def rewrite(source: str, rewriter: Rewriter) -> str:
    pieces = Reader(rewriter, refuse_damage=True).pieces(source, 1)
    return raw(rewriter.translate(pieces, 1, tags.escape))


def template_piece(tag: str) -> Piece:
    """A template's variable stands for a word. Its logic, such as `{% if %}`, must not move."""
    is_logic = re.match(r"\{[%#]|\{\{[-~ ]*(?:[#/^!<%]|(?:if|else|end|range|with)\b)", tag)
    return Piece(Kind.FIXED if is_logic else Kind.OBJECT, tag)


def _with_templates(text: str, read: Callable[[str], list[Piece]]) -> list[Piece]:
    pieces = []
    for index, part in enumerate(TEMPLATE.split(text)):
        pieces += [template_piece(part)] if index % 2 else read(part)
    return pieces


class _Token(NamedTuple):
    kind: str  # "start", "empty", "end", "text", "other", or "unfinished" for a cut-off tag.
    line: int
    column: int
    name: str = ""
    attributes: dict[str, str] = {}


class _Element(NamedTuple):
    name: str
    translate: bool = True  # What `translate` and `lang` say, here or further out.
    is_code: bool = False
    is_icon: bool = False  # Icon fonts draw a picture for a name, such as "delete".


class _Tokenizer(html.parser.HTMLParser):
    CDATA_CONTENT_ELEMENTS = _UNPARSED  # type: ignore[misc]

    def __init__(self) -> None:
        super().__init__()
        self.tokens = [_Token("other", 1, 0)]

    def handle_starttag(self, tag: str, attrs: list, kind: str = "start") -> None:
        attributes = {name: value or "" for name, value in reversed(attrs)}
        self.tokens.append(_Token(kind, *self.getpos(), tag, attributes))

    def handle_startendtag(self, tag: str, attrs: list) -> None:
        self.handle_starttag(tag, attrs, "empty")

    def handle_endtag(self, tag: str) -> None:
        self.tokens.append(_Token("end", *self.getpos(), tag))

    def handle_data(self, data: str) -> None:
        if self.tokens[-1].kind != "text":
            self.tokens.append(_Token("text", *self.getpos()))

    def handle_comment(self, data: str) -> None:
        self.tokens.append(_Token("other", *self.getpos()))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def _tokens(source: str) -> Iterator[tuple[_Token, str]]:
    """Each token with its source."""
    tokenizer = _Tokenizer()
    # Without `close`, which takes quadratic time on unfinished tags, the rest stays unread. The
    # parser fails on a "<![" that it does not know, which a browser reads as a comment.
    hidden = CODE_BLOCK.sub(lambda code: f"<?{re.sub('.', ' ', code[0][2:-1])}>", source)
    tokenizer.feed(re.sub(r"<!\[(?!CDATA\[)", "<!?", hidden))
    starts = list(itertools.accumulate((len(one) + 1 for one in source.split("\n")), initial=0))
    line, column = tokenizer.getpos()
    if _CUT_SHORT.match(source, starts[line - 1] + column):
        tokenizer.tokens.append(_Token("unfinished", line, column))
    else:
        tokenizer.handle_data("")
    offsets = [starts[token.line - 1] + token.column for token in tokenizer.tokens]
    for token, start, end in zip(tokenizer.tokens, offsets, [*offsets[1:], None], strict=True):
        if written := source[start:end]:
            yield token, written


class Reader:
    """Reads HTML into pieces, and translates its attributes. Elements stay open between calls."""

    def __init__(self, rewriter: Rewriter, refuse_damage: bool = False) -> None:
        self._rewriter = rewriter
        self._refuse_damage = refuse_damage
        self._open = [_Element("")]
        self._counts: collections.Counter[str] = collections.Counter()
        self._language = rewriter.source_lang

    def is_read(self, text: str) -> bool:
        """Whether these words at this point are to be translated."""
        element = self._open[-1]
        if element.is_icon and re.fullmatch(r"\s*[a-z\d_-]+\s*", text):
            return False
        return element.translate and not element.is_code and element.name not in _UNPARSED

    def unread(self, text: str, line: int) -> Piece:
        if self._open[-1].is_icon:
            self._rewriter.leave(text, line)
        is_picture = self._counts["svg"] or self._open[-1].is_icon
        return Piece(Kind.ASIDE if is_picture else Kind.OBJECT, text)

    @contextlib.contextmanager
    def paragraph(self) -> Iterator[None]:
        """Closes, at the end of a paragraph of Markdown, what it has left open."""
        depth = len(self._open)
        yield
        while len(self._open) > depth:
            self._close()

    def pieces(self, source: str, first_line: int) -> list[Piece]:
        pieces = []
        for token, written in _tokens(source):
            line = first_line + token.line - 1
            if token.kind == "text" and self.is_read(written):
                pieces += _with_templates(written, tags.words_with_entities)
            elif token.kind == "text":
                pieces.append(self.unread(written, line))
            elif token.kind in ("start", "empty"):
                pieces.append(self._start(token, written, line))
            elif token.kind == "end":
                pieces.append(self._end(token.name, written))
            elif token.kind == "unfinished" and self._refuse_damage:
                self._rewriter.refuse(line, "a tag or comment begins here and never ends")
            else:
                pieces.append(Piece(Kind.ASIDE if written[:4] == "<!--" else Kind.FIXED, written))
        if self._refuse_damage and self._open[-1].name in _UNPARSED:
            self._rewriter.refuse(line, f"the file ends inside <{self._open[-1].name}>")
        return pieces

    def _start(self, token: _Token, tag: str, line: int) -> Piece:
        name, attributes = token.name, token.attributes
        while (last := self._open[-1].name) in _ENDS.get(name, ()) or (
            last == "p" and self._is_block(name)
        ):
            self._close()
        element = self._element(name, attributes)
        if name in ("html", "body") and _LANGUAGE.fullmatch(self._language or ""):
            self._rewriter.check_language(self._language, "source")
        if element.translate and not self._open[-1].is_code:
            tag = self._with_language(tag, name, attributes)
            for key in filter(attributes.get, _read_attributes(name, attributes)):
                pieces = _with_templates(attributes[key], words)
                text = raw(self._rewriter.translate(pieces, f"line {line}, {key}", str))
                tag = tag if text == attributes[key] else tags.with_attribute(tag, key, text)
        is_empty = _VOID.fullmatch(name) or token.kind == "empty"
        if not is_empty:
            self._open.append(element)
            self._counts[name] += 1
        if self._is_block(name):
            return Piece(Kind.FIXED, tag)
        if is_empty:
            return Piece({"br": Kind.BREAK, "input": Kind.FIXED}.get(name, Kind.ASIDE), tag)
        return Piece(Kind.OPEN, tag, name)

    def _end(self, name: str, tag: str) -> Piece:
        if self._counts[name]:
            while self._close() != name:
                pass
        return Piece(Kind.FIXED if self._is_block(name) else Kind.CLOSE, tag, name)

    def _is_block(self, name: str) -> bool:
        """The <title> of an icon does not divide the sentence around the icon."""
        return bool(_BLOCK.fullmatch(name)) and not self._counts["svg"]

    def _close(self) -> str:
        name = self._open.pop().name
        self._counts[name] -= 1
        return name

    def _element(self, name: str, attributes: dict[str, str]) -> _Element:
        parent = self._open[-1]
        translate, is_code = parent.translate, parent.is_code or name in _CODE
        if language := attributes.get("lang") or attributes.get("xml:lang"):
            if name in ("html", "body"):
                self._language = language
            elif _differ(language, self._language):
                translate = False  # A quotation in another language, or a link to its page.
        said = attributes.get("translate", "inherit").lower()
        if said == "no" or "notranslate" in attributes.get("class", "").split():
            translate = False
        elif said in ("yes", ""):
            translate, is_code = True, False
        is_icon = _ICON.search(f"{name} {attributes.get('class')}")
        return _Element(name, translate, is_code, bool(is_icon))

    def _with_language(self, tag: str, name: str, attributes: dict[str, str]) -> str:
        if not (target := self._rewriter.target_lang):
            return tag
        for key in ("lang", "xml:lang"):
            if key in attributes or (key, name) == ("lang", "html"):
                tag = tags.with_attribute(tag, key, target)
        direction = "rtl" if languages.script(target) in _RIGHT_TO_LEFT else "ltr"
        if name == "html" and attributes.get("dir", "ltr").lower() not in (direction, "auto"):
            tag = tags.with_attribute(tag, "dir", direction)
        return tag


def _differ(language: str | None, other: str | None) -> bool:
    return bool(language and other and languages.base(language) != languages.base(other))


def _read_attributes(name: str, attributes: dict[str, str]) -> tuple[str, ...]:
    """The attributes that a visitor reads or hears."""
    if name == "meta":
        about = attributes.get("name") or attributes.get("property", "")
        return ("content",) if _READ_META.fullmatch(about.lower()) else ()
    if name in ("link", "style"):
        return ()
    if name in ("option", "optgroup", "track"):
        return (*_READ_ATTRIBUTES, "label")
    is_button = attributes.get("type", "").lower() in ("button", "reset", "submit")
    if name == "input" and is_button and "name" not in attributes:  # A form would send its value.
        return (*_READ_ATTRIBUTES, "value")
    return _READ_ATTRIBUTES
