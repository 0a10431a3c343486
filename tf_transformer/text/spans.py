"""What must survive translation: finding it in a line, and finding it again in a model's output.

`mask` replaces each span by a one-character mark of its role, so that nothing later can cut through
one. It knows no document format, only what addresses, placeholders and inline markup look like.
"""

import dataclasses
import html
import re
from collections.abc import Iterator

import regex

# Unicode reserves these for a program's own use. Any in the input are protected like emoji.
WORD = "\ufdd0"  # It has a part in its sentence, as a name or a number has.
ASIDE = "\ufdd1"  # It has none.
OPEN, CLOSE = "\ufdd2", "\ufdd3"  # They enclose some words.
BREAK = "\ufdd4"  # No sentence runs across it.
MARKS = WORD + ASIDE + OPEN + CLOSE + BREAK
# A sentence tells its spans apart by marks from here on, in the planes for private use.
FIRST_OWN_MARK = 0xF0000
OWN_MARKS = "\U000f0000-\U0010ffff"

# Scripts written without spaces, as the inside of a character class.
UNSPACED = (
    r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
    r"\u3000-\u303f\uff01-\uff60"
)
LETTER = rf"[\w--[{UNSPACED}]]"

_LONGEST_SHOWN = 48  # Characters. A model would spend more on copying than on translating.

# Every repeat before a part that may fail is bounded, which keeps a search linear.
_EMOJI = rf"""(?:
    (?: [\#*0-9]\ufe0f?\u20e3 | [©®™]\ufe0f | [{MARKS}{OWN_MARKS}]
      | [[\p{{Extended_Pictographic}}\p{{Regional_Indicator}}\p{{Emoji_Modifier}}]--[©®™]] )
    [\u200d\ufe0e\ufe0f\U000e0020-\U000e007f]*+
)++"""
_LABEL = rf"[{LETTER}\-]{{1,63}}+"
# Japanese and Chinese text follows a URL with no space, so it is part of one only after a "/".
_URL_TAIL = rf"""(?:
    (?!\]\(|\*\*) [^\s<>"“”„«»`{MARKS}{UNSPACED}] | (?<=[/=\#_\-])[[{UNSPACED}]&&\w]++
)"""
_LOCAL = rf"[{LETTER}.%+\-]"
_ADDRESS = rf"""
    (?<![A-Za-z0-9]) (?i: [a-z][a-z0-9+]{{1,15}}+:// | mailto: | www\. ) {_URL_TAIL}++
  | (?<!{_LOCAL}) {_LOCAL}[{_LOCAL}']{{0,63}}+ @ {_LABEL} (?:\.{_LABEL})*+
  | (?<![{LETTER}.\-]) (?:{_LABEL}\.){{1,8}}
    (?: (?:com|org|net|edu|gov|info|io|ai|eu|uk|de|fr|ch|nl|ru|cn|jp)(?!{LETTER})
      | (?<=\w\w\.|\bt\.)[a-z]{{2,6}}(?=/\w) )
    (?: (?::\d++|(?=/|\?\w)) {_URL_TAIL}*+ )?
"""
_PLACEHOLDER = r"""
    (?<!\d) % (?: [A-Z_][A-Z0-9_]{1,40}+% | (?:\d\d?\$|\(\w{1,64}\))? [\-+\#0']{0,3} [\d*]{0,3}
                  (?:\.[\d*]{1,3})? (?:ll?|hh?|z)? [sdifuxXoeEgGcpr@] | L?\d\d?(?!\d) )
  | %%
  | [$%\#]? \{ (?: [^{}] | \{ (?: [^{}] | \{[^{}]{0,200}+\} ){0,200}+ \} ){0,200}+ \}
  | \$ [1-9] (?! \w | [.,]\d | [\ \-](?:[mb]|tr)illion )
  | (?<!\w) \$ (?: [A-Za-z_]\w{0,63}+ \$? | \(\w{1,64}\) )
  | <[%?] [^<>]{1,200}+ (?<=[%?]) >
"""
_CODE = r"""
    (?<!`) (?P<ticks>`{1,3}+) (?!`) .{1,500}? (?<!`) (?P=ticks) (?!`)
  | <(?P<element>code|kbd|samp|tt|var|script|style) (?:\ [^<>]{0,500}+)? > .{0,500}? </(?P=element)>
  | (?<![\w/.:<]) (?: [A-Z]:\\ | (?:~|\.\.?)/ | /(?=[\w\-]{1,63}+[/.]\w) ) [\w\-./\\]{0,200} [\w/]
  | (?<![\w\-]) (?: --[a-z] | @[A-Za-z] | \#[A-Za-z] ) [\w\-]{0,63} \w
  | (?<![\w.\-]) [A-Za-z][A-Za-z0-9]{0,63}+ (?: _{1,2}[A-Za-z0-9]{1,63}+ ){1,16}+
    (?:\.[a-z]{1,4}\b)?
"""
_TAG = r"""
    < (?P<slash>/)? (?P<name>[A-Za-z][\w:\-]{0,63}+ | \d\d?)
    (?: \ ++ [\w:@\-]{1,64}+ (?: \ ?=\ ? (?:"[^"]{0,2000}+" | '[^']{0,2000}+' | [^\s<>]{1,2000}+) )?
      | \.[A-Za-z][\w\-]{0,63}+ ){0,32}+ \ ?/?>
  | \[ (?P<slash>/)? (?P<name>[biu]|url|color|size|quote) (?:=[^\]\s]{1,2000}+)? \] (?![(\[]\w)
"""
# These take the rest of the line with them: a code fence, a subtitle's times, a link's definition.
_WHOLE_LINE = r"""
    ^\s*+ (?: (?:`{3,}+|~{3,}+) [^`]*+ $ | WEBVTT\b | [\d:.,]{5,16}+ \ -->
            | \[[^\]^]{1,99}+\]:\ \S*[/.\#]\w )
    .*+
"""
_SPAN = regex.compile(
    rf"""
    (?P<line>{_WHOLE_LINE})
  | (?P<tab>\t) | (?P<bar> (?<![^\ ]) \| | \| (?=\ |$) )
  | (?P<note> <!--.{{0,2000}}?--> | <![A-Z][^<>]{{0,200}}+> | \[\^?\d{{1,4}}\](?!\()
      | \[\^\w{{1,64}}\]:?
      | \{{\\[^{{}}]{{1,200}}+\}} | \{{%[^{{}}]{{1,200}}+\}} | (?:\\[nrtN])++ | \\[*_`\[\]] )
  | (?P<address>{_ADDRESS}) | (?P<placeholder>{_PLACEHOLDER}) | (?P<code>{_CODE}) | (?P<tag>{_TAG})
  | (?P<entity> &(?:[A-Za-z][A-Za-z0-9]{{1,31}}+|\#\d{{1,7}}|\#[xX]\p{{AHex}}{{1,6}}); )
  | (?P<emoji>{_EMOJI})
  | (?P<emphasis> \*++ | ~~ | (?<!\w)_++ | (?<!_)_++(?!\w) )
  | (?P<label> !?\[ )
  | (?P<target> \] (?: \( (?:[^()]|\([^()]{{0,200}}+\)){{0,2000}}+ \) | \[[\w\ \-]{{0,64}}+\] )? )
    """,
    regex.VERBOSE | regex.V1,
)
_TAB_OR_MARK = regex.compile(rf"(?P<tab>\t)|(?P<emoji>[{MARKS}])")
# Most lines hold nothing that could begin a span, and this finds that out many times faster.
_SUSPECT = re.compile(r"[^A-Za-z0-9 ,.;:!?'\"()\-À-ɏ‘-„–—]|\.\w|--|^WEBVTT")
_BLOCK = re.compile(
    "p|div|li|[uod]l|d[td]|t[dhr]|t(able|head|body)|h[1-6r]|title|option|button|caption|blockquote"
    "|section|summary"
)
_BRACKETS = {")": "(", "]": "[", "}": "{", ">": "<"}
_COUNT = re.compile(r"(?i)^%.*[difu]$|[df]}$|count|num|total|amount|size|\bn\b")
_UNSPACED = regex.compile(f"[{UNSPACED}]")

# Joiners and variation selectors spell something after an emoji, and in scripts such as Persian.
_INVISIBLE = regex.compile(
    r"""(?: [\p{Extended_Pictographic}\p{Emoji_Modifier}] | [\#*0-9](?=\ufe0f\u20e3)
          | [[\p{L}\p{M}]--[\p{Latin}\p{Greek}\p{Cyrillic}\p{Default_Ignorable_Code_Point}]] )
        [\u200c\u200d\p{Variation_Selector}\U000e0020-\U000e007f]++ (*SKIP)(*FAIL)
      | \p{Default_Ignorable_Code_Point}""",
    regex.VERBOSE | regex.V1,
)
_ANY_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")

# The kinds of stand-in that each kind of span tries, in turn.
LIKE_A_NAME = ("letter", "name", "name", "name")
LIKE_A_NUMBER = ("number", "number word", "number")


@dataclasses.dataclass(frozen=True, eq=False)
class Span:
    """Text that has to be in the translation."""

    text: str
    role: str
    kind: str
    shown: str = ""  # What the model is given to try first. It never sees a span without this.
    stand_ins: tuple[str, ...] = ()
    opener: "Span | None" = None  # Of a span that closes.
    units: tuple[str, ...] = ()  # Those of a number that the model cannot know, and has to copy.


def without_invisible(text: str) -> str:
    """`text` without soft hyphens, zero-width spaces, marks of direction and their like."""
    if text.isascii() or not _ANY_INVISIBLE.search(text):
        return text
    return _INVISIBLE.sub("", text)


def mask(line: str, *, only_tabs: bool = False) -> tuple[str, list[Span]]:
    """The line with a mark in place of each span, and the spans in order."""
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
        parts += [line[done:start], _span(match, line[start:end])]
        done = end
        if closes and name in names:
            depth = len(names) - 1 - names[::-1].index(name)
            _pair(parts, waiting[depth][1])
            del waiting[depth:]
        elif opens:
            waiting = [*waiting[-31:], (name, len(parts) - 1)]
    parts.append(line[done:])
    masked = "".join(part if isinstance(part, str) else part.role for part in parts)
    return masked, [part for part in parts if isinstance(part, Span)]


def _extent(match: regex.Match, done: int) -> tuple[int, int]:
    """An address leaves the sentence its full stop, and takes the brackets around it along."""
    line, (start, end) = match.string, match.span()
    if match.lastgroup != "address":
        return start, end
    address = match[0]
    unopened = {
        closing: address.count(closing) - address.count(opening)
        for closing, opening in _BRACKETS.items()
    }
    while (last := line[end - 1]) in ".,;:!?…'‘’*" or unopened.get(last, 0) > 0:
        if last in unopened:
            unopened[last] -= 1
        end -= 1
    if start > done and _BRACKETS.get(line[end : end + 1]) == line[start - 1]:
        return start - 1, end + 1
    return start, end


def _span(match: regex.Match, text: str) -> str | Span:
    """What was matched, as it counts if it never gets a partner."""
    kind = match.lastgroup
    if kind in ("tab", "bar", "line"):
        return Span(text, BREAK, kind)
    if kind == "emoji":
        return Span(text, ASIDE, kind)
    shown = text if len(text) <= _LONGEST_SHOWN and "://" not in text else ""
    starts_anew = match.string[match.end() : match.end() + 2].lstrip()[:1].isupper()
    if kind == "address":
        bracketed = text[0] in _BRACKETS.values()
        return Span(text, ASIDE if bracketed else WORD, kind, stand_ins=LIKE_A_NAME)
    if kind in ("placeholder", "code"):
        counts = kind == "placeholder" and _COUNT.search(text)
        stand_ins = ("number", "number word", "name") if counts else (*LIKE_A_NAME, "number")
        return Span(text, WORD, "literal", shown, stand_ins)
    if kind == "entity":
        meant = html.unescape(text)
        if meant.isspace() or not without_invisible(meant).isprintable():
            return Span(text, ASIDE, "space")
        return Span(text, WORD, kind, text, ("character",))
    if _BLOCK.fullmatch((match["name"] or "").lower()):
        return Span(text, BREAK, kind)
    if starts_anew and (match["name"] == "br" or text.endswith(("\\n", "\\N"))):
        return Span(text, BREAK, kind)
    if kind == "tag":
        return Span(text, ASIDE, kind, shown or f"<{match['slash'] or ''}{match['name']}>")
    if kind == "target" and text != "]":
        return Span(text, ASIDE, "tag", shown or "]")
    return text if text in ("*", "_", "[", "![", "]") else Span(text, ASIDE, "tag", shown)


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
        Span(part, ASIDE, "tag", part) if isinstance(part, str) else part
        for part in (parts[first], parts[-1])
    )
    if other.text != "]" and BREAK not in (one.role, other.role):  # Plain brackets are text.
        parts[first] = opener = dataclasses.replace(one, role=OPEN)
        parts[-1] = dataclasses.replace(other, role=CLOSE, opener=opener)


def copies(word: str, text: str, longest_ending: int = 0) -> Iterator[tuple[int, int]]:
    """Where `text` has `word`, not as the middle of a longer one."""
    start = -1
    while (start := text.find(word, start + 1)) >= 0:
        end = ending = start + len(word)
        while is_spaced_letter(text[ending : ending + 1]) and ending - end <= longest_ending:
            ending += 1
        if is_spaced_letter(word[-1]) and ending - end > longest_ending:
            continue
        if not (is_spaced_letter(word[0]) and is_spaced_letter(text[start - 1 : start])):
            yield start, end
            start = end - 1


def is_unspaced(character: str) -> bool:
    """Whether this character belongs to a script that is written without spaces."""
    return not character.isascii() and bool(_UNSPACED.match(character))


def is_spaced_letter(character: str) -> bool:
    """Whether this is a letter or digit that makes one word with the one beside it."""
    return character.isalnum() and not is_unspaced(character)
