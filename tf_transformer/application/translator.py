"""Text in, text out, over any engine."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, cast

from tf_transformer import engines, files
from tf_transformer.application.translation.job import Job, Terms, Translation, checked_pairs
from tf_transformer.engines import alignment
from tf_transformer.engines.batches import BATCH_SIZE, check_batch_size
from tf_transformer.engines.engine import Engine, Languages
from tf_transformer.errors import UserError
from tf_transformer.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tf_transformer.engines.model import ModelEngine


class Translator:
    """Translates lines of text with a `Transformer` or with any export of one.

    N lines give N lines, in order. Blank lines stay blank, a line of several sentences is
    translated sentence by sentence. Placeholders, tags, code, addresses and emoji come through
    unchanged. Numbers and a glossary's terms are checked, and a missing one gets a warning.

    Threads may share one translator, unless its model is being trained or its engine is one of
    your own that is not thread-safe. Each call is batched on its own.
    """

    engine: Engine

    def __init__(
        self,
        model: Any,
        vocabulary: Vocabulary,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> None:
        from tf_transformer.engines.model import ModelEngine

        self.engine = ModelEngine(model, vocabulary, languages=Languages(source_lang, target_lang))

    @classmethod
    def from_engine(cls, engine: Engine) -> Self:
        """A translator over an engine that is loaded already."""
        translator = cls.__new__(cls)
        translator.engine = engine
        return translator

    @classmethod
    def load(
        cls,
        path: files.PathLike,
        target_lang: str | None = None,
        *,
        ensemble: Sequence[files.PathLike] = (),
        jit_compile: str = "auto",
        precision: str = "auto",
    ) -> Self:
        """Opens a run, a checkpoint, a model directory, an export, or a Hub id.

        A Hub id, such as `google-t5/t5-small`, is imported into the user's cache on first use.
        `target_lang` chooses among the languages of a model that has several. `ensemble` adds
        further models to the search. `jit_compile` is "on", "off" or "auto", which compiles the
        search on a GPU. `precision` may be "bfloat16" or "float16" in place of float32.
        """
        engine = engines.load(
            path, target_lang, ensemble=ensemble, jit_compile=jit_compile, precision=precision
        )
        return cls.from_engine(engine)

    @property
    def model(self) -> Any:
        """The Keras model, to look into or to train further."""
        if not hasattr(model := getattr(self.engine, "model", None), "fit"):
            raise UserError(
                "This translator runs an export or an ensemble, which is no Keras model and cannot "
                "be saved as a model. Copy its directory, or load the model that it was made from."
            )
        return model

    @property
    def vocabulary(self) -> Vocabulary:
        """The model's vocabulary, which `make_dataset` needs to train it further."""
        return self.engine.vocabulary

    def save(self, path: files.PathLike, *, float16: bool = False) -> None:
        """Writes a model directory. `float16` halves its size."""
        self.model.check_ids()
        cast("ModelEngine", self.engine).save(path, float16=float16)

    def translate(
        self,
        lines: Iterable[str],
        *,
        batch_size: int = BATCH_SIZE,
        split_sentences: bool = True,
        source_lang: str | None = None,
        protect: bool = True,
        keep_layout: bool = False,
        glossary: Terms | None = None,
        **decoding_options: Any,
    ) -> list[str]:
        """The best translation of each line. `decoding_options` are `DecodingConfig`'s fields.

        With `protect=False` you get the model's own output, unchecked. `keep_layout` keeps line
        breaks, indentation, tabs and fenced code. `glossary` gives terms with their translations,
        as a file, a dict or a list of pairs.
        """
        if decoding_options.setdefault("n_best", 1) != 1:
            raise UserError("translate gives one translation a line; for n_best, call hypotheses.")
        hypotheses = self.hypotheses(
            lines,
            batch_size=batch_size,
            split_sentences=split_sentences,
            source_lang=source_lang,
            protect=protect,
            keep_layout=keep_layout,
            glossary=glossary,
            **decoding_options,
        )
        return [found[0].text for found in hypotheses]

    def hypotheses(
        self,
        lines: Iterable[str],
        *,
        batch_size: int = BATCH_SIZE,
        split_sentences: bool = True,
        source_lang: str | None = None,
        protect: bool = True,
        keep_layout: bool = False,
        glossary: Terms | None = None,
        **decoding_options: Any,
    ) -> list[list[Translation]]:
        """Up to `n_best` translations of each line, best first.

        Each has `text`, `score`, `truncated` and `warnings`. The options are those of `translate`.
        """
        job = Job(
            self.engine,
            decoding_options,
            batch_size,
            split_sentences,
            source_lang,
            protect=protect,
            keep_layout=keep_layout,
            glossary=glossary,
        )
        return job.translate(lines)

    def translate_document(
        self,
        input: files.PathLike,
        output: files.PathLike,
        *,
        overwrite: bool = False,
        encoding: str | None = None,
        batch_size: int = BATCH_SIZE,
        source_lang: str | None = None,
        protect: bool = True,
        glossary: Terms | None = None,
        **decoding_options: Any,
    ) -> list[str]:
        """Translates a PO, XLIFF, JSON, HTML, Markdown or subtitle file, and returns the warnings.

        The suffix of `input` gives the format. A PO, XLIFF or JSON `output` keeps the translations
        that it has, unless you `overwrite` it, and gets the finished ones if the work is
        interrupted. The other options are those of `translate`.
        """
        from tf_transformer.application.documents import DocumentFile

        document = DocumentFile(input, encoding, output, overwrite)
        if Path(output).exists() and Path(output).samefile(input):
            raise UserError(f"{output} is the same file as the input; write to another file.")
        job = Job(
            self.engine,
            decoding_options,
            batch_size,
            source_lang=source_lang,
            protect=protect,
            glossary=glossary,
            quiet=True,
        )
        source, target = self.engine.languages
        return document.translate(job, Languages(source_lang or source, target), _opened(output))

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, batch_size: int = BATCH_SIZE
    ) -> list[float | None]:
        """The log-probability of each target given its source, both taken whole.

        A pair with a blank side, or one that is too long for the model, has None.
        """
        return Job(self.engine, {}, batch_size).score(sources, targets)

    def align(
        self, sources: Iterable[str], targets: Iterable[str], *, batch_size: int = BATCH_SIZE
    ) -> list[list[tuple[int, int]]]:
        """For each pair, its (source word, target word) links. `str.split` counts words from 0."""
        check_batch_size(batch_size)
        return alignment.links(self.engine, checked_pairs(sources, targets), batch_size)


@contextlib.contextmanager
def _opened(path: files.PathLike) -> Iterator[BinaryIO]:
    with files.atomic_file(path) as partial, partial.open("wb") as stream:
        yield stream
