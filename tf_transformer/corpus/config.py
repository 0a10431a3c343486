"""The settings of reading and of cleaning."""

import dataclasses
from typing import Self

from tf_transformer.errors import UserError
from tf_transformer.settings import Settings, setting
from tf_transformer.text import languages
from tf_transformer.text.encodings import check_encoding


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadingConfig(Settings):
    """How to read a corpus. What is not given is taken from the data."""

    source_lang: str | None = setting(
        None,
        "The language to translate from, such as en. It also chooses among the data's languages.",
        heading="Reading corpora",
    )
    target_lang: str | None = setting(None, "The language to translate into, such as de.")
    source_column: str | None = setting(
        None, "The source's column or JSON key: its name, or its number counted from 1."
    )
    target_column: str | None = setting(None, "The same for the target.")
    header: str = setting(
        "auto", "Whether a table's first row names its columns.", choices=("auto", "yes", "no")
    )
    delimiter: str = setting(
        "auto",
        "What separates a table's cells.",
        choices=("auto", "tab", "comma", "semicolon", "pipe"),
    )
    quoting: str = setting(
        "auto",
        "Whether quotes in a table wrap cells, as in spreadsheets, or are all part of the text.",
        choices=("auto", "spreadsheet", "none"),
    )
    sheet: str | None = setting(None, "The sheet to read, if a workbook has several.")
    encoding: str | None = setting(
        None, "The files' encoding, such as cp1252, if it is not UTF-8 and they do not state it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoding:
            check_encoding(self.encoding)
        if bool(self.source_column) != bool(self.target_column):
            raise UserError("Give both source_column and target_column, or neither.")
        if self.source_column and self.source_column == self.target_column:
            raise UserError(
                f"source_column and target_column must differ, but both are {self.source_column}."
            )

    @property
    def languages(self) -> tuple[str | None, str | None]:
        return self.source_lang, self.target_lang

    def falling_back_on(self, source_lang: str | None, target_lang: str | None) -> Self:
        """Fills in a model's languages where none is given, unless the flags reverse them."""
        source, target = self.languages
        for ours, theirs in (source, target_lang), (target, source_lang):
            if ours and theirs and languages.tag(ours) == languages.tag(theirs):
                return self
        return self.replace(source_lang=source or source_lang, target_lang=target or target_lang)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CleaningConfig(Settings):
    """Which pairs training leaves out."""

    drop_undecodable: bool = setting(
        True, "Drop pairs with a byte that cannot be decoded.", heading="Cleaning corpora"
    )
    drop_replacement_character: bool = setting(False, "Also drop pairs that hold U+FFFD.")
    drop_empty: bool = setting(True, "Drop pairs with an empty side.")
    drop_too_long: bool = setting(True, "Drop pairs with a side over --max_characters.")
    max_characters: int = setting(1000, "The longest side to keep, in characters.", minimum=1)
    drop_length_ratio: bool = setting(True, "Drop pairs whose sides differ greatly in length.")
    max_length_ratio: float = setting(
        3.0, "How many times longer than the other one side may be.", minimum=1
    )
    drop_copies: bool = setting(True, "Drop pairs whose target is a copy of the source.")
    drop_duplicates: bool = setting(True, "Drop pairs that have occurred before.")
    drop_overlap: bool = setting(True, "Drop pairs whose source is in the validation or test set.")
    drop_wrong_language: bool = setting(False, "Drop pairs with a side in another language.")
