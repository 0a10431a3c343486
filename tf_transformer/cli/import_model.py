"""Turns a published model into a model directory, to translate with, fine-tune or export.

It takes T5, mT5, OPUS-MT, NLLB-200 and M2M-100, as `transformers` stores them.
"""

from tf_transformer.cli.flags import Flags


def define_flags(flags: Flags) -> None:
    source = "A folder, or a Hugging Face Hub id such as google-t5/t5-small, or ID@REVISION."
    flags.define("from", str, None, source, required=True)
    flags.define("output", str, None, "A new directory.", required=True)
    flags.define("source_lang", str, None, "The source language. NLLB-200 and M2M-100 need it.")
    flags.define("target_lang", str, None, "Which of the model's languages to translate into.")
    flags.define("prefix", str, None, "Instead of target_lang, text to put before every source.")


def run(flags: Flags) -> None:
    from tf_transformer.interop import import_model

    description = import_model(
        getattr(flags, "from"),
        flags.output,
        source_lang=flags.source_lang,
        target_lang=flags.target_lang,
        prefix=flags.prefix,
    )
    config, vocabulary = description.config, description.vocabulary
    print(
        f"Wrote {flags.output}: {config.num_encoder_layers}+{config.num_decoder_layers} layers of "
        f"width {config.d_model}, and {config.vocab_size:,} pieces."
    )
    if description.origin:
        print(f"It comes from {description.origin}.")
    if prefix := vocabulary.prefixes.default:
        print(f"It puts {prefix!r} before every source by itself.")
    elif tags := sorted(vocabulary.tags):
        print(f"Begin each line with the language to translate into: {' '.join(tags)}")
