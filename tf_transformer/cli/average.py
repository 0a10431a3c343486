"""Makes a model directory of the mean weights of checkpoints or models of one shape."""

from tf_transformer import runtime
from tf_transformer.cli.flags import Flags


def define_flags(flags: Flags) -> None:
    models = "Checkpoints (RUN/checkpoints/step-N.npz), runs or model directories: ONE,OTHER."
    twice = "Give several as ONE,OTHER."
    flags.define("models", str, None, models, required=True, if_twice=twice)
    flags.define("output", str, None, "A new directory.", required=True)


def run(flags: Flags) -> None:
    models = flags.listed("models")
    with runtime.quiet_native_log():
        from tf_transformer.importers import averaging

    averaging.average(models, flags.output)
    print(f"Model: {flags.output} (the mean of {len(models)})")
