"""What translators' tools save: TMX 1.1 to 1.4, XLIFF 1.2 and 2, and gettext's PO."""

import functools
import gettext
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tf_transformer.corpus import inline, markup
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.markup import Element
from tf_transformer.corpus.reader import TextFile, Unfinished, Unit
from tf_transformer.errors import UserError
from tf_transformer.text import languages

Direction = tuple[str | None, str | None]

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_UNTRANSLATED = ("new", "needs-translation", "initial")
_FINISHED = ("translated", "reviewed", "signed-off", "final")
_DRAFT_STATE = re.compile("needs-|fuzzy|mt-suggestion|rejected|draft")
# These overrule `state`: XLIFF 2's refinement of it, and what Trados, memoQ and Phrase write.
_DRAFT_BY_TOOL = {
    "subState": _DRAFT_STATE,
    "conf": re.compile("Unspecified|Draft|Rejected"),
    "{MQXliff}status": re.compile("NotStarted|(Pre|Machine)Translated|Assembled|Edited|Rejected"),
    "{http://www.memsource.com/mxlf/2.0}confirmed": re.compile("^0$"),
}
_PO_STRING = re.compile(r'(msg[\w\[\]]*|(?="))\s*("(?:[^"\\]|\\.)*+")?')
_NO_LINE_END = re.compile("[\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")  # Except to polib.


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
            segment = next(variant.iterchildren("{*}seg"), variant)  # Some leave <seg> out.
            texts.setdefault(languages.tag(language), inline.text(segment, file))
        yield Unit(unit.sourceline, texts, unit.get("srclang", source_lang))


def xliff_units(file: TextFile, reading: ReadingConfig) -> Iterator[Unit]:
    for unit in markup.elements(file, "trans-unit", "unit"):
        originals = inline.originals_in(unit)
        inherited = _attributes(*reversed([*unit.iterancestors()]), unit)
        for segment in unit.findall("{*}segment") or [unit]:
            own_source, own_target = segment.find("{*}source"), segment.find("{*}target")
            said = inherited | _attributes(segment, own_target)
            named = (
                said.get("srcLang") or said.get("source-language") or _language(own_source),
                said.get("trgLang") or said.get("target-language") or _language(own_target),
            )
            direction = _direction(file.name, named, reading.languages)
            wanted = said.get("translate") != "no" and said.get("state") not in _UNTRANSLATED
            for source, target, status in _sentences(segment, own_source, own_target):
                source_text = inline.text(source, file, originals)
                target_text = inline.text(target if wanted else None, file, originals)
                is_draft = _is_draft(said | _attributes(status))
                yield _unit(segment.sourceline, source_text, target_text, direction, is_draft)


def _attributes(*elements: Element | None) -> dict[str, str]:
    """The attributes of all elements, of which the later ones win."""
    return {key: value for one in elements if one is not None for key, value in one.items()}


def _language(element: Element | None) -> str | None:
    return _attributes(element).get(_XML_LANG)


def _sentences(segment: Element, source: Element, target: Element) -> list[tuple[Element, ...]]:
    """The source, target and Trados' status of each sentence that is marked, or of the whole."""
    statuses = {one.get("id"): one for one in segment.iter("{*}seg")}
    sources, targets = (
        segment.findall(f"{{*}}{side}//{{*}}mrk[@mtype='seg']") for side in ("seg-source", "target")
    )
    if not sources or not targets:
        return [(source, target, next(iter(statuses.values()), None))]
    by_id = {one.get("mid"): one for one in targets}
    # A sentence that was split by hand is "1 a" in its status, and "1_x0020_a" in its marks.
    return [
        (one, by_id.get(one.get("mid")), statuses.get(one.get("mid", "").replace("_x0020_", " ")))
        for one in sources
    ]


def _is_draft(said: dict[str, str]) -> bool:
    if any(draft.search(said.get(name, "")) for name, draft in _DRAFT_BY_TOOL.items()):
        return True
    if said.get("approved") == "yes" or said.get("state") in _FINISHED:
        return False
    return bool(_DRAFT_STATE.search(f"{said.get('state')} {said.get('state-qualifier')}"))


def po_units(file: TextFile, reading: ReadingConfig) -> Iterator[Unit]:
    catalogue = read_po(file.lines(), file.name)
    header = catalogue.metadata
    named = header.get("X-Source-Language"), header.get("Language", "").partition("@")[0]
    direction = _direction(file.name, named, reading.languages)
    one, many = _plural_forms(header)
    for entry in catalogue:
        pairs = [(entry.msgid, entry.msgstr)]
        if entry.msgid_plural:
            forms = entry.msgstr_plural
            pairs = [(entry.msgid, forms.get(one, "")), (entry.msgid_plural, forms.get(many, ""))]
        if not entry.obsolete:
            yield from (_unit(entry.linenum, *pair, direction, entry.fuzzy) for pair in pairs)


def read_po(lines: Iterable[str], name: str) -> Any:
    """The `polib.POFile`. polib does not notice a file that is cut short, so that is done here."""
    import polib

    tidy, keyword = [], "msgstr"
    for number, line in enumerate(lines, 1):
        line = _NO_LINE_END.sub(" ", line).lstrip("\ufeff").strip()
        if string := _PO_STRING.match(line):
            keyword = string[1] or keyword
            if not string[2]:
                raise UserError(
                    f"{name}, line {number}: a string is not closed. If the file is cut "
                    "short, get it again; otherwise add the missing quote."
                )
        # polib needs a space after a comment's mark, and does not know that "#=" also lists flags.
        tidy.append(
            re.sub("^#(?![#~|])[.:,=]?", lambda mark: f"{mark[0]} ".replace("=", ","), line)
        )
    if not keyword.startswith("msgstr"):
        raise UserError(f"{name} is cut short: its last entry has no msgstr. Get it again.")
    try:
        return polib.pofile("\n".join(tidy) + "\n", encoding="utf-8")
    except OSError as error:
        raise UserError(f"{name}: {error}. Correct it; `msgfmt --check` tells how.") from None


def _plural_forms(header: dict[str, str]) -> tuple[int, int]:
    """The forms for one thing and for five. Arabic's first is for none, and Chinese has but one."""
    try:
        form = gettext.c2py(header["Plural-Forms"].split("plural=")[1].partition(";")[0])
        return form(1), form(5)
    except (LookupError, ValueError, ZeroDivisionError):
        return 0, 1


@functools.lru_cache(64)
def _direction(name: str, named: Direction, asked: Direction) -> tuple[str, str]:
    """The languages of a file's sources and targets: those that it names, or else the flags'.

    Beside a target language that the file names, the source is English, as is usual in gettext.
    """
    source, target = named
    if not source and not target:
        source, target = asked
    if not source and target and languages.base(target) == "en":
        source = _other_than(target, asked)
    source = source or "en"
    target = target or _other_than(source, asked[::-1]) or "und"
    asked_bases = {languages.base(one) for one in asked if one}
    if named[1] and not named[0] and asked_bases - {languages.base(source), languages.base(target)}:
        raise UserError(
            f"{name} has translations into {target} from a language that it does not name, so it "
            f"is not clear which two are {asked[0] or 'the source'} and {asked[1] or 'the target'}."
            " Correct --source_lang and --target_lang, or name that language in the file "
            "(X-Source-Language in PO, source-language in XLIFF)."
        )
    source, target = languages.tag(source), languages.tag(target)
    return "und" if source == target else source, target


def _other_than(language: str, asked: Direction) -> str | None:
    return next((one for one in asked if one and not languages.closeness(one, language)), None)


def _unit(line: int, source: str, target: str, direction: tuple[str, str], is_draft: bool) -> Unit:
    target = Unfinished(target) if is_draft or not target.strip() else target
    return Unit(line, {direction[1]: target, direction[0]: source}, direction[0])
