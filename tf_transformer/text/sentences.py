"""Splits a masked line into sentences, cuts over-long ones, and joins their translations.

Each function that divides text loses nothing: the parts, put end to end, are the text.
"""

from collections.abc import Iterable

import regex
import sentencex

from tf_transformer.text.languages import base
from tf_transformer.text.scripts import is_unspaced, is_wide

# In a masked line, each placeholder, tag or the like is one of these marks, by its role. Unicode
# reserves these characters for a program's own use.
WORD = "\ufdd0"  # It has a part in its sentence, as a name or a number has.
ASIDE = "\ufdd1"  # It has none.
OPEN, CLOSE = "\ufdd2", "\ufdd3"  # They enclose some words.
BREAK = "\ufdd4"  # No sentence runs across it.
MARKS = WORD + ASIDE + OPEN + CLOSE + BREAK

# Greek asks with a semicolon, and Armenian is often typed with a colon for its stop.
OWN_STOPS = {"el": ";", "hy": ":", "bo": "།", "dz": "།"}

_CONTEXT = 48  # Characters on each side that decide whether a full stop ends a sentence.
_QUOTES = r"\"'“”„‘’‚«»‹›()\[\]「」『』（）"
_CANDIDATE = regex.compile(
    rf"""(?P<stop>[\p{{Sentence_Terminal}}…]++|[{"".join(OWN_STOPS.values())}])
    {CLOSE}*+ (?P<closers>[\"'“”‘’«»‹›)\]」』）]*+ (?:\ »(?!\w))?+)
    (?:\s*+[{ASIDE}{CLOSE}])*+
    (?P<gap>\s*+)""",
    regex.VERBOSE,
)
# Other stops, such as "。" and "។", have no use but to end a sentence.
_DOUBTFUL_STOPS = ".!?…．၊؟"
_FULL_STOP = regex.compile(r"(?r)(?<![.!?])[\p{Sentence_Terminal}--[?？؟]]", regex.V1)
_ENCLOSING = regex.compile(rf"(?<!\w)[{_QUOTES}]++|[{_QUOTES}]++(?!\w)|[{ASIDE}{OPEN}{CLOSE}]")
_CONTINUATION = regex.compile(r"[\p{Ll}\p{Hiragana},;:、，]")
_SPEAKER = regex.compile(r"\p{Lu}\w*+(?: \w++){1,2}[.,]")  # "Why?" Tom asked.
_LIST_ITEM = regex.compile(r"\s*+(?:\d{1,3}(?:\.\d{1,3})*|[IVX]{1,4}|\p{L})\.\s*+")
_LAST_WORD = regex.compile(rf"(?r)(?<![\w.])(?:\w\w+|{WORD}){CLOSE}*[{_QUOTES}]*[.!?…]+")
_FIRST_WORD = regex.compile(
    rf"[{OPEN}{_QUOTES}]*+(?:\p{{Lu}}\p{{L}}++|[AI](?=[ '’]))(?![\w(]|\.\p{{Ll}})"
)
# sentencex reads these as Maine, number, Illinois and so on, and would not split "Help me. I fell."
ALSO_WORDS = "me|[Nn]o|OK|[Oo]k|ill|may|miss|art|con|ore|ark|rep|reps|mich"
_ALSO_A_WORD = regex.compile(rf"(?r)(?<![\w.])(?:{ALSO_WORDS})\.")

# These write "3." for "third", so no sentence ends there before a small letter.
_ORDINAL_LANGUAGE = regex.compile("bs|cs|da|de|et|eu|fi|fo|hr|hu|is|lb|lv|nb|nn|no|pl|sk|sl|sr|tr")
_ORDINAL = regex.compile(r"(?r)(?<![\w.,:])(?:\d{1,3}|[IVX]{1,5})\.")
# German nouns have capitals too, so there only a word like these shows that a sentence has begun.
OPENER = regex.compile(
    r"(?:Ich|Du|Er|Sie|Es|Wir|Ihr|Man|Der|Die|Das|De[mn]|Dies\w*|Ein|Eine[mnrs]?|Mein\w?|Sein\w?"
    r"|Und|Aber|Doch|Auch|Dann|Da|Danach|Damit|Dabei|Im|In|Am|An|Auf|Bei|Mit|Nach|Für|So|Wenn|Als"
    r"|W(?:er|as|ie|o|ann|arum)|I|You|He|She|It|We|They|The|This|That|There|A|And|But|How|What)\b"
)

# Where to cut an over-long sentence, best first. The last never fails.
_CUTS = [
    regex.compile(pattern)
    for pattern in (
        r"[\p{Sentence_Terminal};:]\s++|[。！？；]",
        r"[,،–—]\s++|[、，]",
        r"\s++",
        r"\X",
    )
]


def split(text: str, language: str | None = None) -> list[str]:
    """The sentences of `text`, each with the white space that follows it.

    With no `language`, a sentence ends only where both English and German rules say so.
    """
    languages = [base(language)] if language else ["en", "de"]
    sentences, start = [], 0
    for match in _CANDIDATE.finditer(text):
        if match.end() < len(text) and _ends_sentence(text, start, match, languages):
            sentences.append(text[start : match.end()])
            start = match.end()
    return [*sentences, text[start:]]


def final_stop(text: str, language: str | None) -> str:
    """The stop that ends `text`, unless it is a question mark or ends an abbreviation."""
    stop = _FULL_STOP.match(text)
    return stop[0] if stop and split(f"{text} Then", language)[-1] == "Then" else ""


def writes_full_stops(language: str | None) -> bool:
    """Thai and Lao end a sentence with a space alone."""
    return not language or base(language) not in ("th", "lo")


def writes_ordinals_with_a_stop(language: str | None) -> bool:
    return bool(language and _ORDINAL_LANGUAGE.fullmatch(base(language)))


def _ends_sentence(text: str, start: int, match: regex.Match, languages: list[str]) -> bool:
    stop, end = match["stop"], match.end("stop")
    left = text[max(start, end - _CONTEXT) : end]
    right = text[match.end() : match.end() + _CONTEXT]
    if match["closers"] and _CONTINUATION.match(right):
        return False
    if stop in OWN_STOPS.values():
        return stop == OWN_STOPS.get(languages[0]) and bool(match["gap"])
    if stop[-1] not in _DOUBTFUL_STOPS:
        return True
    if not match["gap"]:
        if is_unspaced(right[0]):
            return stop[-1] in "!?"
        if not _lacks_only_its_space(match, left, right):
            return False
    if "en" in languages and match["closers"] and stop[-1] in "!?" and _SPEAKER.match(right):
        return bool(OPENER.match(right))
    if end - start < _CONTEXT and _LIST_ITEM.fullmatch(left):
        return False
    if "en" in languages and _ALSO_A_WORD.match(left) and _FIRST_WORD.match(right):
        return True
    may_be_ordinal = any(map(_ORDINAL_LANGUAGE.fullmatch, languages)) and _ORDINAL.match(left)
    if may_be_ordinal and ("de" in languages or right[0].islower()):
        return bool(OPENER.match(right))
    # sentencex never splits inside quotes or brackets, where a model would drop sentences just the
    # same. So it is asked about one stop at a time, without them. That also keeps time linear.
    left, right = (
        " ".join(_ENCLOSING.sub("", side).replace(WORD, "Link").split()) for side in (left, right)
    )
    return all(
        any(
            sentence["end_index"] == len(left) + 1
            for sentence in sentencex.get_sentence_boundaries(language, f"{left} {right}")
        )
        for language in languages
    )


def _lacks_only_its_space(match: regex.Match, left: str, right: str) -> bool:
    """Tells "It rains.We stay" from "Foo.Bar", "java.util.List" and "Ph.D"."""
    word = _LAST_WORD.match(left)
    if not word or not _FIRST_WORD.match(right):
        return False
    return match[0] != "." or word[0].islower() or bool(OPENER.match(right.capitalize()))


def middle(text: str) -> int:
    """Where to halve a text of two characters or more: at a clause, if one is near."""
    centre, reach = len(text) // 2, min(len(text) // 3 + 1, 200)
    for pattern in _CUTS:
        matches = pattern.finditer(text, max(0, centre - reach), centre + reach + 1)
        if places := [match.end() for match in matches if match.end() < centre + reach]:
            return min(min(places, key=lambda place: abs(place - centre)), len(text) - 1)
    return centre


def join(translations: Iterable[str]) -> str:
    """One line from translated sentences, each followed by the white space that its source was.

    A plain space, or none, follows the output's script: Japanese gets none, English and Thai one.
    """
    parts: list[str] = []
    gap = ""
    for translation in translations:
        if not (text := translation.rstrip()):
            continue
        if parts and gap in ("", " "):
            gap = "" if is_wide(parts[-1][-1]) and is_wide(text[0]) else " "
        parts += [gap, text]
        gap = translation[len(text) :]
    return "".join(parts)
