import pytest
from documents.rewritten import lines, rewritten
from markdown_it import MarkdownIt

from tf_transformer import UserError


@pytest.mark.parametrize(
    "expected",
    [
        "SETEXT\n===\n\n## 1. INSTALL ##\n\n# TITLE {#anchor}\n",
        "+++\ntitle = 'no'\n+++\nYES",
        "---\ntitle: no\n\nlist:\n  - no\n---\n\nYES\n\n---\n\nYES\n",
        "- [ ] ONE\n- [x] TWO\n    1) _AN __OX___\n\t- FIVE\n\n      ~~~\n      no\n      ~~~\n",
        "> [!note]\n> ONE\\\n> TWO  \n> THREE\n> > FOUR\n",
        "| AN | AN |\n|:-|-:|\n| `a\\|b` OR C \\| D | ~~OLD~~ |\nNO | PIPES\n",
        "A[^a] AND $x + y$ FOR $5 OR $6 :smile:\n\n$$\nno\n$$\n\n[^a]: NOTE\n",
        '!!! note\n    YES\n\n!!! tip "TITLE"\n    YES\n\n:::tip\nYES\n:::\n\nTERM\n: MEANING\n',
        "2 \\* 3 &copy; <kbd>ctrl</kbd> <b>BOLD</b> <https://a.org> [[page]] `` a`b ``",
        "[![ALT](a.svg 'TITLE')](<a b>) [TEXT][name] [`code`]\n\n[name]: /a\n[`code`]: /b 'no'",
        "[TEXT]({{ site.url }}/a) AND {{ name }}\n\n{% include a.html %}",
        '<div translate="no">\n\nno\n\n</div>\n\nAN <code> tag\n\nYES',
        "import {a,\n  b} from 'c'\n\nexport const a = 'b c'\n\nIMPORT YOUR FILES FROM 'HOME'",
        "YES\n{{< highlight c >}}\nif a\n\n# then\n{{< / highlight >}}\nYES",
        "- YES\n\n  {%- highlight c %}\n  if it\n  {% endhighlight -%}",
        "{{< note >}}\nYES\n{{< /note >}}",
        '--8<-- "our footer.md"\n\n<<< @/a.js\n\nPRESS ++ctrl+del++ IN C++ OR G++\n\nh:mm a',
        "#\xa0TITLE",
        'PRESS <i class="material-icons">home</i> NOW',
        '1. <details>\n     <summary>MORE</summary>\n   <img alt="LOGO">\n\n   YES\n',
    ],
)
def test_only_prose_is_translated(expected):
    """Capitals show what is translated."""
    assert rewritten(expected.lower(), ".md") == expected


def test_a_wrapped_sentence_is_whole_and_comes_back_on_one_line():
    source = "> - The dog\n>   *runs\nfast*.\n"
    assert lines(source, ".md") == ["The dog <g1>runs fast</g1>."]
    assert rewritten(source, ".md") == "> - THE DOG *RUNS FAST*.\n"


def test_a_link_that_was_named_by_its_words_keeps_that_name():
    references = "\n\n[guide]: /a\n[list]: /b"
    text = rewritten(f"See [guide] and [list][].{references}", ".md")
    assert text == f"SEE [GUIDE][guide] AND [LIST][list].{references}"


@pytest.mark.parametrize(
    "answer",
    ["1. Mai", "# a", "- a", "> a", "---", "```", "*a* `b` | [a](b) <b>", "[a]: b", "&lt; \\."],
)
@pytest.mark.parametrize("source", ["Hi", "- Hi", "## Hi", "|Hi|\n|-|", "Hi  \nHi", "![Hi](a)"])
def test_an_answer_is_only_text(source, answer):
    parser = MarkdownIt().enable("table")

    def read(text):
        inline = [one for token in parser.parse(text) for one in token.children or [token]]
        inline = [inner for one in inline for inner in one.children or [one]]
        texts = [one.content if one.type.startswith("text") else f"({one.type})" for one in inline]
        return "".join(texts)

    assert read(rewritten(source, ".md", answer)) == read(source).replace("Hi", answer)


@pytest.mark.parametrize(
    ("link", "name", "which"),
    [
        ("[a](#the-café-ls)", "the-café-ls", 0),
        ("[a](#the-caf%C3%A9-ls)", "the-café-ls", 0),
        ("[a]: guide.md#the-cafe-ls_1", "the-cafe-ls_1", 1),
        ('<a href="#the-café-ls-1">a</a>', "the-café-ls-1", 1),
    ],
)
def test_a_heading_that_is_linked_to_keeps_its_name(link, name, which):
    headings = ["# {}The *café*: `ls`", "{}The café ls\n---", "# {}Other"]
    found = rewritten("\n\n".join([*headings, link]).replace("{}", ""), ".md").split("\n\n")
    for index, heading in enumerate(headings):
        anchor = f'<a id="{name}"></a>' * (index == which)
        assert found[index].lower() == heading.format(anchor).lower()


def test_a_heading_with_its_own_id_gets_no_other():
    assert (
        rewritten("# Setup {#setup}\n\n[go](#setup)", ".md") == "# SETUP {#setup}\n\n[GO](#setup)"
    )


@pytest.mark.parametrize("mark", ["- ", "> ", "1. > "])
def test_deep_blocks_are_translated_or_refused(mark):
    assert lines(f"{mark * 30}Deep", ".md") == ["Deep"]
    with pytest.raises(UserError, match="line 3: .*nested too deeply"):
        lines(f"Hi\n\n{mark * 120}Deep", ".md")


def test_nothing_is_escaped_without_need():
    assert rewritten("Hi", ".md", "a_b * 3 [c] <5 & C:\\x!") == "a_b * 3 [c] <5 & C:\\x!"


def test_emphasis_that_markdown_cannot_write_there_becomes_html():
    text = rewritten("Press **OK** now", ".md", "今<g1>「OK」</g1>を押す")
    assert text == "今<strong>「OK」</strong>を押す"
