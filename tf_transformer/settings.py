"""The machinery of settings: dataclass fields that carry their own help and limits."""

import dataclasses
import math
import numbers
import re
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Self

from tf_transformer.errors import UserError


def setting(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    above: float | None = None,
    below: float | None = None,
    choices: Sequence[str] | None = None,
    heading: str | None = None,
    auto: bool = False,
) -> Any:
    """Declares a field of a `Settings` class; its flag and its checks derive from this.

    In `--help`, it and the fields after it stand under `heading`. With `auto`, a whole number may
    also be the word "auto", which is stored as None.
    """
    limits = {"at least": minimum, "at most": maximum, "above": above, "below": below}
    limits = {words: limit for words, limit in limits.items() if limit is not None}
    metadata = {"help": help, "limits": limits, "choices": choices, "heading": heading}
    return dataclasses.field(default=default, metadata=metadata | {"auto": auto})


def value_type(field: dataclasses.Field) -> type:
    """`int`, `float`, `bool` or `str`: what the field's flag takes."""
    return str if field.metadata["auto"] else _kind(field)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Base of the frozen dataclasses whose fields are all declared with `setting`."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        return self.from_dict(self.to_dict() | changes)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := sorted(set(values) - set(known)):
            raise UserError(f"Unknown setting {', '.join(unknown)}; there are {', '.join(known)}.")
        return cls(**values)


def _types(field: dataclasses.Field) -> tuple[Any, ...]:
    return typing.get_args(field.type) or (field.type,)


def _kind(field: dataclasses.Field) -> type:
    return next(kind for kind in _types(field) if kind is not types.NoneType)


_KINDS: dict[type, tuple[type, str]] = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "text"),
}


def _checked(field: dataclasses.Field, value: Any) -> Any:
    if field.metadata["auto"] and isinstance(value, str):
        if not re.fullmatch(r"auto|[-+]?\d{1,18}", value.strip()):
            raise UserError(f"{field.name} must be auto or a whole number, not {value!r}.")
        value = None if value.strip() == "auto" else int(value)
    if value is None and types.NoneType in _types(field):
        return None
    kind = _kind(field)
    accepted, wanted = _KINDS[kind]
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        raise UserError(f"{field.name} must be {wanted}, not {value!r}.")
    value = kind(value)
    if kind is float and not math.isfinite(value):
        raise UserError(f"{field.name} must be finite, not {value!r}.")
    if (choices := field.metadata["choices"]) and value not in choices:
        raise UserError(f"{field.name} must be one of {', '.join(choices)}, not {value!r}.")
    for words, limit in field.metadata["limits"].items():
        holds = {
            "at least": value >= limit,
            "at most": value <= limit,
            "above": value > limit,
            "below": value < limit,
        }
        if not holds[words]:
            raise UserError(f"{field.name} must be {words} {limit}, not {value!r}.")
    return value
