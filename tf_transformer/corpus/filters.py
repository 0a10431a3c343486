"""The reasons to drop a pair, and the tests for those that one pair shows by itself."""

import itertools
import re
from collections.abc import Iterable, Iterator

from tf_transformer.corpus.config import CleaningConfig
from tf_transformer.errors import UserError
from tf_transformer.text import languages

# Each reason in words, with the way to keep its pairs. A pair counts under the first that applies.
WORDS = {
    "untranslated": "not translated into this language",
    "placeholder": "has a placeholder whose text the file does not give",
    "fuzzy": "marked as fuzzy, draft, rejected or in need of review",
    "undecodable": "undecodable bytes (check --encoding; --nodrop_undecodable keeps them)",
    "empty": "empty side (--nodrop_empty keeps them)",
    "too_long": "too long (--nodrop_too_long keeps them)",
    "length_ratio": "length ratio (--nodrop_length_ratio keeps them)",
    "copy": "copy of the source (--nodrop_copies keeps them)",
    "overlap": "also in the validation or test set (--nodrop_overlap keeps them)",
    "duplicate": "duplicate (--nodrop_duplicates keeps them)",
    "wrong_language": "in another language (--drop_wrong_language)",
    "unlikely": "unlikely to be a translation (--filter_model)",
}

_LANGUAGE_ODDS = 0.1
# Added to both lengths, because short sentences differ by large factors: "Go." "Mach dich auf!"
_SLACK = 10
# A Chinese character, a kana or a Hangul syllable says about as much as three letters.
_DENSE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U000323af]")
_DENSE_WEIGHT = 3


def fault(source: str, target: str, cleaning: CleaningConfig) -> str | None:
    """Lengths are in characters, not words, since many languages have no spaces."""
    if cleaning.drop_empty and not (source and target):
        return "empty"
    lengths = len(source), len(target)
    if cleaning.drop_too_long and max(lengths) > cleaning.max_characters:
        return "too_long"
    if (
        cleaning.drop_length_ratio
        and min(lengths)  # An empty side that got this far is wanted.
        and _ratio(*lengths) > cleaning.max_length_ratio
        and _ratio(_weight(source), _weight(target)) > cleaning.max_length_ratio
    ):
        return "length_ratio"
    if cleaning.drop_copies and source and source == target:
        return "copy"
    return None


def in_wrong_language(pairs: Iterable[tuple[str, str]], asked: list[str | None]) -> Iterator[bool]:
    """Whether py3langid finds a side of each pair far likelier to be in another language."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    labels, expected = {languages.base(label): label for label in identifier.labels}, []
    for side, language in enumerate(asked):
        if not language:  # Then it is what most of the text is in.
            found = [identifier.classify(pair[side])[0] for pair in itertools.islice(pairs, 1000)]
            language = max(found, key=found.count, default="en")
        if not (label := labels.get(languages.base(language).replace("nb", "no"))):
            raise UserError(f"--drop_wrong_language cannot tell {language}; leave it out.")
        expected.append(label)
    for pair in pairs:
        ranks = zip(map(identifier.rank, pair), expected, strict=True)
        yield any(dict(rank)[label] < _LANGUAGE_ODDS * rank[0][1] for rank, label in ranks)


def _ratio(one: int, other: int) -> float:
    return (max(one, other) + _SLACK) / (min(one, other) + _SLACK)


def _weight(text: str) -> int:
    return len(text) + (_DENSE_WEIGHT - 1) * len(_DENSE.findall(text))
