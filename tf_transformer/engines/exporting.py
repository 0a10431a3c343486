"""What every export goes through: write beside, check against the model, then rename."""

import contextlib
import copy
import dataclasses
import importlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_transformer import engines, files, importers
from tf_transformer.config import SEARCH_OPTIONS, DecodingConfig
from tf_transformer.engines import probes
from tf_transformer.errors import UserError
from tf_transformer.stored import layout, targets
from tf_transformer.text.shortlist import Shortlist

if TYPE_CHECKING:
    from tf_transformer.engines.model import ModelEngine
    from tf_transformer.engines.tflite.graphs import Graphs

# Each is a folder here, whose `writer` has `write(model, description, directory, quantize)`.
FORMATS = ("saved_model", "tflite", "ctranslate2")
ALL_FORMATS = (*FORMATS, "web")  # That is a TFLite export with a page, and needs npm.
# The formats that have each.
QUANTIZATIONS = {
    "int8": ("tflite", "web", "ctranslate2"),
    "float16": ("tflite", "web", "ctranslate2"),
    "int4": ("tflite", "web"),
    "full_int8": ("tflite",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportReport:
    """An export that has passed its check."""

    path: Path
    format: str
    quantize: str | None
    size: int  # Bytes, of all its files.
    probes: int  # Sentences that it was checked on.
    agreeing: int  # Those that it translates as the model does.
    score_error: float  # The largest difference from the model in log-probability per piece.
    float_ops: dict[str, int] | None = None  # After a calibration: in an encoder and a step.

    def summary(self) -> str:
        floats = ", ".join(f"{count} {name}" for name, count in (self.float_ops or {}).items())
        return (
            f"Wrote {self.path} ({self.format}, {self.quantize or 'float32'}, "
            f"{self.size / 1e6:.1f} MB). {self.agreeing} of {self.probes} probe translations equal "
            f"the model's; log-probabilities differ by at most {self.score_error:.1g} a piece."
        ) + (floats and f"\nIn the encoder and the step, these ops stay in float: {floats}.")


def export(
    model: "files.PathLike | ModelEngine",
    format: str,
    output: files.PathLike,
    quantize: str | None = None,
    *,
    fixed_shapes: bool = False,
    shortlist: Iterable[tuple[str, str]] | None = None,
    calibration: Iterable[tuple[str, str]] | None = None,
    configure_converter: Callable[[Any], None] | None = None,
    target_lang: str | None = None,
    **search_options: Any,
) -> ExportReport:
    """Writes `model`, a run, model directory, Hub id or translator's engine, in a foreign format.

    A SavedModel goes to the next free `output/N`; the others need an `output` that is new or
    empty. `search_options`, those of `SEARCH_OPTIONS`, replace the model's defaults, and are fixed
    in a SavedModel. `fixed_shapes` is the TFLite file for apps and browsers. From the training
    pairs in `shortlist`, a TFLite or CTranslate2 export learns which pieces are worth scoring.
    `target_lang` chooses the prefix of a model that has several. A failure leaves nothing behind.

    `quantize="full_int8"` has fixed shapes, and measures its ranges on the pairs in `calibration`.
    `configure_converter` is given the `tf.lite.TFLiteConverter` before it runs, and `calibration`
    is then its representative dataset.
    """
    _check_request(format, quantize, search_options)
    is_fixed = (fixed_shapes and format != "web") or quantize == "full_int8"
    options = _tflite_options(
        format,
        quantize,
        fixed_shapes=is_fixed or None,
        calibration=calibration,
        configure_converter=configure_converter,
    )
    if shortlist is not None and format not in ("tflite", "ctranslate2"):
        raise UserError(
            "Only a TFLite export or a CTranslate2 one takes a shortlist; leave it out, or use "
            "one of those."
        )
    output = Path(output).expanduser()
    path = _next_version(output) if format == "saved_model" else output
    with _removing_empty_parents(path), files.atomic_directory(path) as partial:
        source = _source(model, target_lang, search_options)
        if quantize == "float16":
            _check_fits_float16(source)
        writer = importlib.import_module(f"{__package__}.{format}.writer")
        if shortlist is not None:
            Shortlist.learn(shortlist, source.vocabulary).save(partial / layout.SHORTLIST)
        traced = _traced_model(source.model)
        float_ops = writer.write(traced, source.description, partial, quantize, **options)
        from tf_transformer.backend.devices import full_float32

        with full_float32():
            rounding = "your converter's options" if configure_converter else quantize
            agreeing, score_error = probes.check(
                source, partial, format, rounding, shortlist is not None
            )
        size = sum(file.stat().st_size for file in partial.rglob("*") if file.is_file())
    return ExportReport(
        path=path,
        format=format,
        quantize=quantize,
        size=size,
        probes=len(probes.SENTENCES),
        agreeing=agreeing,
        score_error=score_error,
        float_ops=float_ops,
    )


def tflite_graphs(
    model: "files.PathLike | ModelEngine",
    *,
    fixed_shapes: bool = False,
    target_lang: str | None = None,
    **search_options: Any,
) -> "Graphs":
    """The signatures that `export` would convert, for a conversion of your own."""
    _check_request("tflite", None, search_options)
    source = _source(model, target_lang, search_options)
    from tf_transformer.engines.tflite.graphs import Graphs

    return Graphs(_traced_model(source.model), source.description, fixed_shapes)


def _check_request(format: str, quantize: str | None, search_options: dict[str, Any]) -> None:
    if format not in ALL_FORMATS:
        raise UserError(f"format must be one of {', '.join(ALL_FORMATS)}, not {format!r}.")
    if quantize not in (None, *QUANTIZATIONS):
        raise UserError(f"quantize must be one of {', '.join(QUANTIZATIONS)}, not {quantize!r}.")
    if quantize and format == "saved_model":
        raise UserError("A SavedModel is float32; leave quantize out, or use another format.")
    if quantize and format not in QUANTIZATIONS[quantize]:
        raise UserError(f"quantize={quantize} needs format={' or '.join(QUANTIZATIONS[quantize])}.")
    if unknown := sorted(set(search_options) - set(SEARCH_OPTIONS)):
        raise UserError(f"An export stores no {unknown[0]}, only {', '.join(SEARCH_OPTIONS)}.")
    DecodingConfig.from_dict(search_options)


def _tflite_options(format: str, quantize: str | None, **options: Any) -> dict[str, Any]:
    """Those that are given, for the writer."""
    given = {name: value for name, value in options.items() if value is not None}
    if given and format != "tflite":
        raise UserError(f"{min(given)} is for a TFLite export; leave it out for {format}.")
    is_read = quantize == "full_int8" or ("configure_converter" in given and not quantize)
    if "calibration" in given and not is_read:
        raise UserError("calibration is for quantize=full_int8; leave it out, or use that.")
    if quantize == "full_int8" and "calibration" not in given:
        raise UserError("quantize=full_int8 needs calibration: pairs like those it will translate.")
    return given


def _check_fits_float16(source: "ModelEngine") -> None:
    """A GPU computes in the weights' type, so the layers' outputs have to fit too."""
    from tf_transformer.model import float16

    if reason := float16.overflow(source.model, source.vocabulary):
        raise UserError(
            f"The model overflows float16: {reason}. Use quantize=int8, or leave quantize out."
        )


def _next_version(base: Path) -> Path:
    """TF Serving serves the highest number, so a gap is never filled."""
    if base.exists() and not base.is_dir():
        raise UserError(f"{base} is a file; give the name of a directory.")
    if (base / layout.SAVED_MODEL).exists():
        raise UserError(f"{base} is one version of a SavedModel; give the directory above it.")
    return base / str(max(layout.versions(base), default=0) + 1)


@contextlib.contextmanager
def _removing_empty_parents(path: Path) -> Iterator[None]:
    """Removes the directories that were made to hold `path`, if it never comes."""
    made = [parent for parent in path.resolve().parents if not parent.exists()]
    try:
        yield
    finally:
        for parent in made:
            with contextlib.suppress(OSError):  # It is not empty.
                parent.rmdir()


def _traced_model(model: Any) -> Any:
    from tf_transformer.model import copies

    return model if copies.is_portable(model) else copies.float32_copy(model)


def _source(
    model: "files.PathLike | ModelEngine", target_lang: str | None, search_options: dict[str, Any]
) -> "ModelEngine":
    """What the export is checked against: the user's own model, if it computes in float32."""
    if isinstance(model, str | Path) or hasattr(model, "__fspath__"):
        importers.model_directory(model, target_lang)  # An export is refused before it is loaded.
        engine: Any = engines.load(model, target_lang, insist=False)
    else:
        engine = model

    from tf_transformer.decoding.calibration import calibrated
    from tf_transformer.engines.model import ModelEngine
    from tf_transformer.model import Transformer, copies

    if not (isinstance(engine, ModelEngine) and isinstance(engine.model, Transformer)):
        raise UserError(
            f"A {type(engine).__name__} cannot be exported; give a run, a model directory, or "
            "Translator(model, vocabulary).engine."
        )
    defaults = {name: getattr(engine.decoding, name) for name in SEARCH_OPTIONS}
    decoding = DecodingConfig.from_dict(defaults | search_options)
    chosen = targets.with_language(engine.description, target_lang, "The model", insist=False)
    if engine.model.compute_dtype == "float32":
        source = copy.copy(engine)  # It shares the graphs that the engine has traced already.
    else:
        source = ModelEngine(copies.float32_copy(engine.model), engine.vocabulary)
    chosen = chosen if chosen.alignment else calibrated(source.model, chosen)
    source.adopt(dataclasses.replace(chosen, decoding=decoding, card=engine.model.card))
    source.jit_compile = "off"
    return source
