"""Exporting and importing models. Importing it loads no TensorFlow."""

from tf_transformer.engines.exporting import FORMATS, ExportReport, export, tflite_graphs
from tf_transformer.importers.importing import import_model

__all__ = ["FORMATS", "ExportReport", "export", "import_model", "tflite_graphs"]
