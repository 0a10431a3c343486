"""LibreTranslate's protocol: `/translate` and `/languages`."""

import itertools
import re
from typing import Any

import langcodes

from tf_transformer.application.documents import Document
from tf_transformer.application.server.batching import Client
from tf_transformer.application.server.service import Service, translate_by_line
from tf_transformer.application.translation.job import Job
from tf_transformer.errors import UserError
from tf_transformer.stored.model_directory import Description, Languages
from tf_transformer.text import languages

Answer = dict[str, Any]
Translated = tuple[list[str], list[str]]  # A text's translations, best first, and its warnings.

_LONGEST_CODE = 35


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


def translate(service: Service, client: Client, fields: Answer) -> Answer:
    """The answer to `/translate`. Where `q` is a list, each field of the answer is a list too."""
    is_list = isinstance(query := fields.get("q"), list)
    texts: Any = query if is_list else [query]
    if not all(isinstance(text, str) for text in texts):
        raise UserError("Give the text to translate as q: a string, or a list of strings.")
    service.check_size(texts)
    direction = _direction(service, _language(fields, "source"), _language(fields, "target"))
    alternatives = str(fields.get("alternatives") or 0)
    if not re.fullmatch(r"\d{1,9}", alternatives):
        raise UserError("alternatives must be a whole number.")
    count = int(alternatives)
    if (format := fields.get("format") or "text") == "html":
        answers = _translate_html(service.job(client, direction), texts, direction.languages)
    elif format == "text":
        # The whole beam whatever the count, because TensorFlow traces a graph for each `n_best`.
        n_best = service.decoding.beam_size if count else 1
        found = translate_by_line(service.job(client, direction, n_best=n_best), texts)
        answers = [(list(dict.fromkeys(one.text for one in its)), its[0].warnings) for its in found]
    else:
        raise UserError("format must be text or html.")

    columns: Answer = {
        "translatedText": [versions[0] for versions, _ in answers],
        "warnings": [warnings for _, warnings in answers],
    }
    if count:
        columns["alternatives"] = [versions[1 : count + 1] for versions, _ in answers]
    if fields["source"] == "auto" and (source := direction.languages.source):
        # Nothing is detected: this is the language that the model reads.
        columns["detectedLanguage"] = [{"language": _code(source), "confidence": 0}] * len(texts)
    return columns if is_list else {name: column[0] for name, column in columns.items()}


def _translate_html(job: Job, texts: list[str], direction: Languages) -> list[Translated]:
    documents = [Document(text, ".html", direction) for text in texts]
    lines = [text.line for document in documents for text in document.texts]
    best = (found[0] for found in job.translate(lines))
    written = (document.write([next(best) for _ in document.texts]) for document in documents)
    return [([html], list(warnings)) for html, warnings in written]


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
