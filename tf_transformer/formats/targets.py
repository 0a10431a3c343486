"""Choosing the language that a model translates into, where a prefix decides it."""

import dataclasses

from tf_transformer.errors import UserError
from tf_transformer.model_directory import Description, Languages
from tf_transformer.text.paired_vocabulary import PairedVocabulary
from tf_transformer.text.prefixes import Prefixes


def with_language(
    description: Description, target_lang: str | None, name: str, *, insist: bool = True
) -> Description:
    """The model called `name`, set to translate into `target_lang`.

    Without `insist`, `target_lang` is there to pick a side of a corpus, and is no fault in a model
    that is not set to any language's prefix.
    """
    prefixes, own = description.vocabulary.prefixes, description.languages.target
    by_line = description.vocabulary.takes_tags and not prefixes.default
    must_choose = bool(prefixes.by_language) and not by_line
    choices = ", ".join(sorted(prefixes.by_language))
    if not target_lang:
        if must_choose and not prefixes.default:
            raise UserError(f"Choose the language for {name} with --target_lang: {choices}.")
        return description

    from tf_transformer.text import languages

    def closeness(language: str) -> int:
        return languages.closeness(target_lang, language)

    if (best := max(prefixes.by_language, key=closeness, default=None)) and closeness(best):
        return _with(description, Prefixes(prefixes.by_language, prefixes.by_language[best]), best)
    if prefixes.by_language and (insist or must_choose):
        other_way = ", or import the model with a --prefix of your own"
        raise UserError(
            f"{name} has no prefix for target_lang={target_lang}. Choose among {choices}"
            f"{'' if description.vocabulary.takes_tags else other_way}."
        )
    if insist and own and not closeness(own):
        raise UserError(f"{name} translates into {own} only; leave out target_lang={target_lang}.")
    return description


def with_prefix(description: Description, prefix: str, name: str) -> Description:
    """The model with `prefix` before every source. An empty one means none."""
    prefix, offered = prefix.strip(), description.vocabulary.prefixes.by_language
    for language, its_prefix in offered.items():
        if prefix == its_prefix:
            return _with(description, Prefixes(offered, prefix), language)
    if isinstance(description.vocabulary, PairedVocabulary):
        tags = " ".join(sorted(offered.values())) or "none"
        raise UserError(f"{name} takes no prefix {prefix!r}, only its own tags: {tags}.")
    if description.vocabulary.unknown_id in description.vocabulary.prefix_ids(prefix):
        raise UserError(f"The prefix {prefix!r} has characters that {name} does not know.")
    return _with(description, Prefixes(default=prefix), None)


def _with(description: Description, prefixes: Prefixes, language: str | None) -> Description:
    from tf_transformer.text import languages

    vocabulary = description.vocabulary.with_prefixes(prefixes)
    vocabulary.check_fits(description.config)
    source, before = description.languages
    if source and language and languages.closeness(language, source):  # The other direction.
        source = before if len(prefixes.by_language) == 2 else None
    pair = Languages(source, language and languages.tag(language))
    return dataclasses.replace(description, vocabulary=vocabulary, languages=pair)
