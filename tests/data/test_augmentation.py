import collections
import re

from translator.fake_engine import vocabulary

from tf_transformer.data.augmentation import Augmented
from tf_transformer.text.prefixes import Prefixes

PAIRS = [
    ("Tom sees 12 dogs.", "Tom sieht 12 Hunde."),
    ("Two men play in the park!", "Zwei Männer spielen im Park!"),
    ("Why?", "Warum?"),
] * 1000


def added(pairs=PAIRS, seed=1, words=None):
    found = list(Augmented(pairs, words or vocabulary(), ("English", "de"), seed))
    return list((collections.Counter(found) - collections.Counter(pairs)).elements())


def test_a_small_share_is_added_and_the_seed_decides_which():
    corpus = Augmented(PAIRS, vocabulary(), ("en", "de"), 1)
    assert list(corpus) == list(corpus)
    assert collections.Counter(corpus) >= collections.Counter(PAIRS)
    assert 0.035 < len(added()) / len(PAIRS) < 0.055
    assert added(seed=2) != added()


def test_each_variant_is_still_a_translation():
    forms = [
        r"(\S+) sees (\d+) dogs(\.?)\|\1 sieht \2 Hunde\3",
        r"(\d+) men play in the park!\|\1 Männer spielen im Park!",
        r"Two men play in the (\S+)!\|Zwei Männer spielen im \1!",
        r"TOM SEES 12 DOGS.\|TOM SIEHT 12 HUNDE.|TWO MEN.*\|ZWEI MÄNNER.*|WHY\?\|WARUM\?",
    ]
    texts = ["|".join(pair) for pair in added()]
    assert all(any(re.fullmatch(form, text) for form in forms) for text in texts)
    for sign in ("^[A-Z ]{8}", r"dogs\|", r"sees \d{4}", r"^\d+ men", "%", "{", r"the [A-Z]\w+!"):
        assert any(re.search(sign, text) for text in texts), sign


def test_the_tag_of_a_language_stays():
    tagged = [(f"<2de> {source}", target) for source, target in PAIRS]
    variants = added(tagged, words=vocabulary().with_prefixes(Prefixes({"de": "<2de>"})))
    assert variants and all(source.startswith("<2de> ") for source, _ in variants)
