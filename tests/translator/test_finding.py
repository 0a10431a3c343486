import pytest

from tf_transformer.application.protection import syntax
from tf_transformer.application.protection.finding import mask
from tf_transformer.text import sentences
from tf_transformer.text.scripts import without_invisible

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
    sentences.WORD,
    "\U000f0000",
    *["%s", "%(name)d", "%1$s", "%.2f", "%-5d", "%@", "%1", "%PATH%", "$1", "$HOME", "${x}"],
    *["{0}", "{}", "{name}", "{0:.2f}", "{{x}}", "{{ user.name }}", "%{x}", "{% if x %}"],
    *["{n, plural, one {# day} other {# days}}", "<%= x %>", "&amp;", "&#39;", "&#x1F600;"],
    *["<br/>", '<img src="a.png" alt="a > b">', '<x id="1"/>', "<!-- a. B -->", "{\\an8}", "[12]"],
    *["`make all`", "`` a`b ``", "<code>a.b()</code>", "max_length", "~/a/b.txt", "--dry_run"],
    *["/usr/bin", "C:\\new\\table", "@tom_1", "#news"],
    *["#café", "#猫", "#100DaysOfCode", "@bob@example.social", "[X24X]", "__count__", "%name%"],
    *["@:labels.hours", "@:.hoursUnit", "@.lower:password", "@:(a.b)", "@:{'a b'}", "%title"],
    *[
        "%,d",
        "%d%%",
        "%(,.2f",
        "%<s",
        "%H:%M",
        "%Y-%m-%d",
        "%1$tY",
        "%tB",
        "%q",
        "%v",
        "%+v",
        "%#v",
        "%T",
    ],
    *["%[2]d", "%[1]*d", "%jd", "%Lf", "%zu", "%lld", "%hhx", "%.*s", "%'d", "%(user.name)s"],
    *["%#@files@", "%1$#@n@", "%2$@", "%<PRIu64>", "%08<PRIx32>", "%<name>s", "$t(terms)"],
    *["C:\\Program Files (x86)\\My App\\x.txt", "\\\\host\\a b\\c", "%APPDATA%\\App\\a.ini"],
]


@pytest.mark.parametrize("span", SPANS)
def test_a_span_is_found_without_the_text_around_it(span):
    for around in ("{}", "See {}.", 'See "{}", or not', "(see {})", "Is it {}?!"):
        masked, [found] = mask(around.format(span))
        assert (masked, found.text) == (around.format(found.role), span)


@pytest.mark.parametrize(
    "span", ["@support", "#news", "max_length", "%s", "$HOME", "/usr/bin", "C:\\a", "example.com/a"]
)
def test_a_span_is_found_between_letters_that_cling_to_it(span):
    for around in ("詳しくは{}に連絡", "请联系 {}获取", "먼저 {}에서", "ติดต่อ{}เพื่อ"):
        assert syntax(around.format(span)) == [span]


@pytest.mark.parametrize(
    "text",
    [
        *["It costs 3.50, i.e. 5 @ 0.70.", "and/or 3.5/10", "Acme™ © #1", "He left.Come back."],
        *["www.", "50% off, 100%sure", "$5.50, $25 or $3 million", "2 * 3 * 4", "a < b > c"],
        *["He [the king] left", "R&D; AT&T", "well--maybe", "It&#39;s a caf&eacute;", "d**n"],
        *["5 % der Leute", "einer 5 %igen Lösung", "le % d'eau", "US$5"],
        *[
            "It costs $5.",
            "$7 for one, and $1.50 for the other",
            "Set it on|off here.",
            "ls [-a|-b]",
        ],
    ],
)
def test_ordinary_text_is_not_masked(text):
    assert mask(text) == (text, [])


def test_an_address_ends_where_unspaced_text_begins():
    found = mask("詳細はhttps://example.com/aを見てme@example.jpへ。")[1]
    assert [span.text for span in found] == ["https://example.com/a", "me@example.jp"]


def test_brackets_around_an_address_go_with_it():
    masked, [span] = mask("Ann <ann@example.com> wrote.")
    assert (masked, span.text) == (f"Ann {sentences.ASIDE} wrote.", "<ann@example.com>")


@pytest.mark.parametrize(
    ("text", "roles"),
    [
        ("<b>a <i>b</i></b>", "(a (b))"),
        ("**a** _b_ ~~c~~ [u]d[/u] <1>e</1>", "(a) (b) (c) (d) (e)"),
        ("[a](https://example.com/(b)) ![c](d.png) [e][my.ref]", "(a) (c) (e)"),
        ("[![a](b.svg)](https://example.com)", "((a))"),
        ("**a *b*** ***c***", "(a (b)) (c)"),
        ("<b>a <i>b</b> c</i>", "(a ·b) c·"),
        ("<li>a<br>b<br>C</li>", "|a·b|C|"),
        ("I love it #cats #pets", "I love it ·"),
        ("```python", "|"),
        ("00:01.000 --> 00:04.000 align:start", "|"),
        ('[docs]: https://example.com "The docs"', "|"),
    ],
)
def test_tags_find_their_partners(text, roles):
    signs = str.maketrans(
        sentences.OPEN + sentences.CLOSE + sentences.ASIDE + sentences.BREAK, "()·|"
    )
    assert mask(text)[0].translate(signs) == roles


@pytest.mark.parametrize("invisible", "\xad\u200b\u200c\u200d\u200e\u202a\u2060\u2066\ufe0f\u034f")
def test_invisible_characters_go(invisible):
    assert without_invisible(invisible.join(["", "win", "dow ", "окно", ""])) == "window окно"


@pytest.mark.parametrize(
    "text", ["می\u200cخواهم", "क्\u200dष", "👩🏽\u200d🚀", "❤\ufe0f\u200d🔥", "1️⃣"]
)
def test_joiners_that_spell_something_stay(text):
    assert without_invisible(f"\u200e{text}") == text


def test_a_dollar_sign_marks_an_argument_only_if_there_is_a_first_one():
    assert (syntax("Move $2 to $1."), syntax("I gave him $2.")) == (["$2", "$1"], [])


def test_a_name_after_a_percent_sign_does_not_take_the_next_one():
    assert syntax("%serror%s: %name% left") == ["%serror", "%s", "%name%"]


def test_plural_forms_are_parted_by_their_bars():
    assert syntax("One car.|Two cars.") == syntax("one car|{0} cars")[:1] == ["|"]


def test_a_percent_sign_before_a_number_is_text_where_the_language_puts_it_there():
    assert (syntax("Yüzde %50 ve %s", "tr"), syntax("%50 and %s", "en")) == (["%s"], ["%50", "%s"])


def test_the_syntax_of_a_message_leaves_its_branches_out():
    one, other = (syntax(f"<b>{{n, plural, other {{# {word}}}}}</b>") for word in ("days", "Tage"))
    assert one == other == ["<b>", "{n, plural, other {}}", "</b>"]
