"""NLLB-200 and M2M-100, as `transformers` stores them. Their layers are Marian's, in pre-norm.

A source begins with the piece of its language, and an output with that of the target language.
Both are fixed on import.
"""

import re
from typing import Any

import numpy as np

from tf_transformer.errors import UserError
from tf_transformer.importers import generation, hub, marian
from tf_transformer.importers.tensors import LFS, Weights
from tf_transformer.stored.model_directory import Description, Languages, Subclass
from tf_transformer.text.paired_vocabulary import PairedVocabulary
from tf_transformer.text.prefixes import Prefixes, language_tag

_MODEL_CLASS = "tf_transformer>ForcedFirstPiece"
_CUTTER = "sentencepiece.bpe.model"
_POSITIONS = "positions"  # Our name for the table of sinusoids, which no checkpoint has.
_LANGUAGE = re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})")  # __de__ or deu_Latn.
# Their pieces follow those of vocab.json in this order, which no file of a checkpoint need hold.
_M2M_LANGUAGES = """
    af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu
    ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr
    ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk
    ur uz vi wo xh yi yo zh zu
"""


def describe(folder: hub.Folder, settings: dict[str, Any], wanted: Languages) -> Description:
    tokenizer = folder.json("tokenizer_config.json", optional=True)
    marian.check_supported(folder, {"scale_embedding": True} | settings, tokenizer)
    ids = _ids(folder, tokenizer)
    offered = {tag[1] or tag[2]: tag[0] for tag in map(_LANGUAGE.fullmatch, ids) if tag}
    source, target = _choose(folder, offered, wanted)
    vocabulary = _vocabulary(folder, settings, ids, offered[target])
    vocabulary = vocabulary.with_prefixes(Prefixes(default=offered[source]))
    config = marian.shape(settings, vocabulary).replace(norm_first=True, positions="learned")
    return Description(
        config,
        vocabulary,
        Languages(*(language_tag(str(language)) for language in wanted)),
        generation.decoding(folder, settings, config, marian.GREEDY),
        subclass=Subclass(_MODEL_CLASS, {"first_id": ids[offered[target]]}),
    )


def prepare(weights: Weights, description: Description) -> Description:
    """Their sinusoids become a table of learned positions, so no layer needs to know them."""
    marian.merge_embeddings(weights)
    half = description.config.d_model // 2
    frequencies = 10000.0 ** (-np.arange(half) / (half - 1))
    first = description.config.pad_id + 1
    angles = np.outer(first + np.arange(description.config.max_length), frequencies)
    weights.put(_POSITIONS, np.hstack([np.sin(angles), np.cos(angles)]))
    return description


def their_name(path: str, config: Any) -> str:
    layer, *_, weight = path.split("/")
    if layer.endswith("_norm"):
        kind = "bias" if weight == "beta" else "weight"
        return f"model.{layer.removesuffix('_norm')}.layer_norm.{kind}"
    return _POSITIONS if weight == "position_embeddings" else marian.their_name(path, config)


def _ids(folder: hub.Folder, tokenizer: dict[str, Any]) -> dict[str, int]:
    """NLLB-200 has all ids in tokenizer.json. M2M-100's languages follow its vocab.json."""
    if not folder.find("vocab.json"):
        content = folder.json("tokenizer.json")
        added = {one["content"]: one["id"] for one in content["added_tokens"]}
        return content["model"]["vocab"] | added
    if (codes := tokenizer.get("language_codes", "m2m100")) != "m2m100":
        raise UserError(f"{folder} cannot be imported. Not supported: language_codes={codes}.")
    ids = folder.json("vocab.json")
    return ids | {f"__{code}__": id for id, code in enumerate(_M2M_LANGUAGES.split(), len(ids))}


def _choose(folder: hub.Folder, offered: dict[str, str], wanted: Languages) -> list[str]:
    """The model's own codes for the two languages."""
    if not all(wanted):
        raise UserError(
            f"{folder} must be imported for one direction. Run: tf-transformer import "
            f"--from={folder} --source_lang=en --target_lang=de --output=DIR"
        )
    codes = []
    for language in map(str, wanted):
        if not (code := Prefixes(offered).language_for(language)):
            choices = ", ".join(sorted(offered)) or "none"
            raise UserError(f"{folder} has no piece for {language}. Its languages are: {choices}.")
        codes.append(code)
    return codes


def _vocabulary(
    folder: hub.Folder, settings: dict[str, Any], ids: dict[str, int], first_piece: str
) -> PairedVocabulary:
    size, pieces = settings["vocab_size"], {id: piece for piece, id in ids.items()}
    if not max(pieces) < size <= len(pieces) + 128:  # Checkpoints have a few unused rows.
        raise UserError(
            f"The tokeniser of {folder} has {len(pieces):,} pieces, but vocab_size={size}."
        )
    table = [pieces.get(id, f"<unused_{id}>") for id in range(size)]
    special_ids = marian.special_ids(settings) | {"unknown_id": ids["<unk>"]}
    cutter = folder.file(_CUTTER).read_bytes()
    try:
        return PairedVocabulary(cutter, cutter, table, special_ids, first_piece=first_piece)
    except (RuntimeError, ValueError):
        raise UserError(f"The {_CUTTER} of {folder} is not a SentencePiece model.{LFS}") from None
