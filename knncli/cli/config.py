"""Each `[[run]]` table of a config file becomes the spec of one command."""

import os
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import click

from knncli.cli.flags import JobCommand, has_opposite
from knncli.cli.job import Command
from knncli.data.registry import REGISTRY
from knncli.errors import InputError, did_you_mean
from knncli.spec import values
from knncli.spec.option import Option


@dataclass(frozen=True)
class Places:
    """This says what a config's paths are relative to.

    Args:
        folder: It holds the config file, and so its inputs.
        made: The outputs of the file's earlier runs, which a later one may read.
    """

    folder: Path
    out_dir: Path
    made: Collection[Path]

    def resolve(self, option: Option, value: Any) -> Any:
        if isinstance(value, list) and option.is_repeatable:
            return [self.resolve(option, item) for item in value]
        is_read = option.kind in values.READ_PATHS
        if not (is_read or option.kind is values.OUTPUT) or value == "-":
            return value
        text = values.text("").parse(value)
        if not is_read:
            # Windows' rules are the wider ones: there "/x" is not absolute, yet leaves the folder.
            if PureWindowsPath(text).anchor or ".." in PureWindowsPath(text).parts:
                raise InputError(f"The output {text!r} must lie within --out-dir.")
            return os.path.join(self.out_dir, "." * text.startswith("~"), text)
        if option.kind is values.DATASET and text in REGISTRY:
            return text
        if self.out_dir / text in self.made:
            return str(self.out_dir / text)
        # Joined as text, so that ./iris does not turn into the registry's name.
        return os.path.join(self.folder, os.path.expanduser(text))


def config_files(names: tuple[str, ...]) -> list[Path]:
    found: list[Path] = []
    for path in map(Path, names):
        inside = sorted(path.glob("[!.]*.toml")) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"There is no .toml file in '{path}'.")
        found += inside
    return list(dict.fromkeys(found))


def read_runs(path: Path) -> list[dict[str, Any]]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read '{path}' as a UTF-8 TOML file: {error}. "
            'Text and ranges go in quotes, as in k = "1..20".'
        ) from error
    for key in document.keys() - {"run"}:
        raise InputError(
            f"'{path}': unknown key {key!r}.{did_you_mean(key, ['run'])} "
            "Settings go under a [[run]] line."
        )
    runs = document.get("run")
    if not (runs and isinstance(runs, list) and all(isinstance(run, dict) for run in runs)):
        raise InputError(f"'{path}' has no [[run]] table. Each run starts with that line.")
    return runs


def find_command(ctx: click.Context, name: Any) -> type[Command]:
    """Give the spec of the command that a run names, as in "plot sweep"."""
    commands = _jobs_under(ctx, ctx.find_root().command, "")
    if (words := " ".join(str(name).lower().split())) not in commands:
        problem = "There is no `command` key." if name is None else f"Unknown command {name!r}."
        raise InputError(
            f"{problem}{did_you_mean(words, commands)} Use one of: {', '.join(commands)}."
        )
    return commands[words]


def spec_of(spec_type: type[Command], keys: dict[str, Any], places: Places) -> Command:
    """Build a command's spec from keys that are its long options."""
    options = {option.flag: option for option in spec_type.options().values()}
    opposites = {f"no-{flag}": option for flag, option in options.items() if has_opposite(option)}
    given: dict[str, Any] = {}
    seen: dict[str, str] = {}
    for key, value in keys.items():
        flag = key.replace("_", "-")
        if (option := (options | opposites).get(flag)) is None:
            raise InputError(
                f"Unknown key {key!r}.{did_you_mean(flag, options | opposites)} "
                "The keys are the long options in the command's --help."
            )
        if (other := seen.setdefault(option.name, key)) != key:
            raise InputError(f"{other!r} and {key!r} set the same option. Keep one.")
        items = value if isinstance(value, list) else [value]
        is_odd = any(isinstance(item, bool | dict | list) for item in items)
        if option.kind is not values.SWITCH and (is_odd or not items):
            raise InputError(f"{key!r} must be text, a number, or a list of those, not {value!r}.")
        if len(items) == 1 and not isinstance(option.default, tuple):
            (value,) = items
        value = places.resolve(option, value)
        given[option.name] = not option.parse(value) if flag in opposites else value
    return spec_type(**given)


def _jobs_under(ctx: click.Context, command: Any, words: str) -> dict[str, type[Command]]:
    if isinstance(command, JobCommand):
        return {words.strip(): command.spec_type}
    names = command.list_commands(ctx) if isinstance(command, click.Group) else []
    members = (_jobs_under(ctx, command.get_command(ctx, n), f"{words} {n}") for n in names)
    return {name: spec_type for member in members for name, spec_type in member.items()}
