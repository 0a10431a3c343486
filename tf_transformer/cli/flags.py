"""absl flags, derived from settings classes and layered over recipes."""

import dataclasses
import logging
import os
import textwrap
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags as absl

from tf_transformer.errors import UserError
from tf_transformer.settings import Settings, value_type

logger = logging.getLogger(__name__)

RECIPES = Path(__file__).parent.parent / "recipes"

SettingsType = TypeVar("SettingsType", bound=Settings)


class Flags:
    """One command's flags. Values are read as attributes.

    Flags come in layers: each flagfile is one, and the command line is one. Later flags win, and
    a repeatable flag collects the values of one layer only.
    """

    def __init__(self) -> None:
        self._values = absl.FlagValues()
        self._required: list[str] = []
        self._displaces: dict[str, Collection[str]] = {}
        self._rivals: dict[str, Collection[str]] = {}
        self._layer_of: dict[str, str] = {}
        self._if_twice: dict[str, str] = {}
        self._headings: dict[str, str] = {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(name)
        return self._values[name].value

    def define(
        self,
        name: str,
        kind: type,
        default: Any,
        help: str,
        *,
        choices: Sequence[str] | None = None,
        required: bool = False,
        if_twice: str | None = None,
    ) -> None:
        """Adds a flag of kind `str`, `int`, `float`, `bool` or `list` (a repeatable string).

        `if_twice` is the advice for someone who gives it twice, expecting both values to count.
        """
        where: dict[str, Any] = {"flag_values": self._values, "module_name": __name__}
        definers: dict[type, Any] = {
            str: absl.DEFINE_string,
            int: absl.DEFINE_integer,
            float: absl.DEFINE_float,
            bool: absl.DEFINE_bool,
            list: absl.DEFINE_multi_string,
        }
        if choices:
            absl.DEFINE_enum(name, default, choices, help, **where)
        else:
            definers[kind](name, default, help, **where)
        if required:
            self._required.append(name)
        if if_twice:
            self._if_twice[name] = if_twice

    def define_settings(self, settings: type[Settings], *, without: Collection[str] = ()) -> None:
        """Adds a flag for each field of a settings class."""
        heading = ""
        for field in dataclasses.fields(settings):
            heading = field.metadata["heading"] or heading
            if field.name not in without:
                self._headings[field.name] = heading
                help, choices = field.metadata["help"], field.metadata["choices"]
                self.define(field.name, value_type(field), field.default, help, choices=choices)

    def displace(self, name: str, *others: str) -> None:
        """Makes `--name` drop what earlier layers said of `others`."""
        self._displaces[name] = others

    def exclusive(self, *names: str) -> None:
        """Makes each of these flags replace the others, in any layer."""
        self._rivals |= {name: set(names) - {name} for name in names}

    def given(self, settings: type[Settings]) -> dict[str, Any]:
        """The fields of a settings class for which a flag was given."""
        names = [field.name for field in dataclasses.fields(settings)]
        return {name: getattr(self, name) for name in names if self.was_given(name)}

    def was_given(self, name: str) -> bool:
        return name in self._layer_of

    def listed(self, name: str) -> list[str]:
        """The paths in a flag of the form A,B. One that exists may have commas."""
        if not (value := getattr(self, name)):
            return []
        names = [value] if os.path.lexists(value) else value.split(",")
        if not all(names):
            raise UserError(f"--{name}={value} has an empty name; give NAME[,NAME].")
        return names

    def flagfile_of(self, name: str) -> Path | None:
        """The flagfile that gave a flag its value, if one did."""
        return Path(layer) if (layer := self._layer_of.get(name)) else None

    def settings(self, settings: type[SettingsType], **changes: Any) -> SettingsType:
        """A settings object from the flags that were given."""
        return settings.from_dict(self.given(settings) | changes)

    def serialize(self) -> str:
        """A flagfile of what was given, followed by the defaults as comments."""
        given, defaults = [], ["", "# Left at their defaults:"]
        for name in self._values:
            for line in self._values[name].serialize().splitlines():
                if self.was_given(name):
                    given.append(line)
                else:
                    defaults.append(f"# {line}")
        return "\n".join([*given, *defaults, ""])

    def parse(self, arguments: Sequence[str]) -> None:
        for layer, argument in self._expand(arguments, "", ()):
            where = f" (in {layer})" if layer else ""
            name = self._name(argument)
            earlier = {other for other, its in self._layer_of.items() if its != layer}
            dropped = earlier & {name, *self._displaces.get(name, ())}
            for other in dropped.union(filter(self.was_given, self._rivals.get(name, ()))):
                if layer and not self._layer_of[other]:
                    logger.warning(
                        f"--{other} is overruled by {argument} in {layer}, which comes later. "
                        "Put --flagfile first to keep it."
                    )
                elif self._layer_of[other] == layer:
                    logger.warning(f"--{other} is overruled by {argument}{where}; give only one.")
                self._values[other].unparse()
                del self._layer_of[other]
            if self.was_given(name) and name in self._if_twice:
                logger.warning(
                    f"--{name} is given twice{where}, and only the last counts: {argument}. "
                    f"{self._if_twice[name]}"
                )
            try:
                self._values(["", argument])
            except absl.Error as error:
                raise UserError(f"{error}{where}. See --help.".replace("?.", "?")) from None
            self._layer_of[name] = layer
        for name in self._required:
            if not getattr(self, name):
                raise UserError(f"--{name} is required: {self._values[name].help}")

    def _name(self, argument: str) -> str:
        name = argument.lstrip("-").partition("=")[0]
        return name[2:] if name not in self._values and name[2:] in self._values else name

    def _expand(
        self, arguments: Sequence[str], layer: str, open_files: tuple[Path, ...]
    ) -> Iterator[tuple[str, str]]:
        """Yields (layer, `--name=value`), with flagfiles read in place."""
        remaining = iter(arguments)
        for argument in remaining:
            if not argument.startswith("-") or not argument.strip("-"):
                where = f" in {layer}" if layer else ""
                raise UserError(f"Unexpected {argument!r}{where}; flags look like --name=value.")
            name = self._name(argument)
            takes_value = name == "flagfile" or (
                name in self._values and not self._values[name].boolean
            )
            if takes_value and "=" not in argument:
                if (value := next(remaining, None)) is None:
                    raise UserError(f"{argument} needs a value: {argument}=VALUE.")
                argument = f"{argument}={value}"
            if name != "flagfile":
                yield layer, argument
                continue
            path = _find_flagfile(argument.partition("=")[2], open_files)
            yield from self._expand(_read_flagfile(path), str(path), (*open_files, path))


def describe(name: str, purpose: str, flags: Flags) -> str:
    """The text of `--help`."""
    groups: dict[str, list[str]] = {}
    for flag_name in flags._values:
        flag = flags._values[flag_name]
        usage = f"--[no]{flag_name}" if flag.boolean else f"--{flag_name}"
        if flag_name in flags._required:
            usage += "  (required)"
        elif flag.default not in (None, []):
            usage += f"  (default: {str(flag.default).lower()})"
        help = flag.help.partition(";\n    repeat this option")[0]
        group = groups.setdefault(flags._headings.get(flag_name) or "Main flags", [])
        group += [f"  {usage}", textwrap.indent(textwrap.fill(help, 90), " " * 6)]
    lines = [f"Usage: tf-transformer {name} [--flagfile=FILE] FLAGS", "", purpose.strip()]
    for heading, group in groups.items():
        lines += ["", f"{heading}:", *group]
    return "\n".join(lines)


def _find_flagfile(name: str, open_files: tuple[Path, ...]) -> Path:
    """Looks from the working directory, beside the including file, then among the recipes."""
    places = [Path.cwd(), *(file.parent for file in open_files[-1:]), RECIPES]
    found = [(place / Path(name).expanduser()).resolve() for place in places]
    found = [path for path in found if path.is_file()]
    for path in found:
        if path not in open_files:
            return path
    if found:
        raise UserError(f"The flagfile {found[0]} includes itself.")
    recipes = ", ".join(sorted(path.name for path in RECIPES.glob("*.flags")))
    raise UserError(f"--flagfile={name} does not exist. The packaged recipes are {recipes}.")


def _read_flagfile(path: Path) -> list[str]:
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").split("\n")]
    except UnicodeDecodeError:
        raise UserError(f"The flagfile {path} is not UTF-8 text; save it as UTF-8.") from None
    return [line for line in lines if line and not line.startswith(("#", "//"))]
