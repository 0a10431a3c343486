"""Markdown: CommonMark with tables, footnotes, formulas, definition lists and admonitions.

markdown-it finds the prose. Only the paragraphs, headings and cells that change are replaced.
"""

import collections
import functools
import itertools
import re
import unicodedata
import urllib.parse
from collections.abc import Callable, Sequence

from markdown_it import MarkdownIt, rules_inline
from markdown_it.common.utils import unescapeAll
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins import admon, deflist, dollarmath, footnote

from tf_transformer.application.documents import html, tags
from tf_transformer.application.documents.pieces import Kind, Piece, raw, words
from tf_transformer.application.documents.rewriting import Rewriter

Rule = Callable[[StateInline, bool], bool]

_BLANKS = " \t\n"  # To Markdown, other spaces are text.
_DEEPEST = 100  # Blocks within blocks. A level of a list is two.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_FRONT_MATTER = re.compile(r"(---|\+\+\+)[ \t]*\r?\n(?!\s*\n).*?^(?:\1|\.\.\.)\s*?$", re.S | re.M)
# What site generators add to Markdown, and CommonMark takes for words.
_EXTENSIONS = {
    Kind.FIXED: re.compile(
        r"\A\[(?:![A-Za-z]+\][-+]?\s*|[ xX]\] |TOC\]$)"  # An alert, a task's box, the contents.
        r"|\A[#*+>-]+\xa0"  # It was meant to begin a block, but its space is the wrong one.
        r"|(?<![^\n]):{3,}.*\n?"  # The fence of a container.
        r"|\{[:#.][^{}\n]*+\}$"  # The id or classes of a block.
    ),
    # A link whose address is a template's tag, and may therefore have spaces.
    Kind.OPEN: re.compile(r"!?\[(?=[^\[\]]*+\]\(\{[{%][^()\n]*+\))"),
    Kind.CLOSE: re.compile(r"\]\(\{[{%][^()\n]*+\)"),
    Kind.ASIDE: re.compile(r"\[\^[^\]\s]{1,99}\]|(?<!\w):[a-z][\w+-]*+:(?!\w)|\{[:.][^{}\n]*+\}"),
    Kind.OBJECT: re.compile(
        r"\[\[[^\[\]\n]++\]\]"  # A wiki's link.
        r"|(?<![\w+])\+\+\w[\w+-]*\+\+"  # Keys to press.
        r"|\$\$[^$]++\$\$|(?<!\w)\$(?=\S)[^$`\n]++(?<=\S)\$(?!\w)"  # A formula.
    ),
}
# MDX has JavaScript among its paragraphs, and MkDocs and VitePress include files by a line.
_CODE = re.compile(
    r"""import (?:(?:\w+,? )?(?:\{[^{}]*\} |\* as \w+ )?from )?['"]"""
    r"|export (?:default |const |let |function |\{|\*)|-+8<-+|<<< "
)
_FRAGMENT = re.compile(r"""(?:\]\([^\s()#]*|\]: *[^\s#]*|href=["']?[^\s#]*)#([^\s)"'<>]+)""")
_SPECIAL = re.compile(r"\\(?![^\W_]| )|&(?=#?\w+;)")
_MARKUP = re.compile(
    r"[\\`*\[\]<|~$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])"
    r"|^[#>+=:-]|(?<=\d)[.)](?!\S)|!$"  # These begin a block or, before a link, an image.
)
_TITLE = re.compile(r"""(?<=\s)(["'])((?:(?!\1)[^\\]|\\.)*+)\1(?=\s*\)$)""")


def rewrite(source: str, rewriter: Rewriter) -> str:
    front_matter = _FRONT_MATTER.match(source)
    lines = _LINE.findall(source)
    starts = list(itertools.accumulate(map(len, lines), initial=0))
    done = front_matter.end() if front_matter else 0
    environment: dict = {}
    text = "\n" * source.count("\n", 0, done) + html.CODE_BLOCK.sub(_blanked, source[done:])
    tokens = _parser().parse(text, environment)
    if deep := next((one for one in tokens if one.level >= _DEEPEST - 1 and one.map), None):
        rewriter.refuse((deep.map or [0])[0] + 1, "lists or quotations are nested too deeply")
    prose = _Prose(rewriter, environment.get("references", {}))
    anchors = _anchors(source, tokens)
    parts = [source[:done]]
    for parent, token in itertools.pairwise([Token("", "", 0), *tokens]):
        if token.type not in ("inline", "html_block") or not token.map or not token.content.strip():
            continue
        is_cell, first = parent.type in ("th_open", "td_open"), token.map[0]
        written = token.content.strip(_BLANKS).replace("|", "\\|" if is_cell else "|").split("\n")
        if parent.type == "admonition_title_open" and f'"{token.content}"' not in lines[first]:
            continue  # The kind of admonition serves as its title.
        # The parser gives only the lines of a block. Its content ends each, except in a table.
        places = [
            (source.find if is_cell else source.rfind)(
                line.strip(_BLANKS), max(done, starts[number]), starts[number + 1]
            )
            for number, line in enumerate(written, first)
        ]
        if min(places) < 0:
            rewriter.warn(first + 1, "this text could not be located, so it is left untranslated.")
            continue
        start, end = places[0], places[-1] + len(written[-1].strip(_BLANKS))
        if (translated := prose.translate(token, first + 1)) is None:
            parts.append(source[done:end])
            done = end
            continue
        text = anchors.get(first, "") + translated
        if is_cell:
            text = text.replace("\\|", "|").replace("|", "\\|")
        elif len(places) > 1:
            margin = source[starts[first + len(places) - 1] : places[-1]]
            own = written[-1][: len(written[-1]) - len(written[-1].lstrip(_BLANKS))]
            text = text.replace("\n", "\n" + margin.removesuffix(own * (token.type != "inline")))
        parts += [source[done:start], text]
        done = end
    return "".join([*parts, source[done:]])


def _blanked(code: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", code[0])


def _anchors(source: str, tokens: Sequence[Token]) -> dict[int, str]:
    """By line, what keeps the links to a heading alive when its words, and so its name, change.

    Site generators agree only on the letters of that name, and on numbering the repeats.
    """

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text))).lower()

    explicit = set(re.findall(r"""(?:\{:? *#|\b(?:id|name)=["']?)([^\s"'}>]+)""", source))
    linked = collections.defaultdict(list)
    for name in sorted(set(map(urllib.parse.unquote, _FRAGMENT.findall(source))) - explicit):
        linked[letters(name)].append(f"{tags.with_attribute('<a>', 'id', name)}</a>")
    anchors, seen = {}, collections.Counter[str]()
    for parent, token in itertools.pairwise(tokens):
        if parent.type == "heading_open" and token.map:
            own = (one for one in token.children or [] if one.type.startswith(("text", "code")))
            name = letters("".join(one.content for one in own))
            anchors[token.map[0]] = "".join(linked.pop(f"{name}{seen[name] or ''}", []))
            seen[name] += 1
    return anchors


@functools.cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": _DEEPEST}).enable(["table", "strikethrough"])
    parser.use(admon.admon_plugin).use(deflist.deflist_plugin).use(dollarmath.dollarmath_plugin)
    parser.use(footnote.footnote_plugin, inline=False, move_to_end=False)
    parser.disable(["text_join", "math_inline", "footnote_ref"])
    parser.inline.ruler.after("text", "extension", _extension)
    for name in ("link", "image", "autolink", "backticks", "escape"):
        rule = getattr(rules_inline, name.removesuffix("s"))
        parser.inline.ruler.at(name, functools.partial(_noting_source, rule))
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # Nothing is shown.
    return parser


def _extension(state: StateInline, silent: bool) -> bool:
    for kind, pattern in [*_EXTENSIONS.items(), (None, html.TEMPLATE)]:
        match = pattern.match(state.src, state.pos, state.posMax)
        if match and not (match[0].endswith("]]") and state.src.startswith("(", match.end())):
            if not silent:
                piece = Piece(kind, match[0]) if kind else html.template_piece(match[0])
                state.push("extension", "extension", 0).meta = {"piece": piece}
            state.pos = match.end()
            return True
    return False


def _noting_source(rule: Rule, state: StateInline, silent: bool) -> bool:
    """Runs an inline rule, and notes on its last token what it read, which the parser does not."""
    start, count = state.pos, len(state.tokens)
    matched = rule(state, silent)
    if matched and len(state.tokens) > count:
        meta = state.tokens[-1].meta
        meta["source"] = state.src[start : state.pos]
        if rule in (rules_inline.link, rules_inline.image):
            label = state.src.index("[", start)
            label_end = state.md.helpers.parseLinkLabel(state, label)
            meta["label"] = state.src[label + 1 : label_end]
            meta["target"] = state.src[label_end + 1 : state.pos]
    return matched


class _Prose:
    """Translates one document's blocks, in their order."""

    def __init__(self, rewriter: Rewriter, references: dict) -> None:
        self._rewriter = rewriter
        self._references = references
        self._html = html.Reader(rewriter)

    def translate(self, token: Token, line: int) -> str | None:
        """The block's new content, or None if it stays as it is."""
        content = token.content.strip(_BLANKS)
        if token.type == "html_block":
            pieces = self._html.pieces(content, line)
            text = raw(self._rewriter.translate(pieces, line, tags.escape))
            return None if text == content else text
        if _CODE.match(content):
            self._rewriter.leave(content, line)
            return None
        with self._html.paragraph():
            pieces = self._rewriter.translate(self._pieces(token, line), line, _escape_specials)
        if raw(pieces) == content:
            return None
        # Escapes make a file hard to read, so they are added only if the structure needs them.
        source = self._rendered(content)
        for text in raw(pieces), _escaped(pieces):
            if (rendered := self._rendered(text)) == source:
                return None
            if _structure(rendered) == _structure(source):
                return text
        self._rewriter.warn(line, "the translation is not valid Markdown, so the source is kept.")
        return None

    def _rendered(self, content: str) -> str:
        """As a block and inside one, since a heading or a cell is only the latter."""
        environment = {"references": collections.ChainMap({}, self._references)}
        text = _parser().render(content, environment) + _parser().renderInline(content, environment)
        return re.sub(r"\s+", " ", text)

    def _pieces(self, parent: Token, line: int) -> list[Piece]:
        pieces: list[Piece] = []
        for token in parent.children or []:
            if token.type == "html_inline":
                pieces += self._html.pieces(token.content, line)
            elif token.type == "extension":
                pieces.append(token.meta["piece"])
            elif token.type == "hardbreak":
                pieces.append(Piece(Kind.FIXED, token.meta.get("source", "  \n")))
            elif token.type == "image":
                alt = raw(self._rewriter.translate(self._pieces(token, line), line, _escape))
                pieces.append(Piece(Kind.OBJECT, f"![{alt}]{self._target(token, line)}"))
            elif token.type == "link_close" and token.info == "auto":
                pieces[_last_opening(pieces) :] = [Piece(Kind.OBJECT, token.meta["source"])]
            elif token.type == "link_close":
                pieces.append(Piece(Kind.CLOSE, f"]{self._target(token, line)}", token.tag))
            elif token.nesting:  # The start of a link, or either end of an emphasis.
                kind = Kind.OPEN if token.nesting > 0 else Kind.CLOSE
                pieces.append(Piece(kind, token.markup or "[", token.tag))
            elif token.type == "code_inline":
                pieces.append(Piece(Kind.OBJECT, token.meta["source"]))
            else:
                pieces += self._words(token, line)
        return pieces

    def _words(self, token: Token, line: int) -> list[Piece]:
        if token.type == "text":
            pieces = words(token.content)
        elif token.type == "softbreak":
            pieces = [Piece(Kind.WORDS, "\n", " ")]
        else:  # An entity, or a character after a backslash.
            pieces = [Piece(Kind.WORDS, token.markup, token.content)]
        is_read = self._html.is_read(token.content)
        return pieces if is_read else [self._html.unread(raw(pieces), line)]

    def _target(self, token: Token, line: int) -> str:
        """What follows a link's words. If they also named its reference, that name is added."""
        label, target = token.meta["label"], token.meta["target"]
        if target in ("", "[]") and re.search(r"[^\W\d]", re.sub("`.*?`", "", label)):
            return f"[{label}]"
        if (title := _TITLE.search(target)) and self._html.is_read(target):
            quote, old = title[1], unescapeAll(title[2])
            if (new := raw(self._rewriter.translate(words(old), line, str))) != old:
                new = _escape_specials(new).replace(quote, f"\\{quote}")
                return target[: title.start(2)] + new + target[title.end(2) :]
        return target


def _last_opening(pieces: Sequence[Piece]) -> int:
    return next(place for place in reversed(range(len(pieces))) if pieces[place].kind is Kind.OPEN)


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _escape_specials(text: str) -> str:
    """Escapes only what would be read as an escape or an entity."""
    return _SPECIAL.sub(r"\\\g<0>", text)


def _escaped(pieces: Sequence[Piece]) -> str:
    """With every character of markup escaped, and emphasis as HTML, which is valid anywhere."""
    parts = []
    for is_words, run in itertools.groupby(pieces, lambda piece: piece.kind is Kind.WORDS):
        if is_words:
            parts.append(_escape("".join(piece.text for piece in run)))
            continue
        for piece in run:
            is_emphasis = piece.kind in (Kind.OPEN, Kind.CLOSE) and not piece.raw.strip("*_~")
            slash = "/" * (piece.kind is Kind.CLOSE)
            parts.append(f"<{slash}{piece.text}>" if is_emphasis else piece.raw)
    return "".join(parts)


def _structure(rendered: str) -> list[str]:
    return sorted(re.findall(r"<[^\s>]+", rendered))
