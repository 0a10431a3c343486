"""What translators' tools save: TMX 1.1 to 1.4, XLIFF 1.2 and 2, and gettext's PO."""

import gettext
import re
from collections.abc import Iterator
from typing import Any

from tf_transformer.corpus import markup
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import TextFile, Unfinished
from tf_transformer.corpus.units import Unit
from tf_transformer.errors import UserError
from tf_transformer.text import languages

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_UNTRANSLATED = ("new", "needs-translation", "initial")
_DRAFT = re.compile("needs-|fuzzy|mt-suggestion|rejected")
_CONFIRMED = ("translated", "reviewed", "signed-off", "final")


def tmx_units(file: TextFile, reading: ReadingConfig) -> Iterator[Unit]:
    source_lang = None
    for unit in markup.elements(file, "header", "tu"):
        if unit.tag.endswith("header"):
            source_lang = unit.get("srclang")
            continue
        texts: dict[str, str] = {}
        for variant in unit.iterchildren("{*}tuv"):
            if not (language := variant.get(_XML_LANG) or variant.get("lang")):
                where = f"{file.name}, line {variant.sourceline}"
                raise UserError(f"{where}: <tuv> does not name its language; add xml:lang.")
            segment = next(variant.iterchildren("{*}seg"), None)
            texts.setdefault(languages.tag(language), markup.text(segment, file))
        yield Unit(unit.sourceline, texts, unit.get("srclang", source_lang))


def xliff_units(file: TextFile, reading: ReadingConfig) -> Iterator[Unit]:
    for unit in markup.elements(file, "trans-unit", "unit"):
        # What the unit and those around it say, the nearest first.
        said = dict(pair for one in [unit, *unit.iterancestors()][::-1] for pair in one.items())
        source_lang = said.get("source-language") or said.get("srcLang") or "en"
        for segment in unit.findall("{*}segment") or [unit]:
            source, target = segment.find("{*}source"), segment.find("{*}target")
            state = said | dict(segment.items()) | dict([] if target is None else target.items())
            target_lang = said.get("target-language") or said.get("trgLang")
            target_lang = target_lang or (target is not None and target.get(_XML_LANG))
            # Trados and others mark the sentences of a paragraph, on both sides.
            marks = segment.findall("{*}seg-source//{*}mrk[@mtype='seg']")
            done = {
                one.get("mid"): one for one in segment.iterfind("{*}target//{*}mrk[@mtype='seg']")
            }
            pairs = [(one, done.get(one.get("mid"))) for one in marks] if done else []
            for pair in pairs or [(source, target)]:
                original, translation = (markup.text(side, file) for side in pair)
                if state.get("translate") == "no" or state.get("state") in _UNTRANSLATED:
                    translation = ""
                confirmed = state.get("approved") == "yes" or state.get("state") in _CONFIRMED
                fuzzy = not confirmed and _DRAFT.search(
                    f"{state.get('state')} {state.get('state-qualifier')}"
                )
                texts = original, Unfinished(translation) if fuzzy else translation
                yield _unit(segment.sourceline, texts, source_lang, target_lang, reading)


def po_units(file: TextFile, reading: ReadingConfig) -> Iterator[Unit]:
    import polib

    # polib would end a line at these too.
    lines = (re.sub("[\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]", " ", line) for line in file.lines())
    try:
        catalogue = polib.pofile("\n".join(lines).lstrip("\ufeff") + "\n", encoding="utf-8")
    except OSError as error:
        raise UserError(f"{file.name}: {error}. Correct it; `msgfmt --check` tells how.") from None
    header = catalogue.metadata
    pair = header.get("X-Source-Language") or "en", header.get("Language", "").partition("@")[0]
    one, many = _plural_forms(header)
    for entry in catalogue:
        pairs = [(entry.msgid, entry.msgstr)]
        if entry.msgid_plural:
            forms = entry.msgstr_plural
            pairs = [(entry.msgid, forms.get(one, "")), (entry.msgid_plural, forms.get(many, ""))]
        for source, target in [] if entry.obsolete else pairs:
            texts = source, Unfinished(target) if entry.fuzzy else target
            yield _unit(entry.linenum, texts, *pair, reading)


def _plural_forms(header: dict[str, str]) -> tuple[int, int]:
    """The forms for one thing and for five. Arabic's first is for none, and Chinese has but one."""
    try:
        form = gettext.c2py(header["Plural-Forms"].split("plural=")[1].partition(";")[0])
        return form(1), form(5)
    except (LookupError, ValueError, ZeroDivisionError):
        return 0, 1


def _unit(
    line: int, texts: tuple[str, str], source: str, target: Any, reading: ReadingConfig
) -> Unit:
    """A file that does not name its target language has the one that the user names."""
    asked = (one for one in reading.languages[::-1] if one and not languages.closeness(one, source))
    source, target = languages.tag(source), languages.tag(target or next(asked, "und"))
    return Unit(
        line, {target: texts[1] if texts[1].strip() else Unfinished(), source: texts[0]}, source
    )
