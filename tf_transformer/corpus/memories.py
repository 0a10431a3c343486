"""What translators' tools save: TMX 1.1 to 1.4, XLIFF 1.2 and 2, and gettext's PO."""

import gettext
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tf_transformer.corpus import markup
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import TextFile, Unfinished, Unit
from tf_transformer.errors import UserError
from tf_transformer.text import languages

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_UNTRANSLATED = ("new", "needs-translation", "initial")
_DRAFT = re.compile(
    "(?!translated|reviewed|signed-off|final).*(needs-|fuzzy|mt-suggestion|rejected)"
)
_XLIFF_LANGUAGES = ("srcLang", "source-language"), ("trgLang", "target-language")
_MARKED = "seg-source", "target"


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
        for segment in unit.findall("{*}segment") or [unit]:
            source, target = segment.find("{*}source"), segment.find("{*}target")
            # What the target and the elements around it say, where the nearest has the last word.
            around = [*reversed([*segment.iterancestors()]), segment, *segment.findall("{*}target")]
            said = {key: value for one in around for key, value in one.items()}
            pair = [said.get(new) or said.get(old) for new, old in _XLIFF_LANGUAGES]
            state = f"{said.get('state')} {said.get('state-qualifier')}"
            fuzzy = said.get("approved") != "yes" and _DRAFT.match(state)
            wanted = said.get("translate") != "no" and said.get("state") not in _UNTRANSLATED
            # Trados and others mark the sentences of a paragraph, on both sides.
            marks = [segment.findall(f"{{*}}{side}//{{*}}mrk[@mtype='seg']") for side in _MARKED]
            done = {one.get("mid"): one for one in marks[1]}
            sentences = [(one, done.get(one.get("mid"))) for one in marks[0] if done]
            for one, other in sentences or [(source, target)]:
                texts = markup.text(one, file), markup.text(other if wanted else None, file)
                yield _unit(segment.sourceline, texts, pair, fuzzy, reading)


def po_units(file: TextFile, reading: ReadingConfig) -> Iterator[Unit]:
    import polib

    # polib would end a line at these too.
    lines = (re.sub("[\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]", " ", line) for line in file.lines())
    try:
        catalogue = polib.pofile("\n".join(lines).lstrip("\ufeff") + "\n", encoding="utf-8")
    except OSError as error:
        raise UserError(f"{file.name}: {error}. Correct it; `msgfmt --check` tells how.") from None
    header = catalogue.metadata
    pair = header.get("X-Source-Language"), header.get("Language", "").partition("@")[0]
    one, many = _plural_forms(header)
    for entry in catalogue:
        pairs = [(entry.msgid, entry.msgstr)]
        if entry.msgid_plural:
            forms = entry.msgstr_plural
            pairs = [(entry.msgid, forms.get(one, "")), (entry.msgid_plural, forms.get(many, ""))]
        if not entry.obsolete:
            yield from (_unit(entry.linenum, texts, pair, entry.fuzzy, reading) for texts in pairs)


def _plural_forms(header: dict[str, str]) -> tuple[int, int]:
    """The forms for one thing and for five. Arabic's first is for none, and Chinese has but one."""
    try:
        form = gettext.c2py(header["Plural-Forms"].split("plural=")[1].partition(";")[0])
        return form(1), form(5)
    except (LookupError, ValueError, ZeroDivisionError):
        return 0, 1


def _unit(line: int, texts: Sequence[str], pair: Any, fuzzy: Any, reading: ReadingConfig) -> Unit:
    """If the file does not name its `pair` of languages, they are English and the user's other."""
    source = languages.tag(pair[0] or "en")
    asked = (one for one in reading.languages[::-1] if one and not languages.closeness(one, source))
    target = languages.tag(pair[1] or next(asked, "und"))
    translation = Unfinished(texts[1]) if fuzzy or not texts[1].strip() else texts[1]
    return Unit(line, {target: translation, source: texts[0]}, source)
