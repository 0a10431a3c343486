import pytest
from documents.rewritten import lines, rewritten, with_warnings

from tf_transformer import UserError
from tf_transformer.application.documents import Document
from tf_transformer.application.translation.job import Translation
from tf_transformer.engines import Languages


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<p>A <b>big <i>old</i></b>\n  dog.</p>", ["A <g1>big <g2>old</g2></g1> dog."]),
        ("<p><b><i class=icon></i> Save it</b></p>", ["Save it"]),
        ("<a href=a>Home</a> | <a href=b>About us</a>", ["Home", "About us"]),
        ("<span>The dog </span><span>runs.</span>", ["<g1>The dog </g1><g2>runs.</g2>"]),
        ("Run <code>git <b>push</b></code> now.<sup>1</sup>", ["Run {x1} now.<x2/>"]),
        ("Click <svg><title>Gear</title></svg> here", ["Click <x1/> here"]),
        (
            "Welcome to<br>\nour shop.<br>Main Street<br>a@b.org",
            ["Welcome to our shop.", "Main Street"],
        ),
        ("<p translate=no>No<p>Yes", ["Yes"]),
        ("<ul><li class='a notranslate'>No <p translate=yes>Yes</p><li>Too</ul>", ["Yes", "Too"]),
        ("<div translate=no><div>No</div><img alt=No>No</div>Yes", ["Yes"]),
        ("<html lang=en>He said <q lang=fr>bonjour</q>.", ["He said {x1}."]),
        ("<pre>No</pre><textarea><b>No</textarea><!-- No --><![if x]><style>a{}</style>", []),
        ("<meta name=description content=Yes><meta name=viewport content=no>", ["Yes"]),
        (
            "<input type=submit value=Yes><input value=No><input type=submit name=a value=No>",
            ["Yes"],
        ),
        ("Hi {{ a.b }}, {% if a > b %}you won{% endif %}", ["Hi {x1},", "you won"]),
        ("Don&rsquo;t write &lt;g1&gt; <b>here</b> &amp", ["Don’t write <g1> <g2>here</g2> &"]),
        ("<b>Badly <i>nested</b> tags</i>", ["Badly", "nested", "tags"]),
    ],
)
def test_what_a_visitor_reads_is_asked_for_in_whole_sentences(source, expected):
    assert lines(source, ".html") == expected


def test_markup_and_entities_stay_as_they_were_written():
    source = "<P CLASS=a\n>See &copy;&nbsp;<A href='x?a&b' title='it' >this</A ><br/>"
    expected = "<P CLASS=a\n>SEE &copy;&nbsp;<A href='x?a&b' title='IT' >THIS</A ><br/>"
    assert rewritten(source, ".html") == expected


def test_markup_follows_its_words():
    answer = "<g2>Ich</g2> habe {x3} <g1>gesehen</g1>."
    source = "<b>Seen</b> by <a href=x>me</a> was <kbd>A</kbd>."
    assert (
        rewritten(source, ".html", answer) == "<a href=x>Ich</a> habe <kbd>A</kbd> <b>gesehen</b>."
    )


def test_a_line_break_in_a_sentence_keeps_its_proportion():
    source = "<h1>Welcome to<br>our shop</h1>"
    assert rewritten(source, ".html", "Hallo in dem Laden") == "<h1>Hallo in<br>dem Laden</h1>"
    assert rewritten(source, ".html", "店へようこそ") == "<h1>店へよ<br>うこそ</h1>"
    assert rewritten(source, ".html", "Hallo") == "<h1>Hallo<br></h1>"


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("<html>", "pt-br", '<html lang="pt-BR">'),
        ("<html xml:lang='en' lang=en>", "de", "<html xml:lang='de' lang=\"de\">"),
        ("<html lang=en>", "ar", '<html lang="ar" dir="rtl">'),
        ("<html lang=en>", None, "<html lang=en>"),
        ("<p lang=en-GB><p lang=fr>", "de", '<p lang="de"><p lang=fr>'),
    ],
)
def test_the_language_is_set(source, target, expected):
    assert rewritten(source, ".html", target=target) == expected


@pytest.mark.parametrize("page", ["<html lang=fr>Salut", "<html><body lang='fr-CA'>Salut"])
def test_a_page_in_another_language_is_refused(page):
    with pytest.raises(UserError, match="names fr.* as its source.*--source_lang"):
        lines(page, ".html")
    assert lines('<html lang="{{ lang }}">Hello', ".html") == ["Hello"]


@pytest.mark.parametrize(
    "expected",
    [
        '<button><i class="material-icons">delete</i> REMOVE IT</button>',
        '<span class="material-symbols-outlined md-24">\n  arrow_back\n</span>',
        '<mat-icon>home</mat-icon> <b class="lexicon">WORD</b>',
        '<input placeholder="dd/mm/yyyy"><td>v2.1</td><td>h:mm a</td><td>NAME</td>',
        "<p>SEE</p>\n{% highlight html %}\n<p>some code</p>\n{% endhighlight %}\n<p>DONE</p>",
        'I LIKE <a href="/tags/cats" class="hashtag">#<span>cats</span></a> AND #<span>dogs</span>',
        'ASK <span class="h-card"><a href="/@bob">@<span>bob</span></a></span> NOW',
        'SEE <a href="/"><span>https://</span><span>a.org/the</span><span>/news</span></a> NOW',
        'SEE <a href="/"><span>https://www.</span><span>a.org/the</span></a> NOW',
    ],
)
def test_icons_code_and_names_stay(expected):
    assert rewritten(expected.lower(), ".html") == expected


def test_an_answer_is_only_text():
    text = rewritten('<p title="Hi">Hi</p>', ".html", '"><script>&lt;')
    escaped = "&gt;&lt;script&gt;&amp;lt;"
    assert text == f'<p title="&quot;{escaped}">"{escaped}</p>'


@pytest.mark.parametrize(
    "answer",
    [
        "Ein Hund {x3}",
        "<g1>Ein <g2>Hund</g2></g1> {x3}",
        "<g1>Ein <g2>Hund</g1> da</g2> {x3}",
        "</g1>Ein<g1> <g2>Hund</g2> {x3}",
        "<g1>Ein</g1> <g2>Hund</g2> {x3} {x3}",
        "<g1></g1> Ein <g2>Hund</g2> {x3}",
        "<g1>Ein</g1> <g2>Hund</g2> {x3} {{ secret }}",
        "",
    ],
)
def test_an_answer_that_would_damage_the_page_is_not_used(answer):
    source = "\n<p>\n<a>One</a> big <a>dog</a> <kbd>A</kbd></p>"
    text, (warning,) = with_warnings(source, ".html", answer)
    assert text == source
    assert warning.startswith("line 3: the translation")
    assert warning.endswith("left untranslated.")


def test_a_warning_shows_the_pages_own_markup():
    document = Document("A <b>big</b> dog", ".html", Languages("en", "de"))
    answer = Translation("Ein <g1>großer</g1> Hund", 0.0, False, ["no place for <g1> </g1>."])
    assert document.write([answer])[1] == ["line 1: no place for <b> </b>."]


def test_words_that_come_back_unchanged_keep_their_markup():
    source = "Acme\n  <b>Cloud</b>"
    assert rewritten(source, ".html", "<g1>Acme</g1> Cloud") == source


def test_deep_nesting_is_no_trouble():
    source = "<span>an " * 2000 + "</span>" * 2000
    assert rewritten(source, ".html") == source.replace(">an ", ">AN ")


@pytest.mark.parametrize("end", ["<a href='x", "<!-- note", "<script>let a", "</p"])
def test_a_page_that_is_cut_short_is_refused(end):
    with pytest.raises(UserError, match="file, line 2: .*cut short"):
        lines(f"<p>Hello\n{end}", ".html")
