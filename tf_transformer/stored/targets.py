"""Choosing the language that a model translates into, where a prefix decides it."""

import dataclasses

from tf_transformer.errors import UserError
from tf_transformer.stored.model_directory import Description, Languages
from tf_transformer.text import languages
from tf_transformer.text.paired_vocabulary import PairedVocabulary
from tf_transformer.text.prefixes import Prefixes, language_tag


def with_language(
    description: Description, target_lang: str | None, name: str, *, insist: bool = True
) -> Description:
    """The model called `name`, set to translate into `target_lang`.

    Without `insist`, `target_lang` may only be there to pick a side of a corpus. A model that has
    no prefix for it is then left as it is, unless it needs a language to be chosen.
    """
    prefixes, own = description.vocabulary.prefixes, description.languages.target
    by_line = description.vocabulary.takes_tags and not prefixes.default
    must_choose = bool(prefixes.by_language) and not by_line
    choices = ", ".join(sorted(prefixes.by_language))
    if not target_lang:
        if must_choose and not prefixes.default:
            raise UserError(f"Choose the language for {name} with --target_lang: {choices}.")
        return description
    if language := prefixes.language_for(target_lang):
        return _with_own_prefix(description, language)
    if prefixes.by_language and (insist or must_choose):
        other_way = ", or import the model with a --prefix of your own"
        raise UserError(
            f"{name} has no prefix for target_lang={target_lang}. Choose among {choices}"
            f"{'' if description.vocabulary.takes_tags else other_way}."
        )
    if insist and own and not languages.closeness(target_lang, own):
        raise UserError(f"{name} translates into {own} only; leave out target_lang={target_lang}.")
    return description


def with_prefix(description: Description, prefix: str, name: str) -> Description:
    """The model with `prefix` before every source. An empty one means none."""
    prefix, offered = prefix.strip(), description.vocabulary.prefixes.by_language
    for language, its_prefix in offered.items():
        if prefix == its_prefix:
            return _with_own_prefix(description, language)
    if isinstance(description.vocabulary, PairedVocabulary):
        tags = " ".join(sorted(offered.values())) or "none"
        raise UserError(f"{name} takes no prefix {prefix!r}, only its own tags: {tags}.")
    if description.vocabulary.unknown_id in description.vocabulary.prefix_ids(prefix):
        raise UserError(f"The prefix {prefix!r} has characters that {name} does not know.")
    return _with(description, Prefixes(default=prefix), Languages(description.languages.source))


def _with_own_prefix(description: Description, language: str) -> Description:
    """The model with the prefix of `language` as its default, and the source that goes with it."""
    prefixes, target = description.vocabulary.prefixes, language_tag(language)
    source, target_before = description.languages
    trained = [direction.partition(" ") for direction in prefixes.directions]
    sources = [one for one, _, other in trained if languages.closeness(other, target)]
    if len(sources) == 1:
        [source] = sources
    elif source and languages.closeness(target, source):  # The opposite direction.
        source = target_before if len(prefixes.by_language) == 2 else None
    prefixes = dataclasses.replace(prefixes, default=prefixes.by_language[language])
    return _with(description, prefixes, Languages(source, target))


def _with(description: Description, prefixes: Prefixes, pair: Languages) -> Description:
    vocabulary = description.vocabulary.with_prefixes(prefixes)
    vocabulary.check_fits(description.config)
    return dataclasses.replace(description, vocabulary=vocabulary, languages=pair)
