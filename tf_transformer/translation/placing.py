"""Puts into a translation the spans that it lacks. A model can misplace one, but never lose it."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import regex

from tf_transformer.text.protected import LETTER, MARK, Sentence
from tf_transformer.text.spans import ASIDE, CLOSE, OPEN, OWN_MARKS, UNSPACED, WORD
from tf_transformer.translation.alignment import WORDS, Evidence, align
from tf_transformer.translation.asking import Asking
from tf_transformer.translation.checking import CLEAR, Reading

_PLACE = regex.compile(
    rf"(?<=[\w{OWN_MARKS}]){CLEAR}(?![[{UNSPACED}]&&\w])|(?<=\S)(?=\s|$)|(?<=[、。，！？])",
    regex.V1,
)
_WORDY = re.compile(r"[^\W_]")
_PUNCTUATION = rf"[^\w\s{OWN_MARKS}]"


class _Node(NamedTuple):
    """A span that has no part in the sentence, with those that it encloses."""

    mark: str
    children: list["_Node"]


def missing_numbers(sentence: Sentence, reading: Reading) -> list[str]:
    """The missing spans that the model saw as digits."""
    return [
        mark
        for mark in reading.missing
        if re.search(r"\d", reading.shown[mark]) and sentence.spans[mark].kind != "term"
    ]


def over_wrong_numbers(sentence: Sentence, reading: Reading) -> None:
    """A missing number takes the place of the invented one that is most like it."""
    for mark in missing_numbers(sentence, reading):
        ratios = {
            one.span(): difflib.SequenceMatcher(a=one[0], b=reading.shown[mark]).ratio()
            for one in reading.invented
        }
        if ratios:
            reading.put(mark, *max(ratios, key=ratios.__getitem__))


def over_their_translations(
    sentence: Sentence, reading: Reading, marks: Sequence[str]
) -> Asking[None]:
    """Each of these takes the place of the words that the model made of it, if those are clear."""
    for mark in marks:
        start = sentence.body.index(mark)
        evidence = yield from align(sentence, reading, start, start + 1)
        words = list(WORDS.finditer(reading.text))
        free = {index for index, word in enumerate(words) if word[0] not in sentence.spans}
        if evidence.is_clear and (run := evidence.best(free, None, None)):
            reading.put(mark, words[run[0]].start(), words[run[-1]].end())


def the_rest(sentence: Sentence, reading: Reading) -> Asking[list[str]]:
    """Places all that is still absent. Returns the marks whose place is only a guess."""
    absent = [mark for mark in MARK.findall(sentence.body) if mark not in reading.text]
    guessed = [mark for mark in absent if sentence.spans[mark].role == WORD]
    places = _places(reading.text)
    edits = []
    for mark in guessed:
        place = _nearest(sentence, mark, reading.text, places)
        places = places[places.index(place) :]  # Spans that are inserted keep their order.
        edits.append((place, mark))
    reading.text = _inserted(sentence, reading.text, edits)

    evidence = {}
    for opener, closer in sentence.closers.items():
        start, end = sentence.body.index(opener), sentence.body.index(closer)
        inner = sentence.body[start:end]
        roles = {sentence.spans[mark].role for mark in MARK.findall(inner)}
        if opener in absent and (LETTER.search(inner) or WORD in roles):
            evidence[opener] = yield from align(sentence, reading, start, end)
    nodes = _tree(sentence, [mark for mark in absent if mark not in guessed])
    edits = _Arrangement(sentence, reading.text, evidence).edits(nodes, 0, len(reading.text))
    reading.text = _inserted(sentence, reading.text, edits)
    guessed = [mark for mark in guessed if not _is_anchored(sentence, mark, reading.text)]
    return guessed + [mark for mark in evidence if mark + sentence.closers[mark] in reading.text]


def _is_anchored(sentence: Sentence, mark: str, text: str) -> bool:
    """Whether it stands before the only comma or colon, as it does in the source."""
    return any(
        all(side.count(sign) == 1 and mark + sign in side for side in (sentence.body, text))
        for sign in ",:"
    )


def _tree(sentence: Sentence, marks: Sequence[str]) -> list[_Node]:
    levels: list[list[_Node]] = [[]]
    for mark in marks:
        if sentence.spans[mark].role == CLOSE:
            levels.pop()
            continue
        levels[-1].append(node := _Node(mark, []))
        if sentence.spans[mark].role == OPEN:
            levels.append(node.children)
    return levels[0]


class _Arrangement:
    """Gives each pair its words, the outer ones first, so that none can cross another."""

    def __init__(self, sentence: Sentence, text: str, evidence: Mapping[str, Evidence]) -> None:
        self._sentence, self._text, self._evidence = sentence, text, evidence
        self._words, self._places = list(WORDS.finditer(text)), _places(text)

    def edits(self, nodes: Sequence[_Node], start: int, end: int) -> list[tuple[int, str]]:
        """The place between `start` and `end` of each mark, in the translation's order."""
        within = [n for n, word in enumerate(self._words) if start <= word.start() < end]
        free, extents = set(within), {}
        for mark in (node.mark for node in nodes if node.mark in self._sentence.closers):
            partners = mark, self._sentence.closers[mark]
            from_start, to_end = (self._sentence.spans[one].kind == "edge" for one in partners)
            run = None
            if within and mark in self._evidence:
                anchors = within[0] if from_start else None, within[-1] if to_end else None
                run = self._evidence[mark].best(free, *anchors)
            if not run and (from_start or to_end):  # It must still come before or after the others.
                extents[mark] = (start, start) if from_start else (end, end)
            elif run:
                free -= set(run)
                taken = extents.values()
                first = max([start, *(b for _, b in taken if b <= self._words[run[0]].start())])
                last = min([end, *(a for a, _ in taken if a >= self._words[run[-1]].end())])
                extents[mark] = self._with_punctuation(partners, run, first, last)
        places = [
            place
            for place in sorted({start, *self._places, end})
            if start <= place <= end and not any(a < place < b for a, b in extents.values())
        ]
        for mark in (node.mark for node in nodes if node.mark not in extents):
            place = _nearest(self._sentence, mark, self._text, places)
            places = places[places.index(place) :]
            extents[mark] = place, place
        edits = []
        for mark, children in sorted(nodes, key=lambda node: extents[node.mark]):
            first, last = extents[mark]
            edits.append((first, mark))
            if closer := self._sentence.closers.get(mark):
                edits += [*self.edits(children, first, last), (last, closer)]
        return edits

    def _with_punctuation(
        self, partners: tuple[str, str], run: range, first: int, last: int
    ) -> tuple[int, int]:
        """The extent of these words, with as much punctuation as the source's pair encloses."""
        body = self._sentence.body
        inner = body[body.index(partners[0]) + 1 : body.index(partners[1])]
        silent = (mark for mark, span in self._sentence.spans.items() if span.role != WORD)
        inner = inner.strip("".join(silent))
        start, end = self._words[run[0]].start(), self._words[run[-1]].end()
        before = min(_punctuation(inner), _punctuation(self._text[first:start][::-1]))
        after = min(_punctuation(inner[::-1]), _punctuation(self._text[end:last]))
        return start - before, end + after


def _punctuation(text: str) -> int:
    """How much of it `text` begins with."""
    return len(regex.match(f"{_PUNCTUATION}*", text)[0])


def _places(text: str) -> list[int]:
    return [0, *(place.start() for place in _PLACE.finditer(text))]


def _nearest(sentence: Sentence, mark: str, text: str, places: Sequence[int]) -> int:
    """The place in `text` that comes after the same share of the letters as in the source."""
    before, _, after = (MARK.sub("", part).strip() for part in sentence.body.partition(mark))
    letters = len(_WORDY.findall(before))
    share = letters / max(1, letters + len(_WORDY.findall(after)))

    def distance(place: int) -> float:
        # Punctuation survives translation better than word order does.
        sides = (before[-1:], text[place - 1 : place]), (after[:1], text[place : place + 1])
        anchors = sum(old == new and not old.isalnum() for old, new in sides)
        return abs(place / max(1, len(text)) - share) - 0.3 * anchors

    return min(places, key=distance)


def _inserted(sentence: Sentence, text: str, edits: Sequence[tuple[int, str]]) -> str:
    """`text` with each mark at its place. Words and emoji get spaces, and tags those they had."""
    result, done = "", 0
    for place, mark in edits:
        result += text[done:place]
        done, span = max(done, place), sentence.spans[mark]
        follows = text[done : done + 1]
        if span.role in (OPEN, CLOSE):
            result += mark
            continue
        before, _, after = sentence.body.partition(mark)
        is_apart = span.role == WORD or span.kind in ("emoji", "address")
        if result[-1:].strip() and (is_apart or before[-1:].isspace()):
            result += " "
        result += mark
        if follows.strip() and (not done or WORDS.match(follows)):
            result += " " * (is_apart or after[:1].isspace())
        elif follows == " " and span.role == ASIDE and not is_apart:
            # It was the space between two words, as "&nbsp;" is.
            done += bool(WORDS.match(before[-1:]) and WORDS.match(after))
    return result + text[done:]
