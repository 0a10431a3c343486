"""An imported model's vocabulary: a SentencePiece model for each side, and one table of ids."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import sentencepiece

from tf_transformer.text import punctuation
from tf_transformer.text.piece_models import add_characters
from tf_transformer.text.prefixes import Prefixes
from tf_transformer.text.vocabulary import SPACE, UNKNOWN_MARK, Vocabulary

_TAG = re.compile(">>([^<]*)<<")  # Chooses the target language of a multilingual model.


class PairedVocabulary(Vocabulary):
    """As Marian's. The models only cut text into pieces, and a piece without an id is unknown.

    Its prefixes are the pieces of the form `>>xx<<`.
    """

    LAYOUT = {"source": "source.model", "target": "target.model", "ids": "pieces.json"}
    has_byte_fallback = False

    def __init__(
        self,
        source: bytes,
        target: bytes,
        pieces: Sequence[str],
        special_ids: dict[str, int],
        moses: Sequence[str | None] = (),
        first_piece: str = "",
    ) -> None:
        """`special_ids` has `pad_id`, `start_id`, `end_id` and `unknown_id`.

        `moses` has each side's language, if its punctuation is normalised before it is cut.
        `first_piece` begins every target, and leaves no trace in its text.
        """
        self.protos, self.table, self._special = (source, target), list(pieces), special_ids
        self.moses, self.first_piece = list(moses), first_piece
        self._sides = [sentencepiece.SentencePieceProcessor(model_proto=p) for p in self.protos]
        self._ids = {piece: id for id, piece in enumerate(pieces)}
        self.prefixes = Prefixes({tag[1]: tag[0] for tag in map(_TAG.fullmatch, pieces) if tag})
        self.surfaces = [piece.replace(SPACE, " ") for piece in pieces]
        for id in [*special_ids.values(), *self.prefix_ids(first_piece)]:
            self.surfaces[id] = UNKNOWN_MARK if id == self.unknown_id else ""

    @classmethod
    def read(cls, directory: Path, **options: Any) -> Self:  # type: ignore[override]
        source, target, table = ((directory / name).read_bytes() for name in cls.LAYOUT.values())
        return cls(source, target, **json.loads(table), **options)

    @property
    def contents(self) -> dict[str, bytes]:
        table = json.dumps({"special_ids": self._special, "pieces": self.table}).encode()
        return dict(zip(self.LAYOUT.values(), (*self.protos, table), strict=True))

    @property
    def options(self) -> dict[str, Any]:
        prefixes = self.prefixes.default and self.prefixes.to_dict()
        options = {"moses": self.moses, "first_piece": self.first_piece, "prefixes": prefixes}
        return {name: value for name, value in options.items() if value}

    def _with_pieces_for(self, unknown: set[str]) -> Self:
        """A piece is unknown if a side's model lacks its characters, or if it has no id."""
        source, target = (add_characters(proto, unknown) for proto in self.protos)
        cutter = type(self)(source, target, self.table, self._special)
        pieces = {*cutter.side_pieces(), *cutter.side_pieces(target=True)}
        added = sorted(pieces & {*unknown, *"".join(unknown)} - {*self.table})
        table = self.table + added
        return type(self)(source, target, table, self._special, self.moses, self.first_piece)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def pad_id(self) -> int:
        return self._special["pad_id"]

    @property
    def unknown_id(self) -> int:
        return self._special["unknown_id"]

    @property
    def start_id(self) -> int:
        return self._special["start_id"]

    @property
    def end_id(self) -> int:
        return self._special["end_id"]

    def prefix_ids(self, prefix: str) -> list[int]:
        return [self._ids[prefix]] if prefix else []

    def cut(self, text: str, *, target: bool = False) -> list[tuple[str, int]]:
        if self.moses:
            text = punctuation.normalize(text, self.moses[target])
        pieces = self._sides[target].encode(text, out_type=str)
        return [(piece, self._ids.get(piece, self.unknown_id)) for piece in pieces]

    def _encode(self, text: str, target: bool) -> list[int]:
        ids = [id for _, id in self.cut(text, target=target)]
        return self.prefix_ids(self.first_piece) + ids if target else ids

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self.surfaces[id] for id in ids).strip(" ")

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self.table[id] for id in ids]

    def side_pieces(self, *, target: bool = False) -> list[str]:
        side = self._sides[target]
        return side.id_to_piece(list(range(len(side))))
