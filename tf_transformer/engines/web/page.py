"""The page's files, which the web export and the server share. No TensorFlow is needed."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

from tf_transformer.stored.model_directory import Description

SITE = Path(__file__).parent / "site"
FILES = sorted(SITE.iterdir())

_FRONT_MATTER = re.compile(r"\A---\s*\n.*?\n---\s*\n", re.DOTALL)  # A Hub card's metadata.
_ABOUT = """<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8" />
    <meta name="viewport" content="width=device-width, initial-scale=1" />
    <meta http-equiv="Content-Security-Policy" content="script-src 'none'; img-src data:" />
    <link rel="icon" href="data:," />
    <link rel="stylesheet" href="style.css" />
    <title>About the model</title>
  </head>
  <body>
    <a href="./">Back to the translator</a>
    <article>{card}</article>
  </body>
</html>
"""


def about(description: Description) -> str:
    """`about.html`: the model's card. HTML in the card is shown as text, and never run."""
    card = _FRONT_MATTER.sub("", description.card.decode("utf-8-sig", "replace"))
    markdown = MarkdownIt("js-default").disable("image")
    return _ABOUT.format(card=markdown.render(card or "This model came without a description."))
