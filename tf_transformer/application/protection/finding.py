"""Finds the syntax in a line. It knows no document format, only what each kind of span looks like.

`mask` replaces each span by one character, so that nothing later can cut through a span.
Every repeat before a part that may fail is bounded, which keeps a search linear.
"""

import dataclasses
import html
import re
from collections.abc import Iterable

import regex

from tf_transformer.application.protection import locales, messages
from tf_transformer.application.protection.spans import (
    Address,
    Aside,
    Boundary,
    Code,
    Entity,
    Placeholder,
    Span,
    Tag,
)
from tf_transformer.text.scripts import UNSPACED, without_invisible
from tf_transformer.text.sentences import CLOSE, MARKS, OPEN

# A sentence tells its spans apart by marks from the planes for private use.
OWN_MARKS = "\U000f0000-\U0010ffff"
ROLE = re.compile(f"[{MARKS}]")

# These scripts put their next word, or Korean its particle, right after an address or a name.
_CLINGING = rf"{UNSPACED}\p{{Hangul}}"
_LETTER = rf"[\w--[{_CLINGING}]]"
_LABEL, _LOCAL = rf"[{_LETTER}\-]{{1,63}}+", rf"[{_LETTER}.%+\-]"
_HASHTAG = rf"(?<!\#)\#(?: \d{{0,16}}+ {_LETTER}{{2,}}+ | [[{_CLINGING}]&&\w]++ )"
_URL_TAIL = rf"""(?:
    (?!\]\(|\*\*) [^\s<>"“”„«»`،؛؟।{MARKS}{_CLINGING}] | (?<=[/=\#_\-])[[{_CLINGING}]&&\w]++
)"""
_ADDRESS = rf"""
    (?<![A-Za-z0-9]) (?i: [a-z][a-z0-9+]{{1,15}}+:// | mailto: | www\. ) {_URL_TAIL}++
  | (?<!{_LOCAL}) {_LOCAL}[{_LOCAL}']{{0,63}}+ @ {_LABEL} (?:\.{_LABEL})*+
  | (?<![{_LETTER}.\-]) (?:{_LABEL}\.){{1,8}}
    (?: (?:com|org|net|edu|gov|info|io|ai|eu|uk|de|fr|ch|nl|ru|cn|jp)(?!{_LETTER})
      | (?<=\w\w\.|\bt\.)[a-z]{{2,6}}(?=/\w) )
    (?: (?::\d++|(?=/|\?\w)) {_URL_TAIL}*+ )?
"""
# As C, Java, Go, Python, Ruby and Apple write it. "5%ig" and "5 %ig" are percentages.
_PRINTF = r"""
    (?<!\d) (?!(?<=\d\s)%[a-z]{2}(?<!l[dlfiux]|z[du])) %
    (?: \d\d?\$ | \([\w.\-\[\]]{1,64}\) | <\w{1,64}>(?=[\-+\#.\d]{0,6}[a-z]) | <(?!PRI) )?
    (?: \#@\w{1,64}@ | [\-+\#0',(]{0,4} (?:\[\d\d?\])? (?:\d{1,3}|\*(?:\d\$)?)?
        (?:\.(?:\d{1,3}|\*(?:\d\$)?)?(?=[A-Za-z\[<]))? (?:\[\d\d?\])?
        (?: <PRI\w{1,16}> | [tT][A-Za-z] | (?:ll?|hh?|[jzqL]|I64)[diouxXfFeEgGaAcsn] | [A-Za-z@] ) )
  | (?<!\d\s?) %\ \d{0,2}(?:\.\d\d?)?[dif](?![\w'’])
"""
_BRACES = r"\{ (?: [^{}] | \{ (?: [^{}] | \{[^{}]{0,200}+\} ){0,200}+ \} ){0,200}+ \}"
_PLACEHOLDER = rf"""
    {messages.PATTERN} | %% | (?<!\d) % [A-Z_][A-Z0-9_]{{1,40}}+ %
  | (?<!\d\s?) % [a-z]{{4}}\w{{0,40}}+ (?: %(?![A-Za-z]) )?
  | \[X\d{{1,6}}X\] | (?<!\w) __[A-Za-z]\w{{0,63}}?__ (?!\w)
  | @(?:\.[a-z]{{1,16}}+)?: (?: \([\w.\-]{{1,200}}+\) | {_BRACES} | [\w.\-]{{0,200}}\w )
  | %[A-Za-z] (?:[:/.\-]%[A-Za-z](?![A-Za-z]))++ | {_PRINTF} | (?<!\d) %L?\d\d?(?!\d)
  | [$%\#]? {_BRACES}
  | (?<![A-Za-z\d]) \$ (?: t?\([^()]{{1,200}}+\) | [A-Za-z_][A-Za-z\d_]{{0,63}}+ \$? )
  | (?<![A-Z]) \$ [1-9] (?! {_LETTER} | [.,]\d | [\ \-](?:[mb]|tr)illion )
  | <[%?] [^<>]{{1,200}}+ (?<=[%?]) >
"""
_CODE = rf"""
    (?<!`) (?P<ticks>`{{1,3}}+) (?!`) .{{1,500}}? (?<!`) (?P=ticks) (?!`)
  | <(?P<element>code|kbd|samp|tt|var|script|style) (?:\ [^<>]{{0,500}}+)? >
    .{{0,500}}? </(?P=element)>
  | (?<![{_LETTER}\\]) (?: [A-Za-z]:\\ | %\w{{1,40}}%\\ | \\\\(?=[\w.\-]{{1,64}}\\) )
    (?: (?:[\w$(][\w.\-$()]{{0,63}}+\ ){{0,3}} [\w.\-$()]{{1,64}}+ \\ ){{0,32}}+
    (?: [{_LETTER}.\-]{{0,200}} {_LETTER} )?
  | (?<![{_LETTER}/.:<]) (?: (?:~|\.\.?)/ | /(?=[A-Za-z][\w\-]{{0,63}}+[/.]\w) )
    [{_LETTER}\-./]{{0,200}} [{_LETTER}/]
  | (?<![{_LETTER}\-]) (?: (?:--[a-z]|@[A-Za-z]) [{_LETTER}\-]{{0,63}} {_LETTER}
                         (?: @{_LABEL} (?:\.{_LABEL})++ )? | {_HASHTAG} )
  | (?<![{_LETTER}.\-]) [A-Za-z][A-Za-z0-9]{{0,63}}+ (?: _{{1,2}}[A-Za-z0-9]{{1,63}}+ ){{1,16}}+
    (?:\.[a-z]{{1,4}}(?!{_LETTER}))?
"""
_TAG = r"""
    < (?P<slash>/)? (?P<name>[A-Za-z][\w:\-]{0,63}+ | \d\d?)
    (?: \ ++ [\w:@\-]{1,64}+ (?: \ ?=\ ? (?:"[^"]{0,2000}+" | '[^']{0,2000}+' | [^\s<>]{1,2000}+) )?
      | \.[A-Za-z][\w\-]{0,63}+ ){0,32}+ \ ?/?>
  | \[ (?P<slash>/)? (?P<name>[biu]|url|color|size|quote) (?:=[^\]\s]{1,2000}+)? \] (?![(\[]\w)
"""
# Any of our own marks in the input are protected like emoji.
_ASIDE = rf"""
    <!--.{{0,2000}}?--> | <![A-Z][^<>]{{0,200}}+> | \[\^?\d{{1,4}}\](?!\() | \[\^\w{{1,64}}\]:?
  | \{{\\[^{{}}]{{1,200}}+\}} | \{{%[^{{}}]{{1,200}}+\}} | (?:\\[nrtN])++ | \\[*_`\[\]]
  | (?<!\S) {_HASHTAG} (?:\ {_HASHTAG}){{1,30}}+ $
  | (?: (?: [\#*0-9]\ufe0f?\u20e3 | [©®™]\ufe0f | [{MARKS}{OWN_MARKS}]
          | [[\p{{Extended_Pictographic}}\p{{Regional_Indicator}}\p{{Emoji_Modifier}}]--[©®™]] )
        [\u200d\ufe0e\ufe0f\U000e0020-\U000e007f]*+ )++
"""
# A code fence, a subtitle's times and a link's definition take the rest of the line with them.
_BOUNDARY = r"""
    \t | (?<![^\ ]) \| | \| (?=\ |$) | (?P<bar> (?<!\|) \| (?! \| | [^\[({<]{0,80}?[\])}>] ) )
  | ^\s*+ (?: (?:`{3,}+|~{3,}+) [^`]*+ $ | WEBVTT\b | [\d:.,]{5,16}+ \ -->
            | \[[^\]^]{1,99}+\]:\ \S*[/.\#]\w ) .*+
"""
_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,31}+|\#[0-9]{1,7}|\#[xX]\p{AHex}{1,6});"
_SPAN = regex.compile(
    rf"""
    (?P<boundary>{_BOUNDARY}) | (?P<aside>{_ASIDE}) | (?P<address>{_ADDRESS}) | (?P<code>{_CODE})
  | (?P<placeholder>(?:{_PLACEHOLDER})(?:%%)?)
  | (?P<tag>{_TAG}) | (?P<entity>{_ENTITY})
  | (?P<emphasis> \*++ | ~~ | (?<!\w)_++ | (?<!_)_++(?!\w) ) | (?P<label> !?\[ )
  | (?P<target> \] (?: \( (?:[^()]|\([^()]{{0,200}}+\)){{0,2000}}+ \) | \[[^\[\]]{{0,200}}+\] )? )
    """,
    regex.VERBOSE | regex.V1,
)
_TAB_OR_MARK = regex.compile(rf"(?P<boundary>\t)|(?P<aside>[{MARKS}])")
# Most lines hold nothing that could begin a span, and this finds that out many times faster.
_SUSPECT = re.compile(r"[^\w ,.;:!?'\"()\-‘-„–—]|[_ℹ]|\.\w|--|^WEBVTT")
_BLOCK = re.compile(
    "p|div|li|[uod]l|d[td]|t[dhr]|t(able|head|body)|h[1-6r]|title|option|button|caption|blockquote"
    "|section|summary"
)
_FIRST_ARGUMENT = re.compile(r"\$1(?![.,]?\d)")
_BRACKETS = {")": "(", "]": "[", "}": "{", ">": "<"}
ENTITY = regex.compile(_ENTITY)


def syntax(line: str, language: str | None = None) -> list[str]:
    """The texts that a line shares with every right translation of it, in the line's order."""
    texts = [span.text for span in mask(line, language)[1]]
    for text in texts:
        if len(parts := messages.divide(text)) > 1:
            texts[texts.index(text)] = "".join(parts[::2])
    return texts


def mask(line: str, language: str | None = None, only_tabs: bool = False) -> tuple[str, list[Span]]:
    """The line with its role's mark in place of each span, and the spans in order."""
    if not _SUSPECT.search(line):
        return line, []
    pattern = _TAB_OR_MARK if only_tabs else _SPAN
    parts: list[str | Span] = []
    waiting: list[tuple[str, int]] = []  # What is open: its name, and its place in `parts`.
    done = 0
    while match := pattern.search(line, done):
        start, end = _extent(match, done)
        name, opens, closes = _pairing(match)
        names = [name for name, _ in waiting]
        if closes and name == "***" and names[-1:] in (["*"], ["**"]):  # It closes two at once.
            name, end = names[-1], start + len(names[-1])
        parts += [line[done:start], _span(match, line[start:end], language)]
        done = end
        if closes and name in names:
            depth = len(names) - 1 - names[::-1].index(name)
            _pair(parts, waiting[depth][1])
            del waiting[depth:]
        elif opens:
            waiting = [*waiting[-31:], (name, len(parts) - 1)]
    parts.append(line[done:])
    for _, place in waiting:  # The "<Enter>" of "Press <Enter> now" opens nothing: it is a word.
        before, tag, after = parts[place - 1 : place + 2]
        if isinstance(tag, Tag) and str(before)[-1:] == " " and not str(after)[:1].isalnum():
            parts[place] = Placeholder(tag.text)
    masked = "".join(part if isinstance(part, str) else part.role for part in parts)
    return masked, [part for part in parts if isinstance(part, Span)]


def unmask(masked: str, spans: Iterable[Span]) -> str:
    """Undoes `mask`. It takes no more of `spans` than it needs."""
    remaining = iter(spans)
    return ROLE.sub(lambda _: next(remaining).text, masked)


def _extent(match: regex.Match, done: int) -> tuple[int, int]:
    """An address leaves the sentence its full stop, and takes the brackets around it along."""
    line, (start, end) = match.string, match.span()
    if match.lastgroup == "entity":  # A run of them, as of "&nbsp;", is one span.
        while line.startswith(match[0], end):
            end += len(match[0])
    if match.lastgroup != "address":
        return start, end
    unopened = {one: match[0].count(one) - match[0].count(its) for one, its in _BRACKETS.items()}
    while (last := line[end - 1]) in ".,;:!?…'‘’*" or unopened.get(last, 0) > 0:
        if last in unopened:
            unopened[last] -= 1
        end -= 1
    if start > done and _BRACKETS.get(line[end : end + 1]) == line[start - 1]:
        return start - 1, end + 1
    return start, end


def _span(match: regex.Match, text: str, language: str | None) -> str | Span:
    """What was matched, as it counts if it never gets a partner. Plain text stays a string."""
    line, (start, end) = match.string, match.span()
    begins_a_line = line[end : end + 2].lstrip()[:1].isupper()
    match match.lastgroup:
        case "boundary":
            # Plural forms all end alike, so the bar in "Set it on|off here." divides none.
            is_inside = match["bar"] and line[-1] in ".!?" and line[start - 1] not in ".!?"
            return text if is_inside else Boundary(text)
        case "aside":
            return Boundary(text) if begins_a_line and text[-2:].lower() == "\\n" else Aside(text)
        case "address":
            return Aside(text) if text[0] in _BRACKETS.values() else Address(text)
        case "code":
            return Code(text)
        case "placeholder":
            if text[0] == "%" and text[1:].isdigit() and locales.of(language).sign_first:
                return text  # A percentage, as Turkish writes it.
            is_money = text[0] == "$" and text[1:].isdigit()  # Arguments are counted from 1.
            is_money = is_money and not _FIRST_ARGUMENT.search(line, max(0, start - 999), end + 999)
            return text if is_money else Placeholder(text)
        case "entity":
            meant = html.unescape(text)
            in_a_word = line[start - 1 : start].isalpha() and line[end : end + 1].isalpha()
            if meant.isalpha() or (meant in ("'", "’") and in_a_word):
                return text  # It spells a word, which the translation need not have.
            is_visible = without_invisible(meant).strip() and meant.isprintable()
            return Entity(text) if is_visible else Aside(text)
        case "tag":
            name = match["name"].lower()
            if _BLOCK.fullmatch(name) or (name == "br" and begins_a_line):
                return Boundary(text)
            return Tag(text, short=f"<{match['slash'] or ''}{name}>")
    is_censored = line[start - 1 : start].isalpha() and text[0] == "*"  # As in "d**n".
    return text if is_censored or text in ("*", "_", "[", "![", "]") else Tag(text, short=text[0])


def _pairing(match: regex.Match) -> tuple[str, bool, bool]:
    """The name by which a span finds its partner, whether it can open, and whether it can close."""
    kind, line = match.lastgroup, match.string
    if kind == "tag" and not _BLOCK.fullmatch(name := match["name"].lower()):
        is_void = match[0].endswith("/>") or name in ("br", "img", "input", "wbr")
        return name, not match["slash"] and not is_void, bool(match["slash"])
    if kind == "emphasis":
        before, after = line[match.start() - 1 : match.start()], line[match.end() : match.end() + 1]
        return match[0], bool(after.strip()) and not before.isdigit(), bool(before.strip())
    return "[", kind == "label", kind == "target"


def _pair(parts: list[str | Span], first: int) -> None:
    """Makes partners of `parts[first]` and the last."""
    one, other = (
        Tag(part) if isinstance(part, str) else part for part in (parts[first], parts[-1])
    )
    if isinstance(one, Tag) and isinstance(other, Tag) and other.text != "]":  # "[sic]" is text.
        parts[first] = opener = dataclasses.replace(one, role=OPEN)
        parts[-1] = dataclasses.replace(other, role=CLOSE, opener=opener)
