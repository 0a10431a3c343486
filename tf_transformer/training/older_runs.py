"""What the runs of earlier releases lack, and what stands in for it when they are resumed."""

from pathlib import Path
from typing import Any

from tf_transformer.config import TransformerConfig
from tf_transformer.corpus import ReadingConfig, sources
from tf_transformer.corpus.reader import TextFile

READERS = 2  # Older runs lack this mark. Since then, the readers of all but these were corrected:
_READ_AS_EVER = ("text", ".tsv", ".csv")
DEVICE_TOKENS = 8192  # What a run had on any device, if its `train.flags` has no number.


def completed_identity(stored: dict[str, Any]) -> dict[str, Any]:
    """A setting that the record lacks is newer than the run, which then had its default."""
    newer = dict.fromkeys(["init_from", "lora_rank", "most_held_out"])
    return TransformerConfig().architecture | newer | stored


def completed_state(stored: dict[str, Any]) -> dict[str, Any]:
    """Only the time in steps was kept."""
    return stored | {"times": stored.get("times") or {"steps": stored["seconds"]}}


def was_scored_bare(training: dict[str, Any]) -> bool:
    """A kept model without this mark was scored with protection, and has to be scored again."""
    return "protect" in training


def read_differently(
    data: list[str], reading: ReadingConfig, identity: dict[str, Any], stored: dict[str, Any]
) -> dict[str, Any]:
    """Those of the run's stored digests that a corrected reader of `data` may have changed."""
    names = () if "readers" in stored else ("corpus", "validation_set")
    changed = {name: stored[name] for name in names if stored[name] != identity[name]}
    paths = (Path(name).expanduser() for name in data)
    forms = (sources.form(TextFile(path, reading)) for path in paths if path.is_file())
    return changed if changed and any(form not in _READ_AS_EVER for form in forms) else {}
