"""Words after which a stop ends no sentence, for exports that split without `sentencex`."""

import string

from sacremoses.corpus import NonbreakingPrefixes

from tf_transformer.text import languages, sentences
from tf_transformer.text.vocabulary import SPACE, Vocabulary

_LONGEST_ABBREVIATION = 6


def abbreviations(language: str | None, vocabulary: Vocabulary) -> list[str]:
    """`sentencex` keeps its lists to itself, so it is asked about Moses' and the model's words."""
    codes = [languages.base(language)] if language else ["en", "de"]
    listed = [word.split()[0] for code in codes for word in NonbreakingPrefixes().words(code)]
    pieces = [piece.removeprefix(SPACE) for piece in vocabulary.side_pieces()]
    short = [piece for piece in pieces if piece.isalpha() and len(piece) <= _LONGEST_ABBREVIATION]
    words = {form for word in listed + short for form in (word, word.lower(), word.title())}
    words |= {a + b for a in string.ascii_uppercase for b in string.ascii_lowercase}  # As "Mt".
    return sorted(
        word
        for word in words
        if not word.isdigit() and len(sentences.split(f"See the {word}. Miller is", language)) == 1
    )
