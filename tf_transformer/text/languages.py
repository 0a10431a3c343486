"""The many ways to name a language: en, EN-us, eng_Latn, English, Englisch. `langcodes` knows them.

A tag is a BCP 47 tag in lower case, such as `en` or `pt-br`.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any

_CODE = re.compile(r"[a-z]{2,3}(?:-(?:[a-z]{2}|[a-z]{4}|\d{3}))*")
_FEWEST_BYTES = 16
_MOST_CHARACTERS = 2000  # More would take longer, and tell no more.
# Against the likeliest language. English stayed above 0.01 in 6,500 lines of news and messages.
_UNLIKELY = 3e-3


@functools.lru_cache(4096)
def tag(name: str) -> str:
    """The tag for any ISO 639 code or name. What no standard lists stands for itself."""
    language = _find(name)
    return str(language or name).strip().casefold().replace("_", "-")


def base(name: str) -> str:
    """The language without its region or script: `my` for `mya_Mymr` or `Burmese`."""
    return tag(name).partition("-")[0]


def known(name: str) -> str | None:
    """The tag, if a word that could be anything is likely to mean a language.

    Nearly half of all three letters are a language's code, "url" and "key" among them. So this
    asks for a script beside the code, a two-letter code, or speakers that Unicode has counted.
    """
    language = _find(name)
    if not language or name.strip().casefold() == "src":  # A dialect of Sardinian.
        return None
    is_plain = language.script or len(language.language) == 2
    return tag(name) if is_plain or _find(base(name)).speaking_population() else None


def of_file(name: str) -> str | None:
    """The language that a file's ending names, as in `test.de`, `test.de.gz` or `ref.de.sgm`."""
    ending = re.search(r"\.([\w-]+)$", re.sub(r"(\.(txt|sgml?|gz|bz2|xz|zst))+$", "", name.lower()))
    return ending and known(ending[1])


def fit(wanted: Sequence[str | None], found: Sequence[str | None]) -> bool:
    """Whether two directions agree, as far as both name their languages."""
    return all(closeness(a, b) for a, b in zip(wanted, found, strict=True) if a and b)


def script(name: str) -> str | None:
    """The script that is named or usual, such as `Latn` or `Hant`."""
    language = _find(name)
    return language and language.maximize().script


@functools.lru_cache(4096)
def closeness(wanted: str, found: str) -> int:
    """2 for the same tag, 1 for the same language in no different script or region, else 0."""
    if tag(wanted) == tag(found):
        return 2
    if not (one := _find(wanted)) or not (other := _find(found)):
        return int(base(wanted) == base(found) and base(found) in (tag(wanted), tag(found)))
    if one.language != other.language or len({one.territory, other.territory} - {None}) > 1:
        return 0
    return int(base(found) in (tag(wanted), tag(found)) or script(wanted) == script(found))


def identify(text: str) -> str | None:
    """The code of the language that `text` is clearly in, or None."""
    likely = (code for code, probability in probabilities(text).items() if probability > 0.5)
    return next(likely, None)


def rules_out(text: str, language: str) -> bool:
    """Whether `text` is clearly not in `language`, even if it could be Spanish or Galician."""
    found = probabilities(text)
    return found.get(base(language), 1.0) < _UNLIKELY * max(found.values(), default=0.0)


def probabilities(text: str) -> dict[str, float]:
    """How likely each of py3langid's languages is, the likeliest first. A short text has none."""
    if len(text.encode(errors="replace")) < _FEWEST_BYTES:
        return {}
    ranked = _identifier().rank(text[:_MOST_CHARACTERS])
    return {code: probability for code, probability in ranked if code != "zxx"}  # "No language".


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@functools.lru_cache(4096)
def _find(name: str) -> Any:
    import langcodes

    name = name.encode(errors="replace").decode().strip().casefold().replace("_", "-")
    name = re.sub(r"^jp\b", "ja", name)  # No standard has it, but many files do.
    if not (_CODE.fullmatch(name) and langcodes.tag_is_valid(name)):
        name = _by_name(name)
    language = langcodes.get(name).prefer_macrolanguage()
    return language if language.language else None


def _by_name(name: str) -> str:
    """`langcodes.find` is content with a beginning, and would take "Germany is big" for German."""
    from language_data import names

    names.name_to_code("language", "English")  # Loads the table.
    found = names.TRIES["und/name_to_language"].get(names.normalize_name(name))
    return found[0].decode() if found else "und"
