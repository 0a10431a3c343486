"""Subtitles: SubRip, WebVTT and SubStation Alpha. Only the words of the cues are replaced.

The subtitle libraries write a file anew, without its numbers, notes, positions or voices. So the
cues are found here, by their times, and every other line is copied.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tf_transformer.application.documents import tags
from tf_transformer.application.documents.pieces import Kind, Piece, ends_sentence, raw, words
from tf_transformer.application.documents.rewriting import Rewriter

_TIME = r"(\d{1,9}(?::\d\d?){1,2}(?:[,.:]\d{1,3})?)"
_TIMES = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?!\S)")
# A clock in a cue's text is no such thing, unless a cue's number comes before it.
_BROKEN_CUE = re.compile(r"\n\s*\n\d+\s*\n\s*\d+:\d\d:|\d:\d\d[,.\d]*\s*-+>|\d\s*-->|-->\s*\d")
_VTT_NOTE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")
# In WebVTT only an empty line ends a cue, but editors leave spaces before a note too.
_END_OF_A_BLOCK = re.compile(r"\n\r?\n|\n\s*\n(?=NOTE\b)")
_MARKUP = re.compile(r"(</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{[^{}]*\}|\\h)")
_SPEAKER = re.compile(r"(?:<[^<>]*>|\{[^{}]*\})*+\s*(?:[-–—]|>>|&gt;&gt;|[A-Z][A-Z ]+:)|<v[ .]")
_DASH = re.compile(r"\s*(?:[-–—]|>>|&gt;&gt;)\s*")
_ENCLOSED = re.compile(r"((?:\{[^{}]*\}|<[a-zA-Z][^<>]*>)++)([^<>]*)((?:</\w+>)+)")
_ABBREVIATION = re.compile(r"\b[A-Z][a-z]{1,2}\.$")
_MOST_CUES = 5  # That one sentence may span. Automatic captions have no stops at all.
_LONGEST_PAUSE = 2  # Seconds between two cues of one sentence.


class _Cue(NamedTuple):
    before: str  # All the file since the words of the previous cue, up to its own.
    text: str
    pause: float = _LONGEST_PAUSE + 1


def rewrite_srt(source: str, rewriter: Rewriter) -> str:
    cues = _timed_cues(source, rewriter, is_vtt=False)
    pieces = list(_pieces(cues, "\n", words))
    return raw(rewriter.translate(pieces, 1))


def rewrite_vtt(source: str, rewriter: Rewriter) -> str:
    if not source.lstrip().startswith("WEBVTT"):
        rewriter.refuse(1, "this is not WebVTT, which begins with WEBVTT")
    cues = _timed_cues(source, rewriter, is_vtt=True)
    pieces = list(_pieces(cues, "\n", tags.words_with_entities))
    return raw(rewriter.translate(pieces, 1, tags.escape))


def rewrite_ass(source: str, rewriter: Rewriter) -> str:
    if "[events]" not in source.lower():
        rewriter.refuse(1, "this is not SubStation Alpha, which has a section [Events]")
    cues, done = [], 0
    fields = re.search(r"(?is)\[events\].*?\n\s*format\s*:([^\n]*?)text", source)
    commas = fields[1].count(",") if fields else 9  # The text is the last field.
    for match in re.finditer(
        rf"(?im)^[ \t]*Dialogue[ \t]*:((?:[^,\n]*,){{{commas}}})?(.*)", source
    ):
        if not match[1]:
            rewriter.refuse(source.count("\n", 0, match.start()) + 1, "the cue lacks some fields")
        if not re.search(r"\\p[1-9]", match[2]):  # That begins a drawing.
            cues.append(_Cue(source[done : match.start(2)], match[2]))
            done = match.end()
    pieces = list(_pieces([*cues, _Cue(source[done:], "")], "\\N", _ass_words))
    return raw(rewriter.translate(pieces, 1))


def _ass_words(text: str) -> list[Piece]:
    """Players show a soft line break as a space, unless the line is too long."""
    first, *others = map(words, text.split("\\n"))
    return first + [piece for other in others for piece in (Piece(Kind.WRAP, "\\n"), *other)]


def _timed_cues(source: str, rewriter: Rewriter, is_vtt: bool) -> Iterator[_Cue]:
    """The cues of SubRip or WebVTT, and last one without text for the rest of the file."""
    lines = re.findall(r".*\n|.+", source)
    times = {number: found for number, line in enumerate(lines) if (found := _TIMES.match(line))}
    before, last_end = "", 0.0
    for start, end in itertools.pairwise([-1, *times, len(lines)]):
        body, label = lines[start + 1 : end], ""
        if body and end in times:
            is_alone = len(body) > 1 and not body[-2].strip()
            if body[-1].strip().isdigit() or (is_vtt and is_alone):
                label = body.pop()
        text, *others = _END_OF_A_BLOCK.split(f"\n{''.join(body)}")
        for block in filter(str.strip, [text, *others] if start < 0 else others):
            # SubRip has no notes, but some files have a blank line within a cue.
            is_text = not is_vtt and start >= 0 and not block.strip().isdigit()
            if not (is_text or (is_vtt and _VTT_NOTE.match(block.strip()))):
                rewriter.refuse(start + 2, f"no valid times go with {block.strip()[:40]!r}")
        text = text[1:].rstrip() if is_vtt else "".join(body).rstrip()
        if start < 0:
            text = ""
        elif broken := _BROKEN_CUE.search(text):
            line = start + 2 + text.count("\n", 0, broken.end())
            rewriter.refuse(line, "a cue's times are incomplete")
        else:
            begins, ends = map(_seconds, times[start].groups())
            yield _Cue(before + lines[start], text, abs(begins - last_end))
            last_end = ends
        before = "".join(body)[len(text) :] + label
    yield _Cue(before, "")


def _seconds(time: str) -> float:
    fields = re.split("[,.]", time)[0].split(":")[:3]
    return sum(int(field) * 60**power for power, field in enumerate(reversed(fields)))


def _pieces(
    cues: Iterable[_Cue], line_break: str, read: Callable[[str], list[Piece]]
) -> Iterator[Piece]:
    """A sentence runs on across lines and cues. Tags around a whole line go with its breaks."""
    last, last_closing, last_style, spanned, shown = "", "", "", 1, ""
    for cue in cues:
        for number, (opening, line, closing, style) in enumerate(_lines(cue.text, line_break)):
            plain = _MARKUP.sub("", line).strip()
            runs_on = last and plain and style == last_style and _runs_on(last, opening + line)
            if is_repeated := plain == shown:  # Automatic captions roll each line up.
                runs_on = False
            elif not number:
                is_near = cue.pause <= _LONGEST_PAUSE and spanned < _MOST_CUES
                runs_on = runs_on and is_near and (plain[0].islower() or last.endswith(","))
            spanned = spanned + (not number) if runs_on else 1
            gap = last_closing + (line_break if number else cue.before) + opening
            yield Piece(Kind.WRAP if runs_on else Kind.FIXED, gap)
            yield from _line(line, read)
            last, last_closing, last_style = "" if is_repeated else plain, closing, style
            shown = plain or shown


def _lines(text: str, line_break: str) -> Iterator[tuple[str, str, str, str]]:
    """Each line between the tags that enclose it or its cue, and the closing tags as its style."""
    for part in [text] if _ENCLOSED.fullmatch(text) else text.split(line_break):
        enclosed = _ENCLOSED.fullmatch(part)
        opening, inside, closing = enclosed.groups() if enclosed else ("", part, "")
        lines = inside.split(line_break)
        for number, line in enumerate(lines, 1):
            yield opening * (number == 1), line, closing * (number == len(lines)), closing


def _runs_on(line: str, next_line: str) -> bool:
    is_over = ends_sentence(line) and not _ABBREVIATION.search(line)
    return not (is_over or line.endswith(("]", ")", "♪")) or _SPEAKER.match(next_line))


def _line(line: str, read: Callable[[str], list[Piece]]) -> Iterator[Piece]:
    at_start = True
    for index, part in enumerate(_MARKUP.split(line)):
        if index % 2 and (switch := re.fullmatch(r"(\{\\[bius])([01])\}", part)):
            kind = Kind.OPEN if switch[2] == "1" else Kind.CLOSE
            is_pair = re.search(rf"{re.escape(switch[1])}1\}}.*{re.escape(switch[1])}0", line)
            yield Piece(kind, part, switch[1]) if is_pair else Piece(Kind.ASIDE, part)
            continue
        if index % 2:
            name = re.match(r"</?([a-zA-Z]+)", part)
            kind = Kind.CLOSE if part.startswith("</") else Kind.OPEN
            yield Piece(kind, part, name[1].lower()) if name else Piece(Kind.ASIDE, part)
            continue
        if at_start and (dash := _DASH.match(part)):
            yield Piece(Kind.FIXED, dash[0])
            part = part[dash.end() :]
        at_start = at_start and not part.strip()
        yield from read(part)
