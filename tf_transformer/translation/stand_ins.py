"""What a model is shown in place of a span that it does not copy."""

import html
from collections.abc import Iterable

from tf_transformer.text import numbers, spans
from tf_transformer.text.familiarity import Familiarity
from tf_transformer.text.protected import MARK, Sentence
from tf_transformer.text.spans import WORD

# A letter says nothing about gender or meaning, but only a large model copies one. A small model
# copies just the words that it has seen often, if both languages spell them alike, and the numbers
# that are too large to spell out and too short to garble. It does translate a number's word.
_CHOICES = {
    "letter": "X Y Z Q W K",
    "name": "Tom Maria Anna Paul Peter David Laura Obama Boston Paris China London Berlin Japan "
    "Madrid Internet",
    "noun": "hotel computer taxi radio film problem",
    "number": "25 26 28 37 38 63 68 95 23 35 43 45 46 48 57 58 62 65 67 72 73 75 85",
    "year": "1980 1990 2003 2015 2013 2010 1995 1985",
}


class StandIns:
    """What is `shown` for each span of a sentence: at first the span, and then other things."""

    def __init__(self, sentence: Sentence, familiar: Familiarity, language: str | None) -> None:
        self._sentence, self._familiar, self._language = sentence, familiar, language
        self._kinds = {mark: iter(span.stand_ins) for mark, span in sentence.spans.items()}
        self._used = [span.text for span in sentence.spans.values() if span.shown]
        self._used += [sentence.body, *(span.shown for span in sentence.spans.values())]
        self.shown = {mark: span.shown for mark, span in sentence.spans.items() if span.shown}
        self.names: set[str] = set()  # The stand-ins so far that have a meaning of their own.
        self.tags = [
            mark
            for mark in MARK.findall(sentence.body)
            if sentence.spans[mark].kind in ("tag", "capitals", "edge")
        ]
        # Tags are shown all or none, and only if each can be told from those that differ from it.
        forms = {(sentence.spans[mark].shown, sentence.spans[mark].text) for mark in self.tags}
        if not all(map(self.shown.get, self.tags)) or len(dict(forms)) < len(forms):
            self.leave_out(self.tags)
        self.advance(
            mark for mark, span in sentence.spans.items() if span.role == WORD and not span.shown
        )

    def advance(self, marks: Iterable[str]) -> bool:
        """Gives these spans their next stand-ins. Returns whether anything has changed."""
        before = self.shown
        for mark in marks:
            if mark in self.tags:
                self.leave_out(self.tags)
            elif word := next(filter(None, (self._unused(mark, k) for k in self._kinds[mark])), ""):
                self.shown = self.shown | {mark: word}
        return self.shown != before

    def leave_out(self, marks: Iterable[str]) -> None:
        gone = set(marks)
        self.shown = {mark: word for mark, word in self.shown.items() if mark not in gone}

    def _unused(self, mark: str, kind: str) -> str:
        span = self._sentence.spans[mark]
        if kind in ("term", "character"):
            return span.text if kind == "term" else html.unescape(span.text)
        is_spelled = kind == "number word"
        words = list(numbers.as_words(self._language)) if is_spelled else _CHOICES[kind].split()
        if kind in ("name", "noun"):
            words.sort(key=self._familiar.pieces)
        used = " ".join(self._used)
        for word in words:
            if kind == "letter":
                is_taken = any(spans.copies(word, used))
            elif is_spelled:
                is_taken = (
                    word in used.lower() or numbers.as_words(self._language)[word] in used.split()
                )
            else:  # "Mary" may come out as "Maria".
                is_taken = (word[:3] if kind == "name" else word) in used
            if not is_taken:
                self._used.append(word)
                if kind in ("name", "noun"):
                    self.names.add(word)
                return word
        return ""
