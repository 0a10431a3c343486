"""What Unicode says about scripts: where words end, and which characters cannot be seen."""

import functools
import unicodedata

import regex

# These are the insides of character classes. Chinese and Japanese put no space after a sentence,
# and the other unspaced scripts only leave it out between words.
WIDE = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\u3000-\u303f\uff01-\uff60"
UNSPACED = rf"{WIDE}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}"
# A letter or digit that makes one word with the one beside it. It needs `regex.V1`.
SPACED_LETTER = rf"[\w--[{UNSPACED}]]"

_WIDE = regex.compile(f"[{WIDE}]")
_UNSPACED = regex.compile(f"[{UNSPACED}]")
_ANY_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
# Joiners and variation selectors spell something after an emoji, and in scripts such as Persian.
_INVISIBLE = regex.compile(
    r"""(?: [\p{Extended_Pictographic}\p{Emoji_Modifier}] | [\#*0-9](?=\ufe0f\u20e3)
          | [[\p{L}\p{M}]--[\p{Latin}\p{Greek}\p{Cyrillic}\p{Default_Ignorable_Code_Point}]] )
        [\u200c\u200d\p{Variation_Selector}\U000e0020-\U000e007f]++ (*SKIP)(*FAIL)
      | \p{Default_Ignorable_Code_Point}""",
    regex.VERBOSE | regex.V1,
)
_ACCENT = regex.compile(r"\p{Diacritic}(?<=\p{Mn})")
# ISO 15924 has codes for mixtures and variants, which are no scripts to Unicode.
_PARTS = {"Jpan": "Hani Hira Kana", "Kore": "Hang Hani", "Hans": "Hani", "Hant": "Hani"}


def is_wide(character: str) -> bool:
    """Whether this character is Chinese or Japanese."""
    return not character.isascii() and bool(_WIDE.match(character))


def is_unspaced(character: str) -> bool:
    """Whether this character belongs to a script that is written without spaces."""
    return not character.isascii() and bool(_UNSPACED.match(character))


def is_in_script(letter: str, script: str) -> bool:
    """Whether `letter` is used in the script with this ISO 15924 code, such as `Cyrl`."""
    return bool(_letters(script).match(letter))


def without_invisible(text: str) -> str:
    """`text` without soft hyphens, zero-width spaces, marks of direction and their like."""
    if text.isascii() or not _ANY_INVISIBLE.search(text):
        return text
    return _INVISIBLE.sub("", text)


def folded(text: str) -> str:
    """`text` without case and accents, for comparing words. Hangul is taken apart into letters."""
    if text.isascii():
        return text.lower()
    return _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold())).replace("ı", "i")


@functools.lru_cache(256)
def _letters(script: str) -> regex.Pattern:
    try:
        return regex.compile(
            "|".join(rf"\p{{scx={s}}}" for s in _PARTS.get(script, script).split())
        )
    except regex.error:  # Unicode does not have this script, so any letter may stand for it.
        return regex.compile(".")
