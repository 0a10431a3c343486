"""The public door to `formats`: exporting and importing. Importing it loads no TensorFlow."""

from tf_transformer.formats.exporting import FORMATS, ExportReport, export
from tf_transformer.formats.importing import import_model

__all__ = ["FORMATS", "ExportReport", "export", "import_model"]
