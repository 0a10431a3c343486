"""Whether a text has a word in some form: inflected, or as a part of a compound."""

import functools

import regex

from tf_transformer.text import languages
from tf_transformer.text.scripts import folded

_WORD = regex.compile(r"[\w+#]+")
_SHORTEST_IN_A_COMPOUND = 5
LONGEST_ENDING = 4


def contains(translation: str, term: str) -> bool:
    """Whether each word of `term` is there: inflected, in a compound, or as a verb in two parts.

    It is generous, because a false "no" would have us replace a right translation.
    """
    text = folded(translation)
    words = _WORD.findall(folded(term))
    return all(_pattern(word).search(text) for word in words) if words else term in translation


def is_form_of(word: str, term: str, language: str | None) -> bool:
    """Whether a source's `word` is `term` with another ending. Both are in small letters.

    It is strict, because a false "yes" would put the term where it does not belong.
    """
    code = languages.base(language) if language else "en"
    if code == "en":  # Only plurals, since "saved" and "saving" seldom take the term for "save".
        endings = (("", "s"), ("", "es"), ("y", "ies"), ("f", "ves"), ("fe", "ves"), ("is", "es"))
        plurals = (term.removesuffix(old) + new for old, new in endings if term.endswith(old))
        return word in plurals and (word != term + "es" or term[-1] in "sxzho")
    if name := _stemmer_name(code):
        import snowballstemmer

        return len(set(snowballstemmer.stemmer(name).stemWords([word, term]))) == 1
    if not term.islower():  # A script without case, such as Korean with its particles.
        return word.startswith(term)
    return len(term) > 4 and word.startswith(term[:-1]) and len(word) <= len(term) + 2


@functools.lru_cache(256)
def _stemmer_name(code: str) -> str | None:
    import langcodes
    import snowballstemmer

    if not langcodes.tag_is_valid(code):
        return None
    name = langcodes.get(code).language_name().split()[0].lower()
    return name if name in snowballstemmer.algorithms() else None


@functools.lru_cache(4096)
def _pattern(word: str) -> regex.Pattern:
    if regex.search(r"\d", word):
        return regex.compile(rf"(?<!\d){regex.escape(word)}(?!\d)")
    if not word.islower():  # These scripts attach words on both sides, or have no spaces at all.
        ending = r"(?<=\p{Han}|\p{Katakana})\p{Hiragana}+$|(?<=...)(?:\u1103\u1161|[ةه]|\p{M}+)$"
        return regex.compile(regex.escape(regex.sub(ending, "", word)))
    stem = word[: max(3, len(word) - (2 if len(word) > 5 else 1))]
    forms = [rf"\b{regex.escape(stem)}\w{{0,{LONGEST_ENDING}}}\b"]
    if len(word) > 3:
        forms += [rf"\b{regex.escape(word)}|{regex.escape(word)}\w{{0,2}}\b"]
    if len(stem) >= _SHORTEST_IN_A_COMPOUND:
        forms += [regex.escape(stem)]
    for cut in range(2, min(7, len(stem) - 2)):  # "anmelden": "angemeldet", "melden Sie sich an".
        first, rest = regex.escape(stem[:cut]), regex.escape(stem[cut:])
        forms += [rf"\b{first}\w\w{rest}|\b{rest}.*\b{first}\b"]
    return regex.compile("|".join(forms))
