"""A document through a stand-in for the translator, which by default writes capitals."""

import re

from tf_transformer.application.documents import Document
from tf_transformer.application.translation.job import Translation
from tf_transformer.stored.model_directory import Languages


def capitals(line):
    """Leaves tags and placeholders as they are."""
    return re.sub(
        r"<[^<>]*>|\{\w+\}|%(?:\(\w+\))?\w|(\w+)",
        lambda one: one[0].upper() if one[1] else one[0],
        line,
    )


def with_warnings(source, suffix, answer=capitals, target="de"):
    """`answer` is a function of the line, or the one answer to every line."""
    document = Document(source, suffix, Languages("en", target), "file")
    answers = [answer(text.line) if callable(answer) else answer for text in document.texts]
    return document.write([Translation(one, 0.0, False) for one in answers])


def rewritten(source, suffix, answer=capitals, target="de"):
    text, warnings = with_warnings(source, suffix, answer, target)
    assert not warnings
    return text


def lines(source, suffix):
    """What the translator is asked."""
    return [text.line for text in Document(source, suffix, Languages("en", "de"), "file").texts]
