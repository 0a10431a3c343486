"""Cleans a corpus as training would, and reports the pairs that were read, kept and dropped.
It can also write the kept pairs, and split off a validation set and a test set.
"""

import contextlib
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

_SPLITS = {"validation": "eval", "test": "test"}  # How the flags of each set begin.


def define_flags(flags: Flags) -> None:
    flags.define(
        "data",
        list,
        None,
        "SOURCE_FILE,TARGET_FILE, one file with both sides, or a name such as multi30k. "
        "Repeat it for several.",
        required=True,
    )
    flags.define("eval_data", list, None, "A validation set. Pairs with its sources are dropped.")
    flags.define("test_data", list, None, "A test set. Pairs with its sources are dropped.")
    flags.define("output", str, None, "A .jsonl file to write the kept pairs to.")
    for name, prefix in _SPLITS.items():
        output = f"A .jsonl file for a {name} set, which shares no sentence with the other outputs."
        size = f"The pairs in --{prefix}_output; by default a twentieth, and 1,000 at most."
        flags.define(f"{prefix}_output", str, None, output)
        flags.define(f"{prefix}_size", int, None, size)
    flags.define("seed", int, 0, "Chooses the pairs of --eval_output and --test_output.")
    flags.define("json", bool, False, "Print the report as JSON.")
    flags.define_settings(ReadingConfig)
    flags.define_settings(CleaningConfig)
    flags.define_settings(FilterConfig)


def run(flags: Flags) -> None:
    reading = flags.settings(ReadingConfig).to_dict()
    cleaning, filtering = flags.settings(CleaningConfig), flags.settings(FilterConfig)
    corpus = Corpus.load(flags.data, **reading)
    exclude = [Corpus.load(data, **reading) for data in (flags.eval_data, flags.test_data) if data]
    split = _split(flags)
    outputs = _outputs(flags, [path for one in (corpus, *exclude) for path in one.files])
    for other in exclude:
        logger.info("\n".join(one.summary() for one in other.readings()))
    judge = filtering.judge(corpus)
    prepared = prepare(corpus, cleaning, exclude=exclude, judge=judge, split=split, seed=flags.seed)
    with contextlib.ExitStack() as stack:  # No file is replaced until all are written.
        for name, output in outputs.items():
            _write(getattr(prepared, name), stack.enter_context(files.atomic_file(output)))
    if flags.json:
        print(json.dumps(prepared.report.to_json(), indent=2))
    else:
        encoding = sys.stdout.encoding or "utf-8"
        print(prepared.report.summary().encode(encoding, "replace").decode(encoding))


def _split(flags: Flags) -> dict[str, int | None]:
    """The size of each set that is to be split off."""
    split = {}
    for name, prefix in _SPLITS.items():
        output, size = getattr(flags, f"{prefix}_output"), getattr(flags, f"{prefix}_size")
        if size is not None and (size < 1 or not output):
            raise UserError(f"--{prefix}_size must be 1 or more, and needs --{prefix}_output=FILE.")
        if output and not flags.output:
            raise UserError(f"--{prefix}_output needs --output=FILE for the pairs to train on.")
        if output:
            split[name] = size
    return split


def _outputs(flags: Flags, inputs: list[Path]) -> dict[str, Path]:
    """The file for each of "train", "validation" and "test" that has one."""
    outputs: dict[str, Path] = {}
    for name, flag in {
        "train": "output",
        "validation": "eval_output",
        "test": "test_output",
    }.items():
        if not (given := getattr(flags, flag)):
            continue
        path = Path(given).expanduser().resolve()
        if path.exists() and any(map(path.samefile, inputs)):
            raise UserError(f"--{flag}={given} is one of the files being read; give another name.")
        if path in outputs.values():
            raise UserError(f"--{flag}={given} is also another output; give each its own file.")
        if not given.lower().endswith(".jsonl"):
            raise UserError(f"--{flag}={given} is written as JSON Lines; end its name in .jsonl.")
        outputs[name] = path
    return outputs


def _write(corpus: Corpus, path: Path) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for source, target in corpus:
            file.write(encode({"source": source, "target": target}) + "\n")
