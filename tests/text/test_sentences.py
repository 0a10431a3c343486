import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tf_transformer.application.protection.finding import mask
from tf_transformer.text import sentences

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=100)

CASES = [
    ("en", "A dog runs. |A cat sleeps! |Why? |Nobody knows"),
    ("en", "Dr. Smith paid $3.50 on Jan. 3. |He left at 5 p.m. on foot."),
    ("en", "J. K. Rowling wrote it, e.g. in cafes. |No. 5 is the best."),
    ("en", "Help me. |Tom is ill. |No. |I said no. |Where is it?"),
    ("en", "hello there. |how are you? |fine."),
    ("en", "It is called Foo.Bar in version 2.1.3 of it."),
    ("en", "Wait... what was that?"),
    ("en", '"We lost. |It was close. |We will be back," he said.'),
    ("en", '"Where is it?" Tom asked. |"Here!" she said.'),
    ("en", 'He asked "Why?" |She left.'),
    ("en", '"Where is it?" |"It is here."'),
    ("en", "(See above. |It matters.) |Go on."),
    ("en", "1. Go home. |2. Eat."),
    ("en", "He went up Mt. Fuji. |It was cold."),
    ("en", "I am 20. |Peter is not."),
    ("en", "See https://example.com/a.B?c=D. |Write to me@example.co. |Thanks."),
    ("en", "Great! 😀 |See you.😀 |Bye."),
    ("en", "It is raining.|We met Tom.|He ran!|Who is Mr.Smith, Ph.D, of java.util.List?"),
    ("en", "It is old.[1] |It is small.[^note] |<b>It is here.</b> |*Go.* |Stop."),
    ("de", "Am 3. Oktober kam z. B. Dr. Müller zum 2. Mal. |Er blieb."),
    ("de", "Im 19. Jahrhundert gab es den 1. FC Köln nicht. |Das war 1890. |Kinder spielten."),
    ("de", "Ich bin 20. |Du nicht."),
    ("de-AT", "„Geh!“, sagte er. |Heinrich VIII. starb am 28. Jänner."),
    ("fr", "« Bonjour ! » |Il est parti. |M. Dupont reste."),
    ("ja", "こんにちは。|元気ですか？|「はい。」と言った。"),
    ("zh", "价格是3.5元。|你好吗?|我很好。"),
    ("hi", "यह घर है। |वह बड़ा है।"),
    ("el", "Πού είσαι; |Είμαι στο σπίτι."),
    ("en", "It rains; We stay: Tom says so."),
    ("hy", "Ես տանն եմ: |Նա դպրոցում է։ |Լավ:"),
    ("km", "ខ្ញុំទៅផ្សារ។ |គាត់នៅផ្ទះ។"),
    ("my", "ငါ သွားသည်။ |ကောင်းသည်။"),
    ("am", "ቤት ነኝ። |እሱ ትምህርት ቤት ነው።"),
    ("ur", "میں گھر پر ہوں۔ |وہ اسکول میں ہے۔"),
    ("bo", "ང་ཁྱིམ་ལ་ཡོད། |ཁོ་སློབ་གྲྭར་ཡོད།"),
    ("pl", "Mam lat 30. |Mieszkam w Polsce od 3. maja."),
    ("fi", "Olen 30. |Hän tuli 3. päivänä."),
    (None, "Mr. Smith came. |Er kam z. B. am 3. Mai bzw. Juni. |It rained."),
    ("xx", "A dog runs. |A cat sleeps."),
]


@pytest.mark.parametrize(("language", "marked"), CASES)
def test_split(language, marked):
    masked, _ = mask(marked.replace("|", ""))
    expected = [mask(sentence)[0] for sentence in marked.split("|")]
    assert sentences.split(masked, language) == expected


fragments = st.sampled_from(
    [*".!?…。」\"'()«» \u00a0,3", "Dr. ", "A dog", " runs", "犬", "é", "e\u0301", *sentences.MARKS]
)
texts = st.lists(fragments | st.characters(codec="utf-8"), max_size=40).map("".join)


@SEEDED
@given(texts, st.sampled_from(["en", "de", "ja", "el", None]))
def test_splitting_loses_nothing(text, language):
    parts = sentences.split(text, language)
    assert "".join(parts) == text
    assert all(part.strip() for part in parts) or not text.strip()


KNOWN = [
    "Der Hund rennt.",
    "Sie kommt am 3. Mai.",
    "Wo ist Dr. Weber?",
    "Es kostet ca. 3.50 Euro!",
    "Das war z. B. im 19. Jahrhundert.",
]


@SEEDED
@given(st.lists(st.sampled_from(KNOWN), min_size=1, max_size=8))
def test_sentences_that_were_joined_are_found_again(chosen):
    assert [part.strip() for part in sentences.split(" ".join(chosen), "de")] == chosen


@SEEDED
@given(texts.filter(lambda text: len(text) > 1))
def test_both_halves_hold_something(text):
    assert 0 < sentences.middle(text) < len(text)


@pytest.mark.parametrize(
    "marked",
    [
        "one two three; |four, five six seven",
        "one two three, |four five six seven",
        "one two three |four five six",
        "これは長い文で、|続きがまだあるのです",
        "aaaaaq\u0301\u0302\u0303|bbbbbbb",
    ],
)
def test_cuts_fall_at_the_best_place_near_the_middle(marked):
    assert sentences.middle(marked.replace("|", "")) == marked.index("|")


@pytest.mark.parametrize(
    ("translations", "line"),
    [
        (["One. ", "Two."], "One. Two."),
        (["One.", "Two."], "One. Two."),
        (["One.  ", "Two."], "One.  Two."),
        (["一つ。 ", "二つ。"], "一つ。二つ。"),
        (["ไปตลาด", "อยู่บ้าน"], "ไปตลาด อยู่บ้าน"),
        (["One. ", " ", "Three. "], "One. Three."),
    ],
)
def test_join(translations, line):
    assert sentences.join(translations) == line


def test_most_boundaries_of_real_news_are_found(real_data):
    for language in ("en", "de"):
        text = (real_data / f"wmt14-sample/newstest2013.{language}").read_text("utf-8")
        lines = [line for line in text.split("\n") if line.endswith((".", "!", "?"))]
        pairs = zip(lines, lines[1:], strict=False)
        found = [
            sentences.split(f"{one} {other}", language)[0] == f"{one} " for one, other in pairs
        ]
        assert sum(found) / len(found) > 0.96
