"""Shows what training would see of a corpus: pairs read, kept and dropped, and their lengths."""

import json
import logging
import sys
from pathlib import Path

from tf_transformer import files
from tf_transformer.cli.flags import Flags
from tf_transformer.corpus import CleaningConfig, Corpus, ReadingConfig, prepare
from tf_transformer.errors import UserError
from tf_transformer.evaluation.model_filter import FilterConfig

logger = logging.getLogger(__name__)


def define_flags(flags: Flags) -> None:
    flags.define(
        "data",
        list,
        None,
        "SOURCE_FILE,TARGET_FILE, one file with both sides, or a name such as multi30k. "
        "Repeat it for several.",
        required=True,
    )
    flags.define("eval_data", list, None, "The validation set, whose sources are dropped.")
    flags.define("test_data", list, None, "The test set, whose sources are dropped.")
    flags.define("output", str, None, "A .jsonl file to write the kept pairs to.")
    flags.define("json", bool, False, "Print the report as JSON.")
    flags.define_settings(ReadingConfig)
    flags.define_settings(CleaningConfig)
    flags.define_settings(FilterConfig)


def run(flags: Flags) -> None:
    reading = flags.settings(ReadingConfig).to_dict()
    cleaning, filtering = flags.settings(CleaningConfig), flags.settings(FilterConfig)
    corpus = Corpus.load(flags.data, **reading)
    exclude = [Corpus.load(data, **reading) for data in (flags.eval_data, flags.test_data) if data]
    output = Path(flags.output).expanduser() if flags.output else None
    if output:
        _check_output(output, [path for one in (corpus, *exclude) for path in one.files])
    for other in exclude:
        logger.info("\n".join(one.summary() for one in other.readings()))
    prepared = prepare(corpus, cleaning, exclude=exclude, judge=filtering.judge(corpus))
    if output:
        _write(prepared.train, output)
    if flags.json:
        print(json.dumps(prepared.report.to_json(), indent=2))
    else:
        encoding = sys.stdout.encoding or "utf-8"
        print(prepared.report.summary().encode(encoding, "replace").decode(encoding))


def _check_output(output: Path, inputs: list[Path]) -> None:
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise UserError(f"--output={output} is one of the files being read; give another name.")
    if output.suffix.lower() != ".jsonl":
        raise UserError(f"--output={output} is written as JSON Lines; end its name in .jsonl.")


def _write(corpus: Corpus, output: Path) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    with (
        files.atomic_file(output) as partial,
        partial.open("w", encoding="utf-8", newline="\n") as file,
    ):
        for source, target in corpus:
            file.write(encode({"source": source, "target": target}) + "\n")
