"""gettext's catalogues. An empty `msgstr` is filled, and its entry is marked fuzzy.

polib reads the entries. It would wrap and reorder all of them in writing, so only the lines that
change are replaced.
"""

import gettext
import re
from typing import Any

import babel
import polib
from babel.messages import plurals

from tf_transformer.application.documents.pieces import message
from tf_transformer.application.documents.rewriting import Rewriter
from tf_transformer.application.protection import syntax
from tf_transformer.corpus import memories
from tf_transformer.errors import UserError

_ENTRY = re.compile(
    r"""(?P<ids> ^[ \t]*msg(?:ctxt|id)\b (?s:.*?) )
        (?P<strings> ^[ \t]*msgstr.* (?:\n\s*+(?:msgstr|").*)* )""",
    re.MULTILINE | re.VERBOSE,
)
_HEADER = re.compile(r'\s*msgid(?:\s*"")+\s*')
# The mark of a menu's shortcut key: "&Open", "E&xit" or "_Save", but not "R&D" or "file_name".
_SHORTCUT = re.compile(r"(?:(?<!\S)|\b[A-Z][a-z]*(?=.[a-z]))([&_])([^\W\d_])(?!\w*[;_])")
_LONGEST_LABEL = 60


def rewrite(source: str, rewriter: Rewriter) -> str:
    catalogue = memories.read_po(source.split("\n"), rewriter.name)
    rewriter.check_language(catalogue.metadata.get("Language", "").partition("@")[0], "target")
    entries = [entry for entry in catalogue if not entry.obsolete]
    fields = _new_fields(catalogue.metadata, rewriter)
    forms: list[list[int]] = []
    if any(entry.msgid_plural for entry in entries):
        fields["Plural-Forms"], forms = _plural_forms(catalogue.metadata, rewriter)
    matches = list(_ENTRY.finditer(source))
    header = next((match for match in matches if _HEADER.fullmatch(match["ids"])), None)
    if len(matches) - bool(header) != len(entries):
        raise UserError(f"{rewriter.name} has an entry without a msgstr; `msgfmt` tells which.")
    parts = [] if header or not entries else [f'msgid ""\n{_header("", {}, fields)}\n\n']
    remaining, done, line = iter(entries), 0, 1
    for match in matches:
        comments, strings = source[done : match.start()], match["strings"]
        line += comments.count("\n")
        if match is header:
            strings = _header(strings, catalogue.metadata, fields)
        elif filled := _filled(next(remaining), line, forms, rewriter):
            comments, strings = _marked_fuzzy(comments), filled
        parts += [comments, match["ids"], strings]
        done, line = match.end(), line + match[0].count("\n")
    return "".join([*parts, source[done:]])


def _new_fields(header: dict[str, str], rewriter: Rewriter) -> dict[str, str]:
    """The fields that a template leaves blank, and that gettext needs."""
    fields = {}
    if rewriter.target_lang and (header.get("Language") == "" or not header):
        fields["Language"] = rewriter.target_lang.replace("-", "_")
    if not re.search("charset=(?!CHARSET)", header.get("Content-Type", "")):
        fields["Content-Type"] = "text/plain; charset=UTF-8"
    return fields


def _header(strings: str, header: dict[str, str], fields: dict[str, str]) -> str:
    if all(header.get(name) == value for name, value in fields.items()):
        return strings
    return _field(
        "msgstr", "".join(f"{key}: {value}\n" for key, value in (header | fields).items())
    )


def _plural_forms(header: dict[str, str], rewriter: Rewriter) -> tuple[str, list[list[int]]]:
    """The header's rule, or else the target language's, and some numbers that take each form."""
    rule = header.get("Plural-Forms", "")
    if not re.search(r"nplurals\s*=\s*\d", rule):  # A template has "nplurals=INTEGER".
        language = header.get("Language") or rewriter.target_lang or "und"
        try:
            rule = plurals.get_plural(language.replace("-", "_")).plural_forms
        except (ValueError, babel.UnknownLocaleError):
            rule = ""
    try:
        count, expression = re.findall(r"nplurals\s*=\s*(\d)\s*;\s*plural\s*=([^;]*)", rule)[0]
        forms = list(map(gettext.c2py(expression), range(200)))
    except (IndexError, ValueError, ZeroDivisionError):
        raise UserError(
            f"{rewriter.name} has plurals, but no valid Plural-Forms in its header. Add the target "
            "language's rule, or make the file with `msginit --locale=LANGUAGE`."
        ) from None
    return rule, [[n for n in range(200) if forms[n] == form] for form in range(int(count))]


def _filled(entry: Any, line: int, forms: list[list[int]], rewriter: Rewriter) -> str | None:
    """The entry's new `msgstr` lines, if anything was missing and all of it could be translated."""
    wanted = {"msgstr": (entry.msgid, entry.msgstr)}
    if entry.msgid_plural:
        wanted = {
            f"msgstr[{form}]": (_source(entry, numbers), entry.msgstr_plural.get(form, ""))
            for form, numbers in enumerate(forms)
        }
    missing = [source for source, existing in wanted.values() if source and not existing]
    name = f"line {line}, msgid {entry.msgid[:40]!r}"
    new = {source: _translated(source, name, rewriter) for source in dict.fromkeys(missing)}
    if not new or None in new.values():
        return None
    return "\n".join(
        _field(keyword, existing or new.get(source) or "")
        for keyword, (source, existing) in wanted.items()
    )


def _source(entry: Any, numbers: list[int]) -> str:
    """Russian's form for 1 is also that for 21, so it cannot be made from "One file"."""
    if 1 not in numbers or 2 in numbers:
        return entry.msgid_plural
    has_the_number = sorted(syntax(entry.msgid)) == sorted(syntax(entry.msgid_plural))
    return entry.msgid if numbers == [1] or has_the_number else entry.msgid_plural


def _translated(source: str, name: str, rewriter: Rewriter) -> str | None:
    """A model cannot read "E&xit", so the mark is taken out and put back before the same letter."""
    shortcuts = list(_SHORTCUT.finditer(source)) if len(source) <= _LONGEST_LABEL else []
    if len(shortcuts) != 1 or syntax(source.replace(shortcuts[0][1], "")):  # It might land in "%s".
        return rewriter.translate_entry(message(source), name)
    mark, letter = shortcuts[0].groups()
    plain = source[: shortcuts[0].start(1)] + source[shortcuts[0].end(1) :]
    if (text := rewriter.translate_entry(message(plain), name)) in (plain, None):
        return text and source
    for pattern in (rf"(?i)\b{letter}", f"(?i){letter}", "[A-Za-z]"):
        if found := re.search(pattern, text or ""):
            return f"{found.string[: found.start()]}{mark}{found.string[found.start() :]}"
    return f"{text} ({mark}{letter.upper()})"  # As is usual where the script is not Latin.


def _field(keyword: str, text: str) -> str:
    lines = re.findall(r".*\n|.+", text)
    lines = lines if len(lines) == 1 else ["", *lines]
    return f"{keyword} " + "\n".join(f'"{polib.escape(line)}"' for line in lines)


def _marked_fuzzy(comments: str) -> str:
    """Comments before an obsolete entry's `#~` lines belong to that entry."""
    lines = comments.split("\n")
    for index in reversed(range(len(lines))):
        if lines[index].startswith("#~"):
            break
        if lines[index].startswith("#,"):
            if not re.search(r",\s*fuzzy\b", lines[index]):
                lines[index] = f"#, fuzzy{lines[index][1:]}"
            return "\n".join(lines)
    place = len(lines) - 1
    while place and lines[place - 1].startswith("#|"):  # The previous msgid follows the flags.
        place -= 1
    return "\n".join([*lines[:place], "#, fuzzy", *lines[place:]])
