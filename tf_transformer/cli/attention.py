"""Draws what a model attends to as it translates one sentence, by layer and head."""

from tf_transformer.cli.flags import Flags


def define_flags(flags: Flags) -> None:
    flags.define("model", str, None, "A run, a model directory or a Hub id.", required=True)
    flags.define("target_lang", str, None, "The target language, if the model has several.")
    flags.define("text", str, None, "The sentence to translate.", required=True)
    flags.define("output", str, None, "A figure (.png, .svg) or a page (.html).", required=True)
    flags.define("translation", str, None, "A translation to show instead of the model's own.")
    kinds = ("encoder", "decoder", "cross")
    flags.define("kind", str, None, "Show only this kind of attention.", choices=kinds)
    flags.define("layer", int, None, "Show only this layer, counting from 1.")
    flags.define("head", int, None, "Show only this head, counting from 1.")


def run(flags: Flags) -> None:
    from tf_transformer.attention_maps import view

    view.check_output(flags.output)
    only = {"kind": flags.kind, "layer": flags.layer, "head": flags.head}
    shown = view.show_attention(
        flags.model, flags.text, flags.translation, target_lang=flags.target_lang, **only
    )
    shown.save(flags.output)
    print(f"Wrote {flags.output}.")
