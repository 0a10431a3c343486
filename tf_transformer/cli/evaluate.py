"""Scores a model on a test set (--model, --data) or a file of translations (--hypotheses,
--references) with BLEU and chrF.
"""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tf_transformer import formats
from tf_transformer.cli import streams
from tf_transformer.cli.flags import Flags
from tf_transformer.cli.translate import check_decoding_flags
from tf_transformer.config import DecodingConfig
from tf_transformer.corpus import Corpus, ReadingConfig, languages, named
from tf_transformer.errors import UserError
from tf_transformer.evaluation import scores
from tf_transformer.text.compression import SUFFIXES
from tf_transformer.text.lines import read_lines
from tf_transformer.translator import BATCH_SIZE, Job

_MODES = "Give either --model and --data, or --hypotheses and --references."
_BATCHES_SORTED_TOGETHER = 16

_logger = logging.getLogger(__name__)


class _Texts(NamedTuple):
    hypotheses: list[str]
    reference_sets: list[list[str]]
    target_lang: str | None


def define_flags(flags: Flags) -> None:
    flags.define("model", str, None, "A run, a model directory, an export or a Hub id.")
    flags.define("data", str, None, "The test set: SOURCE,TARGET, one file, or multi30k:test.")
    flags.define("output", str, None, "A file in which to keep the model's translations.")
    flags.define("hypotheses", str, None, "A file of translations to score; - for stdin.")
    flags.define("references", str, None, "Their references: FILE, or FILE,FILE for several.")
    flags.define("paper_bleu", bool, False, "Also give BLEU as the paper computed it.")
    flags.define("lowercase", bool, False, "Ignore case in BLEU and chrF.")
    flags.define(
        "tokenize",
        str,
        None,
        "BLEU's tokeniser; by default 13a, or the usual one for Chinese, Japanese or Korean.",
        choices=scores.TOKENIZERS,
    )
    flags.define("json", bool, False, "Print one JSON object.")
    flags.define("batch_size", int, BATCH_SIZE, "Most sentences translated at once.")
    flags.define_settings(DecodingConfig, without=["n_best"])
    flags.define_settings(ReadingConfig)


def run(flags: Flags) -> None:
    if flags.tokenize:
        scores.choose_tokenizer(flags.tokenize, None)
    reading = flags.settings(ReadingConfig)
    given = [name for name in ("model", "data", "hypotheses", "references") if getattr(flags, name)]
    if given == ["model", "data"]:
        texts = _translate(flags, reading)
    elif given == ["hypotheses", "references"]:
        texts = _read(flags, reading)
    else:
        found = " and ".join(f"--{name}" for name in given)
        raise UserError(f"{_MODES} This command has {found}." if given else _MODES)
    rows = zip(*texts.reference_sets, strict=True)
    if blank := [number for number, row in enumerate(rows, 1) if not any(row)]:
        _logger.warning(
            f"{len(blank):,} of the references are blank, the first on line {blank[0]}. "
            "They are scored as they are; check that no line has shifted."
        )
    result = scores.score(
        texts.hypotheses,
        texts.reference_sets,
        paper_bleu=flags.paper_bleu,
        lowercase=flags.lowercase,
        tokenize=flags.tokenize,
        target_lang=texts.target_lang and languages.base(texts.target_lang),
    )
    print(result.to_json() if flags.json else result.summary())


def _translate(flags: Flags, reading: ReadingConfig) -> _Texts:
    options = check_decoding_flags(flags) | {"n_best": 1}
    engine = formats.load(flags.model, reading.target_lang, insist=False)
    reading = reading.falling_back_on(*engine.languages)
    corpus = Corpus.load(_with_split(flags.data), **reading.to_dict())
    pairs = list(corpus)
    if not pairs:
        raise UserError(f"{corpus.name} holds no pairs, so there is nothing to score.")
    job = Job(engine, options, flags.batch_size, split_sentences=False)
    hypotheses: list[str] = []
    with contextlib.ExitStack() as stack:
        if flags.output:
            for path in corpus.files:
                streams.check_is_not_input(flags.output, {"--data": path})
            write = stack.enter_context(streams.open_output(flags.output))
        total = len(pairs) if streams.can_show_progress(os.devnull) else None
        with streams.progress(total) as advance:
            for chunk in streams.chunks(pairs, flags.batch_size * _BATCHES_SORTED_TOGETHER):
                hypotheses += [found[0].text for found in job.translate(pair[0] for pair in chunk)]
                advance(len(chunk))
        if flags.output:
            write(hypotheses)
    _logger.info(f"Translated {len(pairs):,} lines of {corpus.name}.")
    target_lang = reading.target_lang or _language_of(flags.data.partition(",")[2])
    return _Texts(hypotheses, [[target for _, target in pairs]], target_lang)


def _with_split(data: str) -> str:
    """A named corpus means its test set here; elsewhere it means its training set."""
    has_split = data.count(":") > data.startswith("tfds:")
    return f"{data}:test" if named.is_name(data) and not has_split else data


def _read(flags: Flags, reading: ReadingConfig) -> _Texts:
    for_models = {field.name for field in dataclasses.fields(DecodingConfig)}
    for_models |= {"output", "batch_size", *reading.to_dict()}
    for name in sorted(for_models - {"source_lang", "target_lang", "encoding"}):
        if flags.was_given(name):
            raise UserError(f"--{name} goes with --model and --data, not with --hypotheses.")
    names = [flags.references] if Path(flags.references).exists() else flags.references.split(",")
    if not all(names):
        raise UserError(f"--references={flags.references} has an empty name; give FILE[,FILE].")
    hypotheses = _lines(flags.hypotheses, "--hypotheses", reading.encoding)
    reference_sets = [_lines(name, "--references", reading.encoding) for name in names]
    # Blank lines at the end count only as far as another file has text there. A blank last
    # hypothesis is a translation, and must not shorten the test set.
    texts = [hypotheses, *reference_sets]
    count, longest = max(zip(map(_length, reference_sets), names, strict=True))
    if not count:
        raise UserError(f"{names[0]} holds no text, so there is nothing to score against.")
    if len({len(lines) for lines in texts}) == 1:
        count = max(map(_length, texts))
    for name, lines in zip([flags.hypotheses, *names], texts, strict=True):
        if not _length(lines) <= count <= len(lines):
            raise UserError(
                f"{'Standard input' if name == '-' else name} has {_length(lines)} lines but "
                f"{longest} has {count}. Each hypothesis needs its reference on the same line; "
                "look for one that is missing or broken in two."
            )
    target_lang = reading.target_lang or _language_of(names[0])
    return _Texts(hypotheses[:count], [lines[:count] for lines in reference_sets], target_lang)


def _lines(name: str, flag: str, encoding: str | None) -> list[str]:
    with streams.open_input(name, flag) as stream:
        if {".sgm", ".sgml"} & set(_suffixes(name)[-1:]):
            return [text for text, _ in Corpus.load(f"{name},{name}", encoding=encoding)]
        return list(read_lines(stream, encoding=encoding, name=streams.name_of(stream)))


def _length(lines: Sequence[str]) -> int:
    """The number of the last line that has text."""
    return max((number for number, line in enumerate(lines, 1) if line), default=0)


def _suffixes(name: str) -> list[str]:
    return [suffix for suffix in Path(name.lower()).suffixes if suffix not in SUFFIXES]


def _language_of(name: str) -> str | None:
    """The language that a file's ending names, as in `test.de`, `test.de.gz` or `ref.de.sgm`."""
    endings = [suffix for suffix in _suffixes(name) if suffix not in (".txt", ".sgm", ".sgml")]
    return languages.known(endings[-1][1:]) if endings else None
