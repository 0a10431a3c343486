"""Making SentencePiece models: learning one from text, and adding characters to one."""

import io
import re
from collections.abc import Iterable

import sentencepiece

from tf_transformer.config import TransformerConfig
from tf_transformer.errors import UserError

UNKNOWN_MARK = "\u2047"  # What the unknown piece decodes to.
LONGEST_SENTENCE = 4096  # Bytes. SentencePiece learns nothing more from longer lines.
_UNKNOWN_ID = 1
# Control characters, and the marks of text that is already lost. No model should learn them.
_NOT_TEXT = re.compile(f"[\x00-\x1f\x7f-\x9f\ufffd{UNKNOWN_MARK}]")


def learn(sample: Iterable[bytes], size: int, whole_pieces: Iterable[str]) -> bytes:
    """A BPE model with byte fallback, which never cuts one of `whole_pieces`."""
    proto = io.BytesIO()
    sentencepiece.set_min_log_level(2)  # It speaks once before it reads `minloglevel`.
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=proto,
            model_type="bpe",
            vocab_size=size,
            byte_fallback=True,
            user_defined_symbols=list(whole_pieces),
            character_coverage=0.9999,
            # The default, NFKC, would rewrite the user's text: "m²" to "m2", "…" to "...".
            normalization_rule_name="identity",
            max_sentence_length=LONGEST_SENTENCE,
            pad_id=TransformerConfig.pad_id,
            unk_id=_UNKNOWN_ID,
            bos_id=TransformerConfig.start_id,
            eos_id=TransformerConfig.end_id,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise _explain(str(error), size) from None
    return proto.getvalue()


def add_characters(proto: bytes, texts: Iterable[str]) -> bytes:
    """A SentencePiece model with the characters of `texts` that it lacks, after its own pieces."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model = ModelProto.FromString(proto)
    lacking = set(_NOT_TEXT.sub("", "".join(texts))) - {piece.piece for piece in model.pieces}
    # A lower score would change that of the unknown piece, which SentencePiece derives from it.
    score = min(piece.score for piece in model.pieces)
    for character in sorted(lacking):
        model.pieces.add(piece=character, score=score)
    return model.SerializeToString() if lacking else proto


def _explain(message: str, size: int) -> UserError:
    if most := re.search(r"value <= (\d+)", message):
        return UserError(
            f"The corpus is too small for a vocabulary of {size} pieces. "
            f"Set vocab_size to {most[1]} or less, or add text."
        )
    if least := re.search(r"required_chars\. \d+ vs (\d+)", message):
        return UserError(
            f"A vocabulary of {size} pieces cannot hold the corpus's characters and the 256 bytes. "
            f"Set vocab_size to {least[1]} or more."
        )
    return UserError(f"SentencePiece could not learn a vocabulary of {size} pieces: {message}")
