"""Which languages a line is translated between, and whether the model has learned that."""

from tf_transformer.application.protection.asking import Fault
from tf_transformer.engines.engine import Engine, Languages
from tf_transformer.text import languages
from tf_transformer.text.prefixes import TAG, language_tag


class Direction:
    """That of the lines that begin with `tag`, or of those without one."""

    def __init__(self, engine: Engine, source_lang: str | None, tag: str) -> None:
        vocabulary, (usual, target) = engine.vocabulary, engine.languages
        prefixes = vocabulary.prefixes
        offered = {prefix: language_tag(code) for code, prefix in prefixes.by_language.items()}
        learned = [Languages(*one.split()) for one in prefixes.directions]
        self.faults: list[Fault] = []
        self.tag = tag if vocabulary.split_tag(tag)[0] else ""  # What the model is given.
        if self.tag:
            default, target = target, offered.get(tag)
            if _same(usual, target):  # The way back.
                usual = default if len(offered) == 2 else None
        elif tag and not _same(target, TAG.sub(r"\1", tag)):
            self.faults.append(Fault("unknown tag", tag))
        if offered and not self.tag and not prefixes.default:
            self.faults = [Fault("no tag", min(offered))]
        self.languages = Languages(source_lang or usual, target)
        # A model that recorded no directions is known to have learned only what its languages say.
        if not learned and (vocabulary.takes_tags or not usual):
            is_learned = not (offered and _same(source_lang, target))
        else:
            directions = learned or [Languages(usual, target)]
            is_learned = any(
                languages.fit([*map(_base, self.languages)], [*map(_base, one)])
                for one in directions
            )
        if source_lang and not is_learned:
            self.faults.append(Fault("direction", f"from {source_lang} into {target or 'that'}"))
        sources = [source_lang] if source_lang else [one.source for one in learned] or [usual]
        self._sources = {*map(_base, sources)}
        self._rivals = (
            {*map(_base, offered.values()), _base(usual)} if vocabulary.takes_tags else ()
        )

    def is_foreign(self, text: str) -> bool:
        """Whether `text` is clearly in no language that the model is known to translate from."""
        return all(source and languages.rules_out(text, source) for source in self._sources)

    def check(self, translation: str) -> list[Fault]:
        """A model may ignore a tag, and write another of its languages."""
        target = _base(self.languages.target)
        if target and target in self._rivals and languages.rules_out(translation, target):
            return [Fault("language", target)]
        return []


def _base(language: str | None) -> str | None:
    return language and languages.base(language)


def _same(one: str | None, other: str | None) -> bool:
    return bool(one) and _base(one) == _base(other)
