"""Scores a model on a test set (--model, --data) or a file of translations (--hypotheses,
--references) with BLEU and chrF. --against compares it with others.
"""

import itertools
import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from tf_transformer import engines
from tf_transformer.application.progress import progress
from tf_transformer.application.translation.job import Job
from tf_transformer.cli import streams
from tf_transformer.cli.flags import Flags
from tf_transformer.cli.translate import (
    check_decoding_flags,
    check_glossary_flag,
    define_ensemble_flag,
    define_glossary_flag,
    define_protect_flag,
)
from tf_transformer.config import DecodingConfig
from tf_transformer.corpus import Corpus, ReadingConfig, named
from tf_transformer.engines.batches import BATCH_SIZE
from tf_transformer.engines.engine import Engine, EngineConfig
from tf_transformer.errors import UserError
from tf_transformer.evaluation import comparison, scores, texts
from tf_transformer.evaluation.texts import Texts
from tf_transformer.stored import targets

_MODES = "Give either --model and --data, or --hypotheses and --references."
_SCORED = {
    True: "Scored with protection, as translate gives it; --noprotect scores the bare model.",
    False: "Scored the bare model (--noprotect).",
}
_BATCHES_SORTED_TOGETHER = 16

_logger = logging.getLogger(__name__)


def define_flags(flags: Flags) -> None:
    compare = "To compare systems, give the others as --against=OTHER,OTHER."
    model = "A run, a checkpoint, a model directory, an export or a Hub id."
    flags.define("model", str, None, model, if_twice=compare)
    define_ensemble_flag(flags)
    data = "The test set: SOURCE,TARGET, one file, or multi30k:test."
    flags.define("data", str, None, data, if_twice="Score each test set with its own command.")
    flags.define("output", str, None, "A file in which to keep the translations of --model.")
    hypotheses = "A file of translations to score; - for stdin."
    flags.define("hypotheses", str, None, hypotheses, if_twice=compare)
    references = "Their references: FILE, or FILE,FILE for several."
    flags.define("references", str, None, references, if_twice="Give several as FILE,FILE.")
    against = "More models beside --model, or files beside --hypotheses: OTHER,OTHER."
    flags.define("against", str, None, against, if_twice=compare)
    flags.define("sentence_scores", str, None, "A JSON Lines file for each sentence's scores.")
    flags.define("paper_bleu", bool, False, "Also give BLEU as the paper computed it.")
    flags.define("chrf_plus_plus", bool, False, "Also give chrF++, which counts words too.")
    flags.define("ter", bool, False, "Also give the translation edit rate; lower is better.")
    flags.define("lowercase", bool, False, "Ignore case in BLEU and chrF.")
    flags.define(
        "tokenize",
        str,
        None,
        "BLEU's tokeniser; by default 13a, or the usual one for Chinese, Japanese or Korean.",
        choices=scores.TOKENIZERS,
    )
    flags.define("json", bool, False, "Print one JSON object.")
    define_protect_flag(flags)
    define_glossary_flag(flags)
    flags.define("batch_size", int, BATCH_SIZE, "Most sentences translated at once.")
    flags.define_settings(DecodingConfig, without=["n_best"])
    flags.define_settings(EngineConfig)
    flags.define_settings(ReadingConfig)


def run(flags: Flags) -> None:
    if flags.tokenize:
        scores.choose_tokenizer(flags.tokenize, None)
    reading = flags.settings(ReadingConfig)
    given = [name for name in ("model", "data", "hypotheses", "references") if getattr(flags, name)]
    if given == ["model", "data"]:
        found = _translate(flags, reading)
    elif given == ["hypotheses", "references"]:
        found = _read(flags, reading)
    else:
        listed = " and ".join(f"--{name}" for name in given)
        raise UserError(f"{_MODES} This command has {listed}." if given else _MODES)
    rows = zip(*found.reference_sets, strict=True)
    if blank := [number for number, row in enumerate(rows, 1) if not any(row)]:
        _logger.warning(
            f"{len(blank):,} of the references are blank, the first on line {blank[0]}. "
            "They are scored as they are; check that no line has shifted."
        )
    options = ("paper_bleu", "chrf_plus_plus", "ter", "lowercase", "tokenize")
    scorer = scores.Scorer(
        found.reference_sets,
        target_lang=found.target_lang,
        **{name: getattr(flags, name) for name in options},
    )
    (_, first), *others = found.systems
    result = comparison.compare(found.systems, scorer) if others else scorer(first)
    if flags.json:
        scored = {"protect": flags.protect} if flags.model else {}
        print(json.dumps(json.loads(result.to_json()) | scored))
    else:
        print(result.summary() + (f"\n{_SCORED[flags.protect]}" if flags.model else ""))
    if flags.sentence_scores:
        with streams.open_output(flags.sentence_scores) as write:
            write(comparison.sentence_scores(found, scorer))


def _translate(flags: Flags, reading: ReadingConfig) -> Texts:
    options = check_decoding_flags(flags) | {"n_best": 1}
    check_glossary_flag(flags)
    computing = flags.given(EngineConfig)
    models: list[tuple[str, Engine]] = []
    for name in [flags.model, *flags.listed("against")]:
        ensemble = [] if models else flags.listed("ensemble")
        engine = engines.load(
            name, reading.target_lang, insist=False, ensemble=ensemble, **computing
        )
        models.append((" + ".join([name, *ensemble]), engine))
        reading = reading.falling_back_on(*engine.languages)
    corpus = Corpus.load(_with_split(flags.data), **reading.to_dict())
    pairs = list(corpus)
    if not pairs:
        raise UserError(f"{corpus.name} holds no pairs, so there is nothing to score.")
    target_lang = reading.target_lang or corpus.languages[1]
    for name, engine in models:
        engine.adopt(targets.with_language(engine.description, target_lang, name, insist=False))
    comparison.check_size(len(models), len(pairs))
    _check_outputs(flags, {"--data": corpus.files, "--glossary": [flags.glossary or os.devnull]})
    how = {"split_sentences": False, "protect": flags.protect, "glossary": flags.glossary}
    jobs = [(name, Job(engine, options, flags.batch_size, **how)) for name, engine in models]
    systems: list[texts.System] = []
    for name, job in jobs:
        with streams.open_output((not systems and flags.output) or os.devnull) as write:
            systems.append((name, _translations(job, pairs, flags.batch_size)))
            write(systems[-1][1])
        _logger.info(f"{name} has translated {len(pairs):,} lines of {corpus.name}.")
    sources, references = map(list, zip(*pairs, strict=True))
    return Texts(systems, [references], target_lang, sources)


def _translations(job: Job, pairs: list[tuple[str, str]], batch_size: int) -> list[str]:
    hypotheses: list[str] = []
    total = len(pairs) if streams.can_show_progress(os.devnull) else None
    with progress(total) as advance:
        for chunk in streams.chunks(pairs, batch_size * _BATCHES_SORTED_TOGETHER):
            hypotheses += [found[0].text for found in job.translate(pair[0] for pair in chunk)]
            advance(len(chunk))
    return hypotheses


def _with_split(data: str) -> str:
    """A named corpus means its test set here; elsewhere it means its training set."""
    has_split = data.count(":") > data.startswith("tfds:")
    return f"{data}:test" if named.is_name(data) and not has_split else data


def _read(flags: Flags, reading: ReadingConfig) -> Texts:
    for_models = {*flags.given(DecodingConfig), *flags.given(EngineConfig), *reading.to_dict()}
    for_models |= {"output", "ensemble", "batch_size", "protect", "glossary"}
    for name in sorted(for_models - {"source_lang", "target_lang", "encoding"}):
        if flags.was_given(name):
            raise UserError(f"--{name} goes with --model and --data, not with --hypotheses.")
    names = {
        "--hypotheses": [flags.hypotheses],
        "--against": flags.listed("against"),
        "--references": flags.listed("references"),
    }
    _check_outputs(flags, names)
    versions: dict[str, list[texts.Version]] = {flag: [] for flag in names}
    for flag, its_names in names.items():
        for name in its_names:
            with streams.open_input(name, flag) as stream:
                role = "ref" if flag == "--references" else "hyp"
                versions[flag] += texts.read(stream, streams.name_of(stream), role, reading)
    systems = versions["--hypotheses"] + versions["--against"]
    return texts.line_up(systems, versions["--references"], reading.target_lang)


def _check_outputs(flags: Flags, inputs: Mapping[str, Sequence[str | Path]]) -> None:
    outputs = {f"--{name}": getattr(flags, name) for name in ("output", "sentence_scores")}
    outputs = {flag: name for flag, name in outputs.items() if name}
    if len({Path(name).resolve() for name in outputs.values()}) < len(outputs):
        raise UserError("--output and --sentence_scores are the same file; give two.")
    for (flag, name), (other, paths) in itertools.product(outputs.items(), inputs.items()):
        files = [path for path in map(Path, paths) if path.is_file()]
        if Path(name).is_file() and any(path.samefile(name) for path in files):
            raise UserError(f"{flag}={name} is the same file as {other}; write to another file.")
