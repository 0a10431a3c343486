"""LibreTranslate's protocol: `/translate`, `/detect` and `/languages`."""

import itertools
import re
from collections.abc import Iterable
from typing import Any

import langcodes

from tf_transformer.application.documents import Document
from tf_transformer.application.protection.finding import ROLE, mask
from tf_transformer.application.server.batching import Client
from tf_transformer.application.server.service import Service, translate_by_line
from tf_transformer.errors import UserError
from tf_transformer.stored.model_directory import Description
from tf_transformer.text import languages
from tf_transformer.text.lines import clean

Answer = dict[str, Any]

_LONGEST_CODE = 35
_ENOUGH_TO_DETECT = 4000  # Characters, with markup.


def list_languages(service: Service) -> list[Answer]:
    """The answer to `/languages`. A direction that names no source takes any of the others."""
    pairs = [direction.languages for direction in service.directions.values()]
    return [
        {
            "code": _code(language),
            "name": _name(language),
            "targets": [
                _code(target)
                for source, target in pairs
                if target and target != language and source in (language, None)
            ],
        }
        for language in dict.fromkeys(filter(None, itertools.chain(*pairs)))
    ]


def detect(service: Service, client: Client, fields: Answer) -> list[Answer]:
    """The answer to `/detect`. A list in `q` is taken as one text."""
    with service.turn(client, texts := _texts(fields)):
        served = (code for one in service.directions.values() for code in one.languages)
        return [_detected(_words(texts), served)]


def translate(service: Service, client: Client, fields: Answer) -> Answer:
    """The answer to `/translate`. Where `q` is a list, each field of the answer is a list too."""
    texts = _texts(fields)
    direction = _direction(service, _language(fields, "source"), _language(fields, "target"))
    alternatives = str(fields.get("alternatives") or 0)
    if not re.fullmatch(r"\d{1,9}", alternatives):
        raise UserError("alternatives must be a whole number.")
    if (format := fields.get("format") or "text") not in ("text", "html"):
        raise UserError("format must be text or html.")
    count = int(alternatives)
    columns: Answer = {}
    with service.turn(client, texts):
        marked_up = texts if format == "html" else []
        documents = [Document(text, ".html", direction.languages) for text in marked_up]
        lines = [[text.line for text in document.texts] for document in documents]
        if fields["source"] == "auto":
            plain = map(_words, lines or ([text] for text in texts))
            columns["detectedLanguage"] = _check_language(list(plain), direction)
        if documents:
            job = service.job(client, direction)
            best = (found[0] for found in job.translate(itertools.chain(*lines)))
            written = (one.write([next(best) for _ in one.texts]) for one in documents)
            answers = [([html], list(warnings)) for html, warnings in written]
        else:
            # The whole beam whatever the count, so that such requests can share a batch.
            job = service.job(client, direction, n_best=service.decoding.beam_size if count else 1)
            answers = [
                (list(dict.fromkeys(one.text for one in found)), found[0].warnings)
                for found in translate_by_line(job, texts)
            ]

    columns["translatedText"] = [versions[0] for versions, _ in answers]
    columns["warnings"] = [warnings for _, warnings in answers]
    if count:
        columns["alternatives"] = [versions[1 : count + 1] for versions, _ in answers]
    is_list = isinstance(fields["q"], list)
    return columns if is_list else {name: column[0] for name, column in columns.items()}


def _texts(fields: Answer) -> list[str]:
    texts: Any = query if isinstance(query := fields.get("q"), list) else [query]
    if not all(isinstance(text, str) for text in texts):
        raise UserError("Give the text as q: a string, or a list of strings.")
    return texts


def _words(texts: list[str]) -> str:
    """Without links, tags and code, which say nothing of the language."""
    masked, _ = mask(clean(" ".join(texts)[:_ENOUGH_TO_DETECT]), None)
    return " ".join(ROLE.sub(" ", masked).split())


def _detected(words: str, expected: Iterable[str | None]) -> Answer:
    """The likeliest of the `expected` languages, unless the text is clearly in none of them."""
    found = languages.probabilities(words)
    possible = [code for code in expected if code and not languages.rules_out(words, code)]
    odds = {code: found.get(languages.base(code), 0.0) for code in possible} or found or {"en": 0}
    best = max(odds, key=odds.__getitem__)
    return {"language": _code(best), "confidence": round(100 * odds[best])}


def _check_language(texts: list[str], direction: Description) -> list[Answer]:
    """Each text's language. The request is refused if most of it is clearly not the model's."""
    source = direction.languages.source
    others = [text for text in texts if source and languages.rules_out(text, source)]
    if source and 2 * sum(map(len, others)) > sum(map(len, texts)):
        name = _name(_detected(max(others, key=len), [])["language"])
        raise UserError(
            f"The text seems to be in {name}, and this model reads {_name(source)}. To translate "
            f"it all the same, give source={_code(source)}."
        )
    return [_detected(text, [source]) for text in texts]


def _language(fields: Answer, name: str) -> str:
    if not isinstance(code := fields.get(name), str) or not 0 < len(code) <= _LONGEST_CODE:
        raise UserError(f"Give {name} as a language code, such as en. /languages lists them.")
    return code


def _direction(service: Service, source: str, target: str) -> Description:
    """A regional code such as de-CH finds de. A language that the model does not name fits any."""
    code = service.default.vocabulary.prefixes.language_for(target)
    wanted = (None if source == "auto" else source, None if code else target)
    direction = service.directions.get(code)
    if not direction or not languages.fit(wanted, direction.languages):
        pairs = (direction.languages for direction in service.directions.values())
        offered = ", ".join(" to ".join(name or "any" for name in pair) for pair in pairs)
        raise UserError(f"{source} to {target} is not supported. This model translates {offered}.")
    return direction


def _code(language: str) -> str:
    """In the case that clients compare with, such as pt-BR."""
    tag = languages.tag(language)
    return langcodes.standardize_tag(tag) if langcodes.tag_is_valid(tag) else tag


def _name(language: str) -> str:
    tag = languages.tag(language)
    return langcodes.get(tag).display_name() if langcodes.tag_is_valid(tag) else language
