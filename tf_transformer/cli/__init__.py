"""The commands. Each module has `define_flags(flags)` and `run(flags)`; its docstring is its help.

A module imports nothing heavy before `run`, so that help and flag errors answer at once.
"""

import importlib
import logging
import os
import sys
from collections.abc import Sequence

from tf_transformer import __version__, files, runtime
from tf_transformer.cli import flags
from tf_transformer.errors import UserError

COMMANDS = {
    "train": "train a model on parallel text, score it and export it",
    "translate": "translate lines of text, or a document",
    "serve": "serve a model over HTTP, with a web page",
    "evaluate": "score a model or a file of translations",
    "export": "write a model for TF Serving, TFLite, CTranslate2 or the web",
    "average": "make one model of the mean weights of checkpoints",
    "prepare": "clean a corpus, report on it and split it",
    "import": "turn a T5 or OPUS-MT model into a model directory",
    "attention": "draw what a model attends to in a sentence",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """`tf-transformer COMMAND FLAGS`. Returns the exit status."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if name in COMMANDS:
        return run_command(name, rest)
    if name == "--version":
        print(__version__)
        return 0
    usage = "\n".join(
        ["Usage: tf-transformer COMMAND [--help | FLAGS]", ""]
        + [f"  {command:<10} {purpose}" for command, purpose in COMMANDS.items()]
    )
    if name in ("--help", "-h", "help"):
        print(usage)
        return 0
    print(f"error: there is no command {name!r}.\n{usage}" if name else usage, file=sys.stderr)
    return 2


def run_command(name: str, arguments: Sequence[str]) -> int:
    """Runs one command, and turns whatever the user can cure into one message."""
    module = "import_model" if name == "import" else name  # A keyword cannot name a module.
    command = importlib.import_module(f"{__name__}.{module}")
    values = flags.Flags()
    command.define_flags(values)
    if {"--help", "-h", "--helpfull", "--helpshort"} & set(arguments):
        print(flags.describe(name, command.__doc__ or "", values))
        return 0
    _log_to_stderr()
    if name != "train":  # A run is sized to the whole of its GPUs.
        runtime.share_the_gpu()
    try:
        values.parse(arguments)
        command.run(values)
        sys.stdout.flush()
    except BrokenPipeError:
        _drop_unwritable_output()  # The reader has what it wanted.
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Exception as error:
        if not (message := files.explain_failed_write(error)):
            if not isinstance(error, OSError):
                raise
            message = f"{error.filename}: " if error.filename else ""
            message += f"{error.strerror or error}"
        print(f"error: {message}", file=sys.stderr)
        _drop_unwritable_output()
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _drop_unwritable_output() -> None:
    """Python would complain of it once more when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _StderrHandler(logging.Handler):
    """Looks stderr up for each line, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def _log_to_stderr() -> None:
    logger = logging.getLogger("tf_transformer")
    logger.handlers = [_StderrHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
