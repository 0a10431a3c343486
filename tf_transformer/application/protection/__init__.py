"""Keeps a model from breaking what must survive translation, without overruling it.

Syntax (placeholders, tags, code, addresses) has one right form, so it is enforced. Meaning
(numbers, terms, wording) has many, so only the model may change it: we ask again, or warn.

Start with `spans.py`, which has a class for each kind, and `protector.py`, which has the loop.
"""

from tf_transformer.application.protection.finding import syntax
from tf_transformer.application.protection.glossary import Glossary

__all__ = ["Glossary", "syntax"]
