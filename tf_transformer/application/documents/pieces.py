"""What every format is read into: words, and the markup between them.

Put end to end, the `raw` of a document's pieces is the document, so what is not replaced stays as
it was written. `texts_in` finds the runs of pieces that are translated together.
"""

import enum
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex


class Kind(enum.Enum):
    """The part that a piece has in its sentence."""

    WORDS = enum.auto()
    OBJECT = enum.auto()  # It stands for a word, as a piece of code or a variable does.
    ASIDE = enum.auto()  # It has no part, as a comment or a footnote's mark has none.
    OPEN = enum.auto()  # These two enclose some words, as a link does.
    CLOSE = enum.auto()
    WRAP = enum.auto()  # A line break inside a sentence.
    BREAK = enum.auto()  # A line break, which is a WRAP if the sentence runs on, and else FIXED.
    FIXED = enum.auto()  # No sentence runs across it.


class Piece(NamedTuple):
    """Some words, or one item of markup."""

    kind: Kind
    raw: str  # As the document writes it.
    text: str = ""  # What a reader reads, or the name that an OPEN shares with its CLOSE.


class Pair(NamedTuple):
    """An OPEN and its CLOSE, with what is between them."""

    opening: Piece
    inside: list["Piece | Pair"]
    closing: Piece


Node = Piece | Pair

_DEEPEST = 32  # Pairs within pairs.
_LETTER = regex.compile(r"\p{L}")
_NAME = regex.compile(r"(?:[#@]|https?://|www\.)\S*[\w/](?<!://)")  # A hashtag, handle or address.
_STOP = regex.compile(r"(?r)[\p{Sentence_Terminal}:…][\"'\p{Pi}\p{Pf}\p{Pe}]*\s*$")
_SMALL_WORD = regex.compile(r"\s*+\p{Ll}[\p{L}\p{M}'’-]*+[,;.!?]?(?!\S)")
_PLURAL_OR_SELECT = regex.compile(r"\{\s*+\w++\s*+,\s*+(?:plural|select|selectordinal)\s*+,")
# A line break, a tab, or a gap between columns. Two spaces after a stop are only a typist's habit.
_LAYOUT = regex.compile(r"((?<!\s)\s*?[\t\n\r\v\f\u2028\u2029]\s*+| {3,}+|(?<![.!?]) {2}+)")
# Messages hold a terminal's colours and, if Sphinx has extracted them, reStructuredText.
_ROLE = r"(?::[\w.+-]++)++:"
_IN_MESSAGES = regex.compile(
    rf"""(?P<CLOSE> \x1b\[0?m ) | (?P<OPEN> \x1b\[[\d;]++m )
    | (?P<ASIDE> \x1b\[[\d;?]*+[A-Za-z] | [\0-\x08\x0e-\x1f\ud800-\udfff]++ | \ ?\[[\w\#*]++\]_\b )
    | (?<![\w`]) (?:
        (?P<link> (?:{_ROLE}|(?=`[^`]++`_)) ` ) (?P<title> [^`<>]+? ) (?P<target> \ <[^`<>]++>`_*+ )
      | (?P<OBJECT> {_ROLE}`[^`]++` | ``[^`]++`` | `[^`]++`_++ | \|\w[\w.-]*+\|_*+(?![\w{{%]) ) )
    """,
    regex.VERBOSE,
)
_FULL_LINE = 55  # Characters. A line this long was wrapped, whatever word begins the next.


def words(text: str) -> list[Piece]:
    """The pieces of text that has no markup. The white space at each end is a piece of its own."""
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    parts = [text[:start], text[start:end], text[end:]] if end else [text]
    return [Piece(Kind.WORDS, part, part) for part in parts if part]


def message(text: str) -> list[Piece]:
    """The pieces of a program's message, in which line breaks, tabs and columns matter."""
    if is_plural_or_select(text):
        return words(text)
    parts = _LAYOUT.split(text)
    pieces = _with_markup(parts[0])
    for before, gap, after in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        kind = Kind.BREAK if gap.strip(" ") in ("\n", "\r\n") and gap[-1] == "\n" else Kind.FIXED
        is_full = len(before) >= _FULL_LINE and not ends_sentence(before)
        if kind is Kind.BREAK and is_full and after[:1].isalpha():
            kind = Kind.WRAP
        pieces += [Piece(kind, gap), *_with_markup(after)]
    return pieces


def _with_markup(text: str) -> list[Piece]:
    pieces, done = [], 0
    for found in _IN_MESSAGES.finditer(text):
        pieces += words(text[done : found.start()])
        if found["link"]:
            opening, closing = Piece(Kind.OPEN, found["link"]), Piece(Kind.CLOSE, found["target"])
            pieces += [opening, *words(found["title"]), closing]
        else:
            pieces.append(Piece(Kind[found.lastgroup or ""], found[0]))
        done = found.end()
    return pieces + words(text[done:])


def is_plural_or_select(text: str) -> bool:
    """Whether this is an ICU message with branches, which must reach the translator whole."""
    return bool(_PLURAL_OR_SELECT.search(text))


def ends_sentence(text: str) -> bool:
    return bool(_STOP.match(text))


def raw(pieces: Iterable[Piece]) -> str:
    return "".join(piece.raw for piece in pieces)


def flatten(nodes: Iterable[Node]) -> Iterator[Piece]:
    for node in nodes:
        if isinstance(node, Pair):
            yield from (node.opening, *flatten(node.inside), node.closing)
        else:
            yield node


def texts_in(pieces: Sequence[Piece]) -> Iterator[Piece | list[Node]]:
    """In order, each piece that stays as it is, and a list for each text to translate."""
    for is_fixed, run in itertools.groupby(_paired(_settled(pieces)), _is_fixed):
        nodes = list(run)
        yield from flatten(nodes) if is_fixed else _texts(nodes)


def _settled(pieces: Sequence[Piece]) -> list[Piece]:
    """Makes each BREAK a WRAP or FIXED, and gives it the white space on both sides."""
    settled: list[Piece] = []
    for index, piece in enumerate(pieces):
        if piece.kind is Kind.BREAK:
            before = _nearest(pieces, range(index - 1, -1, -1))
            after = _nearest(pieces, range(index + 1, len(pieces)))
            runs_on = before and not ends_sentence(before) and _SMALL_WORD.match(after)
            piece = Piece(Kind.WRAP if runs_on else Kind.FIXED, piece.raw)
        if settled and (
            (piece.kind is Kind.WRAP and _is_blank(settled[-1]))
            or (settled[-1].kind is Kind.WRAP and _is_blank(piece))
        ):
            piece = Piece(Kind.WRAP, settled.pop().raw + piece.raw)
        settled.append(piece)
    return settled


def _nearest(pieces: Sequence[Piece], places: range) -> str:
    """The first words at these places that are on the same line."""
    for piece in map(pieces.__getitem__, places):
        if piece.kind in (Kind.BREAK, Kind.WRAP, Kind.FIXED):
            break
        if piece.kind is Kind.OBJECT:
            return "X"
        if piece.kind is Kind.WORDS and not _is_blank(piece):
            return piece.text
    return ""


def _paired(pieces: Sequence[Piece]) -> list[Node]:
    """Makes pairs. Markup that has no partner in its own text is FIXED, since it must not move."""
    nodes: list[Node] = []
    waiting: list[tuple[int, Piece]] = []  # Each OPEN without a CLOSE so far, and its place.
    for piece in pieces:
        if piece.kind is Kind.CLOSE and waiting and waiting[-1][1].text == piece.text:
            start, opening = waiting.pop()
            before, inside = nodes[start - 1] if start else None, nodes[start + 1 :]
            if isinstance(before, Piece) and _ends_with_a_sign(before):  # As in "#<b>cats</b>".
                name = Piece(Kind.OBJECT, before.raw[-1] + raw([opening, *flatten(inside), piece]))
                nodes[start - 1 :] = [*words(before.raw[:-1]), name]
            else:
                nodes[start:] = [_pair(opening, inside, piece)]
        elif piece.kind is Kind.OPEN and len(waiting) < _DEEPEST:
            waiting.append((len(nodes), piece))
            nodes.append(piece)
        else:
            nodes.append(piece)
            if _is_fixed(piece):
                waiting.clear()
    return nodes


def _pair(opening: Piece, inside: list[Node], closing: Piece) -> Node:
    """A pair around no words, such as an icon, a piece of code or a handle, becomes one piece."""
    text = "".join(piece.text for piece in flatten(inside) if piece.kind is Kind.WORDS)
    if any(map(_has_letters, inside)) and not _NAME.fullmatch(text):
        return Pair(opening, inside, closing)
    whole = raw([opening, *flatten(inside), closing])
    if all(map(_is_margin, inside)):
        return Piece(Kind.ASIDE, whole, " " * any(map(_is_blank, inside)))
    return Piece(Kind.OBJECT, whole)


def _texts(nodes: list[Node]) -> Iterator[Piece | list[Node]]:
    """Keeps from the model the markup around a text, and divides a row of links or buttons."""
    pairs = [node for node in nodes if isinstance(node, Pair)]
    loose = [node for node in nodes if isinstance(node, Piece)]
    one_sentence = any(_first_character(pair).islower() for pair in pairs[1:])
    has_object = any(piece.kind is Kind.OBJECT for piece in loose)
    if any(map(_has_letters, loose)) or one_sentence or (len(pairs) == 1 and has_object):
        places = [index for index, node in enumerate(nodes) if not _is_margin(node)]
        yield from flatten(nodes[: places[0]])
        yield nodes[places[0] : places[-1] + 1]
        yield from flatten(nodes[places[-1] + 1 :])
        return
    for node in nodes:
        if isinstance(node, Pair):
            yield from (node.opening, *_texts(node.inside), node.closing)
        else:
            yield node


def _first_character(pair: Pair) -> str:
    return next(piece for piece in flatten([pair]) if _has_letters(piece)).text[0]


def _ends_with_a_sign(piece: Piece) -> bool:
    is_plain = piece.kind is Kind.WORDS and piece.raw == piece.text
    return is_plain and piece.text[-2:].lstrip(" (") in ("#", "@")


def _is_fixed(node: Node) -> bool:
    return isinstance(node, Piece) and node.kind in (Kind.FIXED, Kind.OPEN, Kind.CLOSE)


def _is_blank(node: Node) -> bool:
    return isinstance(node, Piece) and node.kind is Kind.WORDS and not node.text.strip()


def _is_margin(node: Node) -> bool:
    return _is_blank(node) or (isinstance(node, Piece) and node.kind in (Kind.ASIDE, Kind.WRAP))


def _has_letters(node: Node) -> bool:
    return isinstance(node, Pair) or (node.kind is Kind.WORDS and bool(_LETTER.search(node.text)))
