"""Whole documents: what a reader reads is translated, and every other byte stays as it was."""

from tf_transformer.application.documents.document import Document
from tf_transformer.application.documents.file import DocumentFile, format_of

__all__ = ["Document", "DocumentFile", "format_of"]
