"""A model directory's description, `config.json`, and its vocabulary. No TensorFlow is needed."""

import dataclasses
import hashlib
import itertools
import json
from pathlib import Path
from typing import Any, NamedTuple, Self

from tf_transformer import __version__, files
from tf_transformer.config import DecodingConfig, TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.text.paired_vocabulary import PairedVocabulary
from tf_transformer.text.prefixes import Prefixes
from tf_transformer.text.vocabulary import Vocabulary

FORMAT_VERSION = 2  # It adds `subclass`. What needs none is still written as version 1.
CONFIG = "config.json"
WEIGHTS = "model.weights.h5"
CARD = "README.md"  # Its credit and licence. It has no checksum, because users write it.


class Languages(NamedTuple):
    """The codes of the languages that a model translates between, where they are known."""

    source: str | None = None
    target: str | None = None


class Subclass(NamedTuple):
    """A user's subclass of `Transformer`."""

    name: str  # As it is registered with Keras.
    arguments: dict[str, Any]  # What its `get_config` adds.


class AlignmentSettings(NamedTuple):
    """Which encoder-decoder attention aligns a model's words. A head is (layer, head)."""

    reading: tuple[tuple[int, int], ...]  # They count at the step that reads a target piece,
    predicting: tuple[tuple[int, int], ...]  # and these at the step before, which predicts it.
    threshold: float  # A lower coverage means that something was left out.
    layer: int  # For a runtime that shows only one: the best layer,
    layer_reads: bool  # and which of the two steps counts there.

    @classmethod
    def default(cls, config: TransformerConfig) -> "AlignmentSettings":
        """Lower layers look at the source of the last piece, and upper ones at that of the next."""
        heads = list(itertools.product(range(config.num_decoder_layers), range(config.num_heads)))
        half = config.num_decoder_layers // 2 * config.num_heads
        return cls(
            tuple(heads[: half or None]),
            tuple(heads[half:]),
            0.095,
            config.num_decoder_layers // 2,
            False,
        )

    def of_one_layer(self, config: TransformerConfig) -> "AlignmentSettings":
        heads = tuple((self.layer, head) for head in range(config.num_heads))
        return self._replace(
            reading=heads * self.layer_reads, predicting=heads * (not self.layer_reads)
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any], config: TransformerConfig) -> "AlignmentSettings":
        reading, predicting = (tuple(map(tuple, stored[name])) for name in cls._fields[:2])
        whole, heads = cls.default(config), {*reading, *predicting}
        if not heads or {*heads, (stored["layer"], 0)} - {*whole.reading, *whole.predicting}:
            raise ValueError("its alignment must name heads that the model has")
        return cls(
            reading,
            predicting,
            float(stored["threshold"]),
            int(stored["layer"]),
            bool(stored["layer_reads"]),
        )


@dataclasses.dataclass(frozen=True)
class Description:
    """Everything about a model except its weights. Exports carry it too."""

    config: TransformerConfig
    vocabulary: Vocabulary
    languages: Languages = Languages()
    decoding: DecodingConfig = DecodingConfig()
    training: dict[str, Any] = dataclasses.field(default_factory=dict)  # Its step and scores.
    subclass: Subclass | None = None
    card: bytes = b""
    origin: str | None = None  # `ID@COMMIT`, if it was imported from the Hugging Face Hub.
    alignment: AlignmentSettings | None = None  # None until they are chosen for these weights.

    def write(self, directory: Path, *checked: str) -> None:
        """Writes into `directory`, with checksums of the files named in `checked`."""
        for name, data in self.vocabulary.contents.items():
            (directory / name).write_bytes(data)
            checked += (name,)
        content = {
            "format_version": FORMAT_VERSION if self.subclass else 1,
            "written_by": f"tf_transformer {__version__}",
            "model": self.config.to_dict(),
            "languages": self.languages._asdict(),
            "decoding": self.decoding.to_dict(),
            "training": self.training,
            "vocabulary": self.vocabulary.LAYOUT | self.vocabulary.options,
            "sha256": {name: sha256(directory / name) for name in checked},
        }
        if self.card:
            (directory / CARD).write_bytes(self.card)
        optional = {
            "subclass": self.subclass and self.subclass._asdict(),
            "directions": self.vocabulary.prefixes.directions,
            "origin": self.origin,
            "alignment": self.alignment and self.alignment._asdict(),
        }
        content |= {name: value for name, value in optional.items() if value}
        (directory / CONFIG).write_text(json.dumps(content, indent=2) + "\n", "utf-8")

    @classmethod
    def read(cls, directory: Path, unchecked: str | None = None) -> Self:
        """Reads `directory`, and refuses it if a file with a checksum is missing or changed.

        The file named `unchecked` may have been replaced.
        """
        path = directory / CONFIG
        if not path.is_file():
            raise UserError(f"{directory} is not a model: it has no {CONFIG}.")
        try:
            content = json.loads(path.read_bytes())
            _check_version(content["format_version"])
            kind, options = _kind_of_vocabulary(dict(content["vocabulary"]))
            directions = tuple(content.get("directions", ()))
            prefixes = Prefixes(**options.pop("prefixes", {}), directions=directions)
            config = TransformerConfig.from_dict(content["model"])
            languages = Languages(**content["languages"])
            decoding = DecodingConfig.from_dict(content["decoding"])
            training = dict(content["training"])
            checksums = dict(content["sha256"])
            named = content.get("subclass")
            subclass = named and Subclass(str(named["name"]), dict(named["arguments"]))
            chosen = content.get("alignment")
            alignment = AlignmentSettings.from_dict(chosen, config) if chosen else None
        except UserError as error:
            raise UserError(f"{path} cannot be used: {error}") from None
        except (ValueError, KeyError, TypeError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{path} is damaged, or is not tf_transformer's: {fault}.") from None
        for name, checksum in checksums.items():
            if not (directory / name).is_file():
                raise UserError(f"{directory / name} is missing; copy the whole model again.")
            if name != unchecked and sha256(directory / name) != checksum:
                raise UserError(
                    f"{directory / name} is damaged: it does not match its checksum in {CONFIG}. "
                    "Copy the whole model again."
                )
        vocabulary = kind.read(directory, **options)
        prefixes = prefixes or dataclasses.replace(vocabulary.prefixes, directions=directions)
        vocabulary = vocabulary.with_prefixes(prefixes)
        vocabulary.check_fits(config)
        card = (directory / CARD).read_bytes() if (directory / CARD).is_file() else b""
        optional = subclass, card, content.get("origin"), alignment
        return cls(config, vocabulary, languages, decoding, training, *optional)


def find(path: files.PathLike) -> Path:
    """`path` itself, or the model of the run that it names."""
    path = Path(path).expanduser()
    if not path.is_dir():
        raise UserError(f"The model {path} is not a directory; give a run, a model or an export.")
    if (path / "model" / CONFIG).is_file():
        return path / "model"
    if (path / "train.flags").is_file() and not (path / CONFIG).is_file():
        raise UserError(f"The run {path} has no model yet; train it to its first checkpoint.")
    return path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _kind_of_vocabulary(entry: dict[str, Any]) -> tuple[type[Vocabulary], dict[str, Any]]:
    """The class whose files `entry` names, and the options beside them."""
    for kind, own in ((Vocabulary, ["special_ids"]), (PairedVocabulary, ["moses", "first_piece"])):
        options = {name: entry[name] for name in ("prefixes", *own) if name in entry}
        if entry == kind.LAYOUT | options:
            return kind, options
    raise UserError("its kind of vocabulary needs a newer tf_transformer.")


def _check_version(version: Any) -> None:
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"format_version is {version!r}")
    if version > FORMAT_VERSION:
        raise UserError(
            f"it comes from a newer version (format_version {version}, and this release reads up "
            f"to {FORMAT_VERSION}). Upgrade tf_transformer."
        )
