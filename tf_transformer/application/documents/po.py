"""gettext's catalogues. An empty `msgstr` is filled, and its entry is marked fuzzy.

polib checks the file. It would wrap and reorder every entry in writing, and knows only some of
gettext's escapes, so entries are kept here as they were written.
"""

import codecs
import dataclasses
import gettext
import re

import babel
from babel.messages import plurals

from tf_transformer.application.documents.merging import TWO_TRANSLATIONS, merged
from tf_transformer.application.documents.pieces import message
from tf_transformer.application.documents.prose import is_prose
from tf_transformer.application.documents.rewriting import Outcome, Rewriter
from tf_transformer.application.protection import syntax
from tf_transformer.corpus import memories
from tf_transformer.errors import UserError
from tf_transformer.text import encodings

_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*+)"')
_FIELD = re.compile(
    rf"(?m)^[ \t]*+(?:#~[ \t]*+)?(msg\w++(?:\[\d+\])?)(?:\s*+(?:#~\s*+)?{_STRING.pattern})++"
)
_ESCAPES = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
_ESCAPED = {ord(character): f"\\{letter}" for letter, character in _ESCAPES.items()}
_ESCAPED = {code: f"\\{code & 255:03o}" for code in (*range(32), *range(0xDC80, 0xDD00))} | _ESCAPED
_ESCAPE = re.compile(r"((?:\\[0-3]?[0-7]{1,2}|\\x[\da-fA-F]{1,2})+)|\\(.)")
# reStructuredText's inline markup counts only if no letter touches it.
_INLINE_MARKUP = re.compile(r"(?::[\w.+-]+)+:`[^`]+`|``[^`]+``|`[^`]+`_+|\|\w[\w.-]*\|_*")
# The mark of a menu's shortcut key: "&Open", "E&xit" or "_Save", but not "R&D" or "file_name".
_SHORTCUT = re.compile(r"(?:(?<!\S)|\b[A-Z][a-z]*(?=.[a-z]))([&_])([^\W\d_])(?!\w*[;_])")
_LONGEST_LABEL = 60


@dataclasses.dataclass
class _Entry:
    comments: str  # With the line breaks since the entry before.
    fields: dict[str, str]  # By keyword, each with the line break before it.
    line: int = 1
    charset: str = "utf-8"  # Of the bytes that are written as escapes.

    def __str__(self) -> str:
        return self.comments + "".join(self.fields.values())

    def __getitem__(self, keyword: str) -> str:
        def unescaped(escape: re.Match[str]) -> str:
            if escape[1]:
                data = codecs.decode(escape[1], "unicode_escape").encode("latin-1")
                return data.decode(self.charset, "surrogateescape")
            return _ESCAPES.get(escape[2], escape[0])

        written = _FIELD.search(self.fields.get(keyword, ""))
        return _ESCAPE.sub(unescaped, "".join(_STRING.findall(written[0]))) if written else ""

    def __setitem__(self, keyword: str, text: str) -> None:
        lines = re.findall(r".*\n|.+", text)
        quoted = (f'"{one.translate(_ESCAPED)}"' for one in [""] * (len(lines) != 1) + lines)
        self.fields[keyword] = f"\n{keyword} " + "\n".join(quoted)

    @property
    def key(self) -> tuple[str, str]:
        return self["msgctxt"], self["msgid"]

    @property
    def name(self) -> str:
        return f"line {self.line}, msgid {self['msgid'][:40]!r}"

    @property
    def translation(self) -> str:
        return "".join(self[keyword] for keyword in self.fields if keyword.startswith("msgstr"))

    @property
    def is_fuzzy(self) -> bool:
        return bool(re.search(r"(?m)^#,.*\bfuzzy\b", self.comments))

    @property
    def is_obsolete(self) -> bool:
        return self.fields["msgid"].lstrip().startswith("#~")


def rewrite(source: str, rewriter: Rewriter) -> str:
    entries, rest = _read(source, rewriter)
    if earlier := rewriter.read_earlier(_read):
        entries[0].comments = f"\n\n{entries[0].comments.lstrip()}"
        new = [entry for entry in entries if not entry.is_obsolete]
        entries = merged(
            earlier[0], new, lambda one: one.key, lambda old, new: _combined(old, new, rewriter)
        )
        rest = earlier[1]
    header = next(entry for entry in entries if entry.key == ("", ""))
    live = [entry for entry in entries if entry is not header and not entry.is_obsolete]
    forms: list[list[int]] = []
    if any(entry["msgid_plural"] for entry in live):
        rule, forms = _plural_forms(_header_fields(header), rewriter)
        _set_in_header(header, "Plural-Forms", rule)
    for entry in live:
        _fill(entry, forms, rewriter)
    return "".join([*map(str, entries), rest])


def _read(source: str, rewriter: Rewriter) -> tuple[list[_Entry], str]:
    """The entries, among which is a header that is fit for the target language, and the rest."""
    memories.read_po(source.split("\n"), rewriter.name)
    named = re.search(r'"Content-Type:[^"]*charset=([\w-]+)', source)
    charset = (named and encodings.declared(named[1])) or "utf-8"
    entries: list[_Entry] = []
    done, line = 0, 1
    for found in _FIELD.finditer(source):
        gap, keyword, seen = source[done : found.start()], found[1], entries and entries[-1].fields
        line += gap.count("\n")
        if not seen or keyword in seen or (keyword == "msgctxt" and "msgid" in seen):
            entries.append(_Entry(gap, {}, line, charset))
            gap = ""
        entries[-1].fields[keyword] = gap + found[0]
        done, line = found.end(), line + found[0].count("\n")
    for entry in entries:
        if "msgid" not in entry.fields or not entry.fields.keys() & {"msgstr", "msgstr[0]"}:
            rewriter.refuse(entry.line, "this entry needs one msgid and one msgstr")
    if not (header := next((entry for entry in entries if entry.key == ("", "")), None)):
        for first in entries[:1]:
            first.comments = f"\n\n{first.comments}"
        entries.insert(0, header := _Entry("", {"msgid": 'msgid ""'}))
        header["msgstr"] = "Language: \n" * bool(rewriter.target_lang)
    fields = _header_fields(header)
    language = fields.get("Language", "").partition("@")[0]
    is_template = not any(entry.translation for entry in entries if entry is not header)
    if is_template and language and rewriter.is_source(language):  # As Django writes one.
        language = ""
        if rewriter.target_lang and "Plural-Forms" in fields:
            _set_in_header(header, "Plural-Forms", _usual_rule(rewriter.target_lang))
    rewriter.check_language(language, "target")
    if rewriter.target_lang and "Language" in fields and not language:
        _set_in_header(header, "Language", rewriter.target_lang.replace("-", "_"))
    if not re.search("charset=(?!CHARSET)", fields.get("Content-Type", "")):
        _set_in_header(header, "Content-Type", "text/plain; charset=UTF-8")
    return entries, source[done:] if done else f"\n{source}"


def _combined(old: _Entry, new: _Entry, rewriter: Rewriter) -> _Entry:
    """The output's entry with its comments and flags, and its translation if that still holds."""
    old.line = new.line
    if old.is_obsolete:
        old.comments = re.sub(r"(?m)^#~\|", "#|", old.comments)
        old.fields = {key: re.sub(r"(?m)^#~ ?", "", its) for key, its in old.fields.items()}
    is_reviewed = bool(new.translation and not new.is_fuzzy and new.key != ("", ""))
    is_better = (new.translation and not old.translation) or (is_reviewed and old.is_fuzzy)
    if old["msgid_plural"] != new["msgid_plural"] or is_better:
        rewriter.outcomes[Outcome.REPLACED] += [old.name] * bool(old.translation)
        old.fields = new.fields
        if new.is_fuzzy:
            old.comments = _marked_fuzzy(old.comments)
        elif is_reviewed:
            old.comments = re.sub(r"(?m)^#, *fuzzy\n|(^#.*?), *fuzzy\b", r"\1", old.comments)
    elif is_reviewed and new.translation != old.translation:
        rewriter.warn(old.name, TWO_TRANSLATIONS)
    return old


def _header_fields(header: _Entry) -> dict[str, str]:
    return dict(re.findall(r"(?m)^([\w-]+):[ \t]*(.*?)[ \t]*$", header["msgstr"]))


def _set_in_header(header: _Entry, name: str, value: str) -> None:
    if _header_fields(header).get(name) != value:
        text, field = header["msgstr"], f"{name}: {value}\n"
        text, count = re.subn(rf"(?m)^{name}:.*\n?", lambda _: field, text)
        header["msgstr"] = text if count else re.sub(r"(?<=.)\Z", "\n", text) + field


def _usual_rule(language: str) -> str:
    try:
        return plurals.get_plural(language.replace("-", "_")).plural_forms
    except (ValueError, babel.UnknownLocaleError):
        return ""


def _plural_forms(header: dict[str, str], rewriter: Rewriter) -> tuple[str, list[list[int]]]:
    """The header's rule, or else the target language's, and some numbers that take each form."""
    rule = header.get("Plural-Forms", "")
    if not re.search(r"nplurals\s*=\s*\d", rule):  # A template has "nplurals=INTEGER".
        rule = _usual_rule(header.get("Language") or rewriter.target_lang or "und")
    try:
        count, expression = re.findall(r"nplurals\s*=\s*(\d)\s*;\s*plural\s*=([^;]*)", rule)[0]
        forms = list(map(gettext.c2py(expression), range(200)))
    except (IndexError, ValueError, ZeroDivisionError):
        raise UserError(
            f"{rewriter.name} has plurals, but no valid Plural-Forms in its header. Add the target "
            "language's rule, or make the file with `msginit --locale=LANGUAGE`."
        ) from None
    return rule, [[n for n in range(200) if forms[n] == form] for form in range(int(count))]


def _fill(entry: _Entry, forms: list[list[int]], rewriter: Rewriter) -> None:
    """Fills each empty `msgstr`, if all of them can be translated."""
    sources = {"msgstr": entry["msgid"]}
    if entry["msgid_plural"]:
        sources = {f"msgstr[{form}]": _source(entry, numbers) for form, numbers in enumerate(forms)}
    missing = {keyword: text for keyword, text in sources.items() if text and not entry[keyword]}
    if entry.translation:
        rewriter.keep(entry.translation, entry.name)
    elif not any(map(is_prose, sources.values())) or entry["msgid"] == "translator-credits":
        rewriter.leave(entry["msgid"], entry.name)
        return
    texts = dict.fromkeys(missing.values())
    new = {text: _translated(text, entry.name, rewriter) for text in texts}
    if not new or None in new.values():
        return
    for keyword, text in missing.items():
        entry[keyword] = new[text] or ""
    # A template has two forms, whatever the language needs.
    spare = [key for key in entry.fields if "[" in key and key not in sources and not entry[key]]
    entry.fields = {key: entry.fields[key] for key in sorted(entry.fields) if key not in spare}
    entry.comments = _marked_fuzzy(entry.comments)


def _source(entry: _Entry, numbers: list[int]) -> str:
    """Russian's form for 1 is also that for 21, so it cannot be made from "One file"."""
    one, many = entry["msgid"], entry["msgid_plural"]
    if 1 not in numbers or 2 in numbers:
        return many
    return one if numbers == [1] or sorted(syntax(one)) == sorted(syntax(many)) else many


def _translated(source: str, name: str, rewriter: Rewriter) -> str | None:
    """A model cannot read "E&xit", so the mark is taken out and put back before the same letter."""
    if literal := re.search(r"(?<=[^:\s]) ?::$", source):  # In reStructuredText, code follows.
        text = _translated(f"{source[: literal.start()]}:", name, rewriter)
        return text and text.rstrip(" .:：。") + literal[0]
    shortcuts = list(_SHORTCUT.finditer(source)) if len(source) <= _LONGEST_LABEL else []
    plain = _SHORTCUT.sub(lambda found: found[0].replace(found[1], ""), source)
    if len(shortcuts) != 1 or not set(syntax(plain)) <= set(syntax(source)):
        text = rewriter.translate_entry(message(source), name)
        is_apart = _INLINE_MARKUP.sub(_set_apart, source) == source  # "a|b|c" is no markup.
        return _INLINE_MARKUP.sub(_set_apart, text) if text and is_apart else text
    if (text := rewriter.translate_entry(message(plain), name)) is None or text == plain:
        return text and source
    mark, letter = shortcuts[0].groups()
    words = text
    for placeholder in syntax(text):
        words = words.replace(placeholder, " " * len(placeholder))
    for pattern in (rf"(?i)\b{letter}", f"(?i){letter}", "[A-Za-z]"):
        if found := re.search(pattern, words):
            return f"{text[: found.start()]}{mark}{text[found.start() :]}"
    return f"{text} ({mark}{letter.upper()})"  # As is usual where the script is not Latin.


def _set_apart(markup: re.Match[str]) -> str:
    """A backslash and a space divide markup from a letter, and are not shown."""
    before, after = markup.string[: markup.start()][-1:], markup.string[markup.end() :][:1]
    return "\\ " * before.isalnum() + markup[0] + "\\ " * after.isalnum()


def _marked_fuzzy(comments: str) -> str:
    lines = comments.split("\n")
    for index, line in enumerate(lines):
        if line.startswith("#,"):
            if not re.search(r",\s*fuzzy\b", line):
                lines[index] = f"#, fuzzy{line[1:]}"
            return "\n".join(lines)
    place = len(lines) - 1
    while place and lines[place - 1].startswith("#|"):  # The previous msgid follows the flags.
        place -= 1
    return "\n".join([*lines[:place], "#, fuzzy", *lines[place:]])
