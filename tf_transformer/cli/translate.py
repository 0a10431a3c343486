"""Translates text line for line, from stdin to stdout unless files are named.

With --document, a PO, XLIFF, JSON, HTML, Markdown or subtitle file comes back as the same document.
With --n_best or --json, each line of output is a JSON object with translations and scores.
With --targets, given translations are scored instead.
"""

import contextlib
import itertools
import json
import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from tf_transformer import engines
from tf_transformer.application import documents
from tf_transformer.application.progress import progress
from tf_transformer.application.translation.job import Job
from tf_transformer.cli import streams
from tf_transformer.cli.flags import Flags
from tf_transformer.cli.streams import Row
from tf_transformer.config import DecodingConfig
from tf_transformer.engines.batches import BATCH_SIZE, check_batch_size
from tf_transformer.engines.engine import Engine, EngineConfig, Languages
from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean, read_raw_lines

_BATCHES_SORTED_TOGETHER = 32
_ONLY_FOR_LINES = ("targets", "json", "alignments", "n_best", "keep_layout")

_logger = logging.getLogger(__name__)


def define_flags(flags: Flags) -> None:
    model = "A run, checkpoint, model directory, export, or Hub id such as google-t5/t5-small."
    twice = "To search with several, add --ensemble=OTHER; to compare them, use evaluate --against."
    flags.define("model", str, None, model, required=True, if_twice=twice)
    define_ensemble_flag(flags)
    flags.define("target_lang", str, None, "The language to write, for a model of several.")
    flags.define("input", str, None, "The file to translate, instead of stdin.")
    flags.define("output", str, None, "The file to write, instead of stdout.")
    flags.define("document", bool, False, "Translate --input in the format that its suffix names.")
    flags.define("overwrite", bool, False, "Start a document afresh, whatever --output holds.")
    flags.define("encoding", str, None, "The input's encoding, if it is not UTF-8.")
    flags.define("split_sentences", bool, True, "Translate a line sentence by sentence.")
    source = "The text's language, if not the model's. It decides how sentences are split."
    flags.define("source_lang", str, None, source)
    define_protect_flag(flags)
    flags.define("keep_layout", bool, False, "Keep indentation, tabs and fenced code as they are.")
    define_glossary_flag(flags)
    flags.define("strict", bool, False, "End with status 1 if there was any warning.")
    flags.define("json", bool, False, "Write JSON Lines with scores, as --n_best does.")
    flags.define("alignments", bool, False, "With --json, link each word to its source word.")
    flags.define("targets", str, None, "Score this file's lines as translations of the input's.")
    flags.define("batch_size", int, BATCH_SIZE, "The most sentences to translate at once.")
    flags.define_settings(DecodingConfig)
    flags.define_settings(EngineConfig)


def define_ensemble_flag(flags: Flags) -> None:
    help = "More models that search together with --model: MODEL,MODEL."
    flags.define("ensemble", str, None, help, if_twice="Give several as MODEL,MODEL.")


def define_protect_flag(flags: Flags) -> None:
    help = "Keep placeholders and tags, and check numbers. --noprotect gives the model's own text."
    flags.define("protect", bool, True, help)


def define_glossary_flag(flags: Flags) -> None:
    flags.define("glossary", str, None, "A table of terms, each with the translation to use.")


def check_glossary_flag(flags: Flags) -> None:
    if flags.glossary is not None and not Path(flags.glossary).expanduser().is_file():
        raise UserError(f"--glossary={flags.glossary} is not a file; check the path.")


def load_engine(flags: Flags) -> Engine:
    """The engine that --model, --target_lang, --ensemble and `EngineConfig`'s flags ask for."""
    ensemble = flags.listed("ensemble")
    return engines.load(
        flags.model, flags.target_lang, ensemble=ensemble, **flags.given(EngineConfig)
    )


def check_decoding_flags(flags: Flags) -> dict[str, Any]:
    """The decoding flags that were given, refused now if no model's defaults could suit them."""
    check_batch_size(flags.batch_size)
    given = flags.given(DecodingConfig)
    lenient = {"beam_size": max(1, given.get("n_best", 1))}
    DecodingConfig.from_dict(lenient | given)
    return given


def run(flags: Flags) -> None:
    options = check_decoding_flags(flags)
    for_searches = [*sorted(options), *filter(flags.was_given, ("glossary", "keep_layout"))]
    if flags.targets and for_searches:
        raise UserError(f"--targets scores and does not search; leave --{for_searches[0]} out.")
    check_glossary_flag(flags)
    if flags.document:
        _translate_document(flags, options)
        return
    as_json = flags.json or flags.was_given("n_best")
    if flags.alignments and (flags.targets or not as_json):
        raise UserError("--alignments adds to translations in JSON; give --json, and no --targets.")
    if flags.input and (found := documents.format_of(flags.input)):
        advice = (
            f"{flags.input} seems to be {found.name}, whose syntax is damaged by translating line "
            "by line. Add --document to translate only its text"
        )
        if found.has_entries:
            raise UserError(f"{advice}, or pass lines of text through standard input.")
        _logger.warning(f"{advice}.")
    if flags.targets == "-" and flags.input in (None, "-"):
        raise UserError("--input and --targets cannot both be standard input; name a file.")
    with contextlib.ExitStack() as stack:
        inputs = {"--input": stack.enter_context(streams.open_input(flags.input, "--input"))}
        if flags.targets:
            inputs["--targets"] = stack.enter_context(
                streams.open_input(flags.targets, "--targets")
            )
        streams.check_is_not_input(flags.output, inputs | {"--glossary": flags.glossary})
        write = stack.enter_context(streams.open_output(flags.output))
        from_files = all(map(streams.is_file, inputs.values()))
        # A file that is not text is refused before any work is spent on it.
        counts = [_count_lines(one, flags.encoding) for one in inputs.values() if from_files]
        total = counts[0] if counts and streams.can_show_progress(flags.output) else None
        rows = _rows(inputs, flags.encoding)

        job = _job(load_engine(flags), options, flags)
        if inputs["--input"].isatty():
            _logger.info("Type a line to translate. End with Ctrl-D.")
        advance = stack.enter_context(progress(total))
        for chunk in _chunks(rows, job, from_files, flags.batch_size):
            if flags.targets:
                write(_scored(job, chunk))
            else:
                write(_translated(job, chunk, as_json))
            advance(len(chunk))
    if flags.strict and (count := job.lines_with_warnings):
        raise UserError(
            f"{count:,} of the lines got a warning, and --strict was given. All were written; "
            "--json lists each line's warnings."
        )


def _job(engine: Engine, options: Mapping[str, Any], flags: Flags) -> Job:
    return Job(
        engine,
        options,
        flags.batch_size,
        flags.split_sentences,
        flags.source_lang,
        protect=flags.protect,
        keep_layout=flags.keep_layout,
        glossary=flags.glossary,
        alignments=flags.alignments,
        quiet=flags.document,  # A document's warnings name its entries, and not lines.
    )


def _translate_document(flags: Flags, options: Mapping[str, Any]) -> None:
    for name in _ONLY_FOR_LINES:
        if flags.was_given(name) and getattr(flags, name):
            raise UserError(f"--{name} is for lines of text, not for --document; leave one out.")
    if flags.input in (None, "-"):
        raise UserError("--document takes the format from the file's suffix; give --input=FILE.")
    streams.check_is_not_input(flags.output, {"--input": flags.input, "--glossary": flags.glossary})
    output = None if flags.output in ("-", "/dev/stdout") else flags.output
    document = documents.DocumentFile(flags.input, flags.encoding, output, flags.overwrite)
    engine = load_engine(flags)
    languages = Languages(flags.source_lang or engine.languages.source, engine.languages.target)
    job = _job(engine, options, flags)
    warnings = document.translate(job, languages, streams.open_binary_output(output))
    if flags.strict and warnings:
        raise UserError("There were warnings, and --strict was given. The document was written.")


def _count_lines(stream: BinaryIO, encoding: str | None) -> int:
    start = stream.tell()
    count = sum(1 for _ in read_raw_lines(stream, streams.name_of(stream), encoding))
    stream.seek(start)
    return count


def _rows(inputs: Mapping[str, BinaryIO], encoding: str | None) -> Iterator[Row]:
    names = [streams.name_of(stream) for stream in inputs.values()]
    sides = [read_raw_lines(one, streams.name_of(one), encoding) for one in inputs.values()]
    rows = itertools.zip_longest(*sides)
    for done, row in enumerate(rows):
        if None not in row:
            yield row
            continue
        # Blank lines at the end of the longer file are no fault.
        counts = [done, done]
        for number, rest in enumerate(itertools.chain([row], rows), done + 1):
            counts = [
                number if clean(text or "") else count
                for text, count in zip(rest, counts, strict=True)
            ]
        if counts[0] != counts[1]:
            raise UserError(
                f"{names[0]} has {counts[0]} lines but {names[1]} has {counts[1]}. "
                "--targets needs one line for each line of the input."
            )


def _chunks(rows: Iterable[Row], job: Job, from_files: bool, batch: int) -> Iterable[list[Row]]:
    size = batch * _BATCHES_SORTED_TOGETHER
    if from_files:
        return streams.chunks(rows, size)
    if job.decoding.samples and job.decoding.seed is not None:
        # The draws depend on the batches, which must then not depend on a pipe's timing.
        return streams.chunks(rows, 1)
    return streams.Arrivals(rows, size)


def _translated(job: Job, chunk: list[Row], as_json: bool) -> Iterator[str]:
    sources = [row[0] for row in chunk]
    for source, found in zip(sources, job.translate(sources), strict=True):
        if as_json:
            translations = [one._asdict() | {"score": _number(one.score)} for one in found]
            record = {"source": clean(source), "translations": translations}
            yield json.dumps(record, ensure_ascii=False)
        else:
            yield found[0].text


def _scored(job: Job, chunk: list[Row]) -> Iterator[str]:
    for (source, target), score in zip(chunk, job.score(*zip(*chunk, strict=True)), strict=True):
        record = {"source": clean(source), "target": clean(target), "score": _number(score)}
        yield json.dumps(record, ensure_ascii=False)


def _number(score: float | None) -> float | None:
    """JSON has no infinity."""
    return round(score, 6) if score is not None and math.isfinite(score) else None
