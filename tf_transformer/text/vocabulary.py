"""The shared subword vocabulary: SentencePiece BPE with byte fallback."""

import collections
import copy
import functools
import random
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import sentencepiece

from tf_transformer import files
from tf_transformer.config import TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.text import piece_models
from tf_transformer.text.pairs import as_pairs
from tf_transformer.text.piece_models import LONGEST_SENTENCE
from tf_transformer.text.prefixes import TAG, Prefixes

FILE = "vocabulary.model"
SAMPLE_SIZE = 1_000_000
SPACE = "\u2581"  # As a piece spells it.
UNKNOWN_MARK = piece_models.UNKNOWN_MARK
_LONGEST_PREFIX = 32  # Pieces. It goes before every part of a sentence that has to be cut.
_TAGGED = 0.9  # The share of sources from which on a corpus is one with tags.

Item = TypeVar("Item")


class Vocabulary:
    """Cuts text into pieces and joins them again, for both languages.

    A character that was never seen is spelled in bytes, so nothing becomes unknown. Text comes
    back as it went in, except that it is NFC, runs of spaces are one space, and U+2581, which
    SentencePiece writes for a space, is a space. An imported vocabulary may promise less.
    """

    LAYOUT: dict[str, Any] = {"source": FILE, "target": FILE, "ids": None}  # In a model directory.
    prefixes = _own_prefixes = Prefixes()

    def __init__(self, proto: bytes, special_ids: dict[str, int] | None = None) -> None:
        """`proto` is a SentencePiece model file's content. `special_ids` overrule its own."""
        self.proto, self._special = proto, special_ids or {}
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(proto)
        tags = (TAG.fullmatch(piece.removeprefix(SPACE)) for piece in self.side_pieces())
        self.prefixes = self._own_prefixes = Prefixes({tag[1]: tag[0] for tag in tags if tag})

    @classmethod
    def train(
        cls,
        corpus: Iterable[tuple[str, str]],
        size: int = TransformerConfig.vocab_size,
        *,
        sample_size: int = SAMPLE_SIZE,
        seed: int = 0,
    ) -> Self:
        """Learns `size` pieces from at most `sample_size` sentences drawn from both sides.

        If the sources begin with tags such as `>>fr<<`, each tag is one piece.
        """
        tags: collections.Counter[str] = collections.Counter()

        def sentences() -> Iterator[str]:
            for source, target in as_pairs(corpus):
                tag = TAG.match(source)
                tags[tag[0] if tag else ""] += 1
                yield from (source, target)

        encoded = (text.encode() for text in sentences())
        useful = (text for text in encoded if text.strip() and len(text) <= LONGEST_SENTENCE)
        sample = reservoir(useful, sample_size, seed)
        if not sample:
            raise UserError("The corpus holds no text to learn a vocabulary from.")
        is_tagged = tags[""] <= (1 - _TAGGED) * tags.total()
        whole_pieces = [SPACE + tag for tag in sorted(tags) if tag and is_tagged]
        return cls(piece_models.learn(sample, size, whole_pieces))

    @classmethod
    def load(cls, path: files.PathLike) -> Self:
        """Reads a SentencePiece model file."""
        if not Path(path).is_file():
            raise UserError(f"The vocabulary {path} does not exist.")
        try:
            vocabulary = cls(Path(path).read_bytes())
        except (RuntimeError, ValueError):
            raise UserError(f"{path} is damaged, or is not a SentencePiece model.") from None
        if min(vocabulary.special_ids.values()) < 0:
            raise UserError(
                f"The vocabulary {path} lacks a padding, start or end piece. Learn it with "
                "pad_id=0, unk_id=1, bos_id=2 and eos_id=3."
            )
        return vocabulary

    @classmethod
    def read(cls, directory: Path, special_ids: dict[str, int] | None = None) -> Self:
        """From what `contents` and `options` gave."""
        path = directory / FILE
        return cls(path.read_bytes(), special_ids) if special_ids else cls.load(path)

    @property
    def contents(self) -> dict[str, bytes]:
        """The files of `LAYOUT`."""
        return {FILE: self.proto}

    @property
    def options(self) -> dict[str, Any]:
        """What its files do not say, where it says anything."""
        prefixes = self.prefixes != self._own_prefixes and self.prefixes.to_dict()
        options = {"special_ids": self._special, "prefixes": prefixes}
        return {name: value for name, value in options.items() if value}

    def with_prefixes(self, prefixes: Prefixes) -> Self:
        """A copy that puts others before its sources."""
        changed = copy.copy(self)
        changed.prefixes = prefixes
        return changed

    def with_characters(self, corpus: Iterable[tuple[str, str]]) -> Self:
        """A copy with a piece for each character that `corpus` has and this vocabulary lacks.

        The old pieces keep their ids, and text without those characters is cut as before. If
        nothing is lacking, as always with byte fallback, the result is this vocabulary itself.
        """
        if self.has_byte_fallback:
            return self
        unknown = set()
        for pair in as_pairs(corpus):
            for text, target in zip(pair, (False, True), strict=True):
                if self.unknown_id in self.encode(text, target=target):
                    pieces = self.cut(self.split_tag(text)[1], target=target)
                    unknown |= {piece for piece, id in pieces if id == self.unknown_id}
        larger = self._with_pieces_for(unknown).with_prefixes(self.prefixes)
        return self if larger.contents == self.contents else larger

    def _with_pieces_for(self, unknown: set[str]) -> Self:
        return type(self)(piece_models.add_characters(self.proto, unknown), self._special)

    def save(self, path: files.PathLike) -> None:
        if self.options or len(self.contents) > 1:
            raise UserError("This vocabulary is more than one file holds. Save its model instead.")
        with files.atomic_file(path) as partial:
            partial.write_bytes(self.proto)

    def __len__(self) -> int:
        return self._processor.get_piece_size()

    @property
    def pad_id(self) -> int:
        return self._special.get("pad_id", self._processor.pad_id())

    @property
    def unknown_id(self) -> int:
        return self._processor.unk_id()

    @property
    def start_id(self) -> int:
        return self._special.get("start_id", self._processor.bos_id())

    @property
    def end_id(self) -> int:
        return self._special.get("end_id", self._processor.eos_id())

    @property
    def special_ids(self) -> dict[str, int]:
        """The ids that a `TransformerConfig` must share, under its names for them."""
        return {"pad_id": self.pad_id, "start_id": self.start_id, "end_id": self.end_id}

    @functools.cached_property
    def has_byte_fallback(self) -> bool:
        """Whether it can spell any character. Otherwise some become the unknown piece."""
        return self._processor.is_byte(self._processor.piece_to_id("<0xFF>"))

    @property
    def tags(self) -> frozenset[str]:
        """The prefixes with which a source may begin, to choose its target language."""
        return frozenset(self.prefixes.by_language.values())

    def has_the_pieces_of(self, other: "Vocabulary") -> bool:
        return self.pieces(range(len(self))) == other.pieces(range(len(other)))

    def check_fits(self, config: TransformerConfig) -> None:
        """Refuses a model that was not made for this vocabulary."""
        for name, value in ({"vocab_size": len(self)} | self.special_ids).items():
            if getattr(config, name) != value:
                raise UserError(
                    f"The model has {name}={getattr(config, name)} but the vocabulary has {value}; "
                    "use the vocabulary that the model was made for."
                )
        length = len(self.prefix_ids(self.prefixes.default))
        if length > (most := min(_LONGEST_PREFIX, config.max_length // 3)):
            raise UserError(
                f"The prefix {self.prefixes.default!r} has {length} pieces, and with "
                f"max_length={config.max_length} it may have {most}."
            )

    @property
    def takes_tags(self) -> bool:
        """Whether its prefixes are all pieces like `>>fr<<`, so that each line may have its own."""
        return bool(self.tags) and all(map(TAG.fullmatch, self.tags))

    @property
    def tag_pattern(self) -> str:
        """Matches what a source may begin with to choose its target, in Python and TensorFlow.

        Where a corpus had tags that did not become single pieces, their brackets did.
        """
        if self.prefixes or len(self.contents) > 1:
            return self.prefixes.pattern
        brackets = map(self._processor.piece_to_id, (f"{SPACE}>>", "<<"))
        return "" if self.unknown_id in brackets else TAG.pattern

    def split_tag(self, text: str) -> tuple[str, str]:
        """The tag that `text` begins with, if any, and the rest."""
        found = re.match(self.tag_pattern, text)
        return (found[0], text[found.end() :]) if found else ("", text)

    def encode(self, text: str, *, target: bool = False) -> list[int]:
        """The ids of `text`, without start or end.

        A source that is not blank begins with its prefix. An imported model may cut a `target`
        otherwise.
        """
        if target or not self.prefixes:
            return self._encode(text, target)
        own, rest = self.split_tag(text)
        ids = self._encode(rest, target)
        return ids and self.prefix_ids(own or self.prefixes.default) + ids

    def tokenizer(self, *, target: bool = False) -> Any:
        """`encode` for `dataset.map`: from a string to its ids, or from a batch to ragged ids."""
        # The one import upwards here, which keeps TensorFlow out of everything else in this file.
        from tf_transformer.data.keras_tokenizer import keras_tokenizer

        return keras_tokenizer(self, target)

    def prefix_ids(self, prefix: str) -> list[int]:
        return self._encode(prefix, target=False)

    def cut(self, text: str, *, target: bool = False) -> list[tuple[str, int]]:
        """Each piece of `text` with its id. An unknown piece is given as `text` has it."""
        pieces = self._processor.encode(unicodedata.normalize("NFC", text), out_type=str)
        return [(piece, self._processor.piece_to_id(piece)) for piece in pieces]

    def _encode(self, text: str, target: bool) -> list[int]:
        return self._processor.encode(unicodedata.normalize("NFC", text))

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`. Padding, start and end leave no trace."""
        return self._processor.decode([int(id) for id in ids])

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The piece that each id stands for."""
        return [self._processor.id_to_piece(int(id)) for id in ids]

    def side_pieces(self, *, target: bool = False) -> list[str]:
        """The pieces that a source, or a `target`, is cut into, in SentencePiece's order."""
        return self.pieces(range(len(self)))


def reservoir(items: Iterable[Item], size: int, seed: int) -> list[Item]:
    """A sample of at most `size`, for which memory does not grow with the items."""
    generator = random.Random(seed)
    sample: list[Item] = []
    for seen, item in enumerate(items):
        if seen < size:
            sample.append(item)
        elif (place := int(generator.random() * (seen + 1))) < size:
            sample[place] = item
    return sample
