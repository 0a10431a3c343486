"""One text as a line for the translator, and the way back from its answer.

Markup travels as short tags: `<g1>…</g1>` for a pair, `{x1}` for what stands for a word, and
`<x1/>` for the rest. Only these become markup again. All else in an answer is words.
"""

import bisect
import collections
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import regex

from tf_transformer.application.documents.pieces import Kind, Node, Pair, Piece, flatten
from tf_transformer.application.protection import syntax
from tf_transformer.text.lines import clean

Escape = Callable[[str], str]  # Writes words in a format, so that they are not taken for markup.

_TAG = re.compile(r"(</?g\d+>|<x\d+/>|\{x\d+\})")
_LONGEST_SHOWN = 40  # Characters of a piece of markup, in a warning.
_SPACES = re.compile(r"[ \t\r\n]+")
_END_OF_A_WORD = regex.compile(r"[\p{LC}\d.,;!?]")
_NOT_IN_XML = re.compile("[\ufffe\uffff]")
_UNSPACED = r"[\p{Line_Break=ID}\p{Line_Break=SA}\p{Line_Break=CJ}]"
_PLACE_TO_WRAP = regex.compile(
    rf"<[^<>]*>|\{{[^{{}}]*\}}|(?P<gap> +|(?<={_UNSPACED}|[、。，])(?=\p{{L}})(?={_UNSPACED}))"
)
_UNNAMED = re.compile(r"%[-+#0 ,.\d*]*[A-Za-z@]{1,3}")  # It takes printf's next argument.


class Unusable(Exception):
    """An answer that would damage the document. The message says how."""


class Line:
    """`text` is what the translator is given, and `pieces` reads its answer."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.source = list(flatten(nodes))
        words = "".join(piece.text for piece in self.source if piece.kind is Kind.WORDS)
        taken = set(re.findall(r"[gx](\d+)", words))  # The words may look like our tags.
        self._numbers = (number for number in itertools.count(1) if str(number) not in taken)
        self._markup: dict[str, Piece] = {}
        self._parents: dict[str, str] = {}  # The opening tag around each opening tag.
        self._wraps: list[tuple[int, Piece]] = []  # Each with the number of parts before it.
        self._parts: list[str] = []
        self._add(nodes, "")
        self.text = _SPACES.sub(" ", "".join(self._parts))

    def pieces(self, answer: str, escape: Escape | None) -> list[Piece]:
        """The pieces that replace the text. A format without an `escape` takes no new tags."""
        source, answer = clean(self.text), clean(_NOT_IN_XML.sub("", answer))
        if _bare_words(answer) == _bare_words(source):
            return self.source  # Words that have not changed keep their layout and their markup.
        self._check_markup(answer)
        _check_syntax(source, answer, is_escaped=escape is not None)
        write = self._writer(escape or str)
        pieces = []
        for line, wrap in self._wrapped(answer):
            for part in filter(None, _TAG.split(line)):
                pieces.append(self._markup.get(part) or Piece(Kind.WORDS, write(part), part))
            pieces += [wrap] if wrap else []
        return pieces

    def spelled_out(self, warning: str) -> str:
        """With the document's own markup in the place of our tags."""
        shown = {tag: piece.raw[:_LONGEST_SHOWN] for tag, piece in self._markup.items()}
        return _SPACES.sub(" ", _TAG.sub(lambda tag: shown.get(tag[0], tag[0]), warning))

    def _add(self, nodes: Sequence[Node], parent: str) -> None:
        for node, following in itertools.zip_longest(nodes, nodes[1:]):
            if isinstance(node, Pair):
                number = next(self._numbers)
                self._add_tag(opening := f"<g{number}>", node.opening)
                self._parents[opening] = parent
                self._add(node.inside, opening)
                self._add_tag(f"</g{number}>", node.closing)
            elif node.kind is Kind.WORDS:
                self._parts.append(node.text)
            elif node.kind is Kind.WRAP:
                self._wraps.append((len(self._parts), node))
                self._parts.append(" ")
            else:
                # What clings to a word, as a footnote's number does, is no word itself.
                before = self._parts[-1][-1:] if self._parts else ""
                after = following.text[:1] if isinstance(following, Piece) else ""
                clings = _END_OF_A_WORD.match(before) or after.islower() or after.isupper()
                form = "{{x{}}}" if node.kind is Kind.OBJECT and not clings else "<x{}/>"
                self._add_tag(form.format(next(self._numbers)), node)
                self._parts.append(node.text)

    def _add_tag(self, tag: str, piece: Piece) -> None:
        self._markup[tag] = piece
        self._parts.append(tag)

    def _check_markup(self, answer: str) -> None:
        tags = [tag for tag in _TAG.findall(answer) if tag in self._markup]
        if sorted(tags) != sorted(self._markup):
            raise Unusable("the translation lost or repeated some of the markup")
        enclosing = [""]
        for tag in tags:
            if tag in self._parents:
                is_in_place = self._parents[tag] == enclosing[-1]
                enclosing.append(tag)
            else:
                is_in_place = tag[1] != "/" or enclosing.pop() == tag.replace("/", "")
            if not is_in_place:
                raise Unusable("the translation has its markup in the wrong order")
        if re.search(r"<(g\d+)> *</\1>", answer) or not _TAG.sub("", answer).strip():
            raise Unusable("the translation has no words, or none inside some of its markup")

    def _writer(self, escape: Escape) -> Escape:
        """Spells a character as the source did, if that always wrote it as an entity or so."""
        source = [piece for piece in self.source if piece.kind is Kind.WORDS]
        plain = set(" ".join(piece.text for piece in source if piece.raw == piece.text) + " ")
        spelled = {one.text: one.raw for one in source if len(one.text) == 1}
        spelled = {character: spelled[character] for character in spelled.keys() - plain}

        def write(words: str) -> str:
            runs = ("".join(run) for _, run in itertools.groupby(words, spelled.__contains__))
            return "".join(
                "".join(map(spelled.__getitem__, run)) if run[0] in spelled else escape(run)
                for run in runs
            )

        return write

    def _wrapped(self, answer: str) -> Iterator[tuple[str, Piece | None]]:
        """Cuts the answer into lines in the source's proportions, each with the wrap after it."""
        if not self._wraps:
            yield answer, None
            return
        # A wrap that is markup, such as the start of the next subtitle, stays out of pairs.
        gaps = self._gaps(answer, in_pairs=all(wrap.raw.isspace() for _, wrap in self._wraps))
        offsets = list(itertools.accumulate(map(len, self._parts), initial=0))
        wraps = self._wraps
        if len(wraps) > len(gaps):
            wraps = [(place, wrap) for place, wrap in wraps if not wrap.raw.isspace()]
            gaps += [(len(answer), len(answer))] * (len(wraps) - len(gaps))
        midpoints = [(one[0] + other[0]) / 2 for one, other in itertools.pairwise(gaps)]
        chosen, start = -1, 0
        for count, (place, wrap) in enumerate(wraps):
            nearest = bisect.bisect(midpoints, len(answer) * offsets[place] / offsets[-1])
            chosen = min(max(nearest, chosen + 1), len(gaps) - len(wraps) + count)
            yield answer[start : gaps[chosen][0]], wrap
            start = gaps[chosen][1]
        yield answer[start:], None

    def _gaps(self, answer: str, in_pairs: bool) -> list[tuple[int, int]]:
        gaps, depth = [], 0
        for match in _PLACE_TO_WRAP.finditer(answer):
            if piece := self._markup.get(match[0]):
                depth += (piece.kind is Kind.OPEN) - (piece.kind is Kind.CLOSE)
            elif match["gap"] is not None and (in_pairs or not depth):
                gaps.append(match.span())
        return gaps


def _bare_words(line: str) -> list[str]:
    return re.sub(r"</?\w[^<>]*>", "", line).split()


def _check_syntax(source: str, answer: str, is_escaped: bool) -> None:
    """Placeholders and tags among the words are not the format's, but some program reads them."""
    wanted, found = syntax(source), syntax(answer)
    before, after = collections.Counter(wanted), collections.Counter(found)
    for text in before - after:
        if answer.count(text) < before[text]:
            raise Unusable(f"the translation lost {text}")
    printf = [text for text in wanted if text.startswith("%")]
    starts = ("{", "%") if is_escaped else ("{", "%", "<")
    suspects = [text for text in after - before if text.startswith(starts)]
    suspects += ["{", "}"] + ["%"] * bool(printf) + ["-->"] * (not is_escaped)
    for text in suspects:
        if answer.count(text) > source.count(text):
            raise Unusable(f"the translation has a {text} that its source has not")
    if list(filter(_UNNAMED.fullmatch, printf)) != list(filter(_UNNAMED.fullmatch, found)):
        raise Unusable("the translation has changed the order of placeholders that have no names")
