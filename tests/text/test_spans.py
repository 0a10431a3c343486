import pytest

from tf_transformer.text import numbers, spans

SPANS = [
    "https://example.com/a_(b)?c=d&e=%20#f",
    "HTTP://EXAMPLE.COM:8080/",
    "ftp://user:secret@example.com/file.tar.gz",
    "https://de.example.org/wiki/Größe",
    "https://ja.example.org/wiki/東京",
    "https://example.com/it's",
    "www.example.museum",
    "example.com",
    "docs.example.org/a/b.html",
    "bit.ly/3abc",
    "first.last+tag@mail.example.co.uk",
    "o'brien@example.ie",
    "jörg@müller.de",
    "mailto:me@example.com?subject=Hi",
    "😀",
    "👍🏽",
    "👨‍👩‍👧‍👦",
    "🇩🇪🇫🇷",
    "❤️",
    "1️⃣",
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    spans.WORD,
    "\U000f0000",
    *["%s", "%(name)d", "%1$s", "%.2f", "%-5d", "%@", "%1", "%PATH%", "$1", "$HOME", "${x}"],
    *["{0}", "{}", "{name}", "{0:.2f}", "{{x}}", "{{ user.name }}", "%{x}", "{% if x %}"],
    *["{n, plural, one {# day} other {# days}}", "<%= x %>", "&amp;", "&#39;", "&#x1F600;"],
    *["<br/>", '<img src="a.png" alt="a > b">', '<x id="1"/>', "<!-- a. B -->", "{\\an8}", "[12]"],
    *["`make all`", "`` a`b ``", "<code>a.b()</code>", "max_length", "~/a/b.txt", "--dry_run"],
    *["/usr/bin", "C:\\new\\table", "@tom_1", "#news"],
]


@pytest.mark.parametrize("span", SPANS)
@pytest.mark.parametrize("around", ["{}", "See {}.", 'See "{}", or not', "(see {})", "Is it {}?!"])
def test_a_span_is_found_without_the_punctuation_around_it(span, around):
    masked, [found] = spans.mask(around.format(span))
    assert (masked, found.text) == (around.format(found.role), span)


@pytest.mark.parametrize(
    "text",
    [
        *["It costs 3.50, i.e. 5 @ 0.70.", "and/or 3.5/10", "Acme™ © #1", "He left.Come back."],
        *["www.", "50% off, 100%sure", "$5.50, $25 or $3 million", "2 * 3 * 4", "a < b > c"],
        *["He [the king] left", "R&D; AT&T", "well--maybe"],
    ],
)
def test_ordinary_text_is_not_masked(text):
    assert spans.mask(text) == (text, [])


def test_an_address_ends_where_unspaced_text_begins():
    found = spans.mask("詳細はhttps://example.com/aを見てme@example.jpへ。")[1]
    assert [span.text for span in found] == ["https://example.com/a", "me@example.jp"]


def test_brackets_around_an_address_go_with_it():
    masked, [span] = spans.mask("Ann <ann@example.com> wrote.")
    assert (masked, span.text) == (f"Ann {spans.ASIDE} wrote.", "<ann@example.com>")


@pytest.mark.parametrize(
    ("text", "roles"),
    [
        ("<b>a <i>b</i></b>", "(a (b))"),
        ("**a** _b_ ~~c~~ [u]d[/u] <1>e</1>", "(a) (b) (c) (d) (e)"),
        ("[a](https://example.com/(b)) ![c](d.png) [e][f]", "(a) (c) (e)"),
        ("[![a](b.svg)](https://example.com)", "((a))"),
        ("**a *b*** ***c***", "(a (b)) (c)"),
        ("<b>a <i>b</b> c</i>", "(a ·b) c·"),
        ("<li>a<br>b<br>C</li>", "|a·b|C|"),
        ("```python", "|"),
        ("00:01.000 --> 00:04.000 align:start", "|"),
        ('[docs]: https://example.com "The docs"', "|"),
    ],
)
def test_tags_find_their_partners(text, roles):
    signs = str.maketrans(spans.OPEN + spans.CLOSE + spans.ASIDE + spans.BREAK, "()·|")
    assert spans.mask(text)[0].translate(signs) == roles


@pytest.mark.parametrize("invisible", "\xad\u200b\u200c\u200d\u200e\u202a\u2060\u2066\ufe0f\u034f")
def test_invisible_characters_go(invisible):
    assert spans.without_invisible(invisible.join(["", "win", "dow ", "окно", ""])) == "window окно"


@pytest.mark.parametrize(
    "text", ["می\u200cخواهم", "क्\u200dष", "👩🏽\u200d🚀", "❤\ufe0f\u200d🔥", "1️⃣"]
)
def test_joiners_that_spell_something_stay(text):
    assert spans.without_invisible(f"\u200e{text}") == text


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Pay $1,275.50 or 1 200 € by 2024-03-15.", ["$1,275.50", "1 200 €", "2024-03-15"]),
        ("At 3:45 p.m. it was -7 °C, 5% less.", ["3:45 p.m.", "-7 °C", "5%"]),
        (
            "AB-4471, an A320, v2.1.3 and COVID-19-related",
            ["AB-4471", "A320", "v2.1.3", "COVID-19"],
        ),
        ("The 24-year-old was 3rd in the mid-1990s, by 13.7 km.", ["24", "3", "1990", "13.7 km"]),
    ],
)
def test_numbers_and_codes_are_found_whole(text, found):
    assert [match[0] for match in numbers.PATTERN.finditer(text)] == found


@pytest.mark.parametrize(
    ("number", "right", "wrong"),
    [
        ("7", ["7.", "am 7. Mai", "٧"], ["77", "7,5", "1.7", "17:00"]),
        ("13.7", ["13,7"], ["137", "13", "13,70"]),
        ("$1,275.50", ["1.275,50 $", "1 275,50", "1275,50"], ["1,275,50", "1.275", "127.550"]),
        ("25000", ["25.000", "25'000"], ["2.5000", "250"]),
        ("10-15", ["10–15", "10 bis 15"], ["15-10", "1015"]),
        ("-3", ["−3", "minus 3"], ["3"]),
        ("10:30", ["10.30 Uhr", "10 h 30"], ["22:30", "10 Uhr"]),
    ],
)
def test_only_separators_may_change(number, right, wrong):
    assert [text for text in right + wrong if any(numbers.copies(number, text))] == right
