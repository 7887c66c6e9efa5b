"""Each `[[run]]` table of a config file becomes the spec of one command."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import click

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command
from knncli.console import Note
from knncli.errors import InputError, did_you_mean
from knncli.options import OUTPUT, Option, any_text
from knncli.spec.config import is_settings, read_toml, values_of_keys, with_config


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
        is_read = option.kind.is_read
        if not (is_read or option.kind is OUTPUT) or value == "-":
            return value
        text = any_text("").parse(value)
        if not is_read:
            # Windows' rules are the wider ones: there "/x" is not absolute, yet leaves the folder.
            if PureWindowsPath(text).anchor or ".." in PureWindowsPath(text).parts:
                raise InputError(
                    f"The output {text!r} must lie within --out-dir. Give a relative path with "
                    "no '..' in it."
                )
            return os.path.join(self.out_dir, "." * text.startswith("~"), text)
        if text in option.kind.words:
            return text
        if self.out_dir / text in self.made:
            return str(self.out_dir / text)
        # Joined as text, so that ./iris does not turn into the registry's name.
        return os.path.join(self.folder, os.path.expanduser(text))


def config_files(names: tuple[str, ...], note: Note) -> list[Path]:
    """List the files that are named, and those of a folder that are not meant for `--config`."""
    found: list[Path] = []
    for path in map(Path, names):
        if not path.is_dir():
            found.append(path)
            continue
        inside = {file: is_settings(read_toml(file)) for file in sorted(path.glob("[!.]*.toml"))}
        for file in filter(inside.get, inside):
            note(f"Skipped '{file}', which holds settings for --config, and no run.")
        if all(inside.values()):
            raise InputError(f"There is no .toml file with a [[run]] table in '{path}'.")
        found += [file for file, is_skipped in inside.items() if not is_skipped]
    return list(dict.fromkeys(found))


def read_runs(path: Path) -> list[dict[str, Any]]:
    document = read_toml(path)
    if is_settings(document):
        raise InputError(
            f"'{path}' holds settings, and no run. Give it to a command with --config, or put "
            "the settings under a [[run]] line that names a command."
        )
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
    options = spec_type.declared()
    advice = "The keys are the options in the command's --help, without the leading dashes."
    typed = values_of_keys(keys, options, advice)
    given = {name: places.resolve(options[name], value) for name, value in typed.items()}
    if "config" in given and Path(given["config"]) in places.made:
        raise InputError(
            f"{typed['config']!r} is written by an earlier run, and every run is checked before "
            "any begins. Put the two in separate files, and run one after the other."
        )
    return spec_type(**with_config(options, given))


def _jobs_under(ctx: click.Context, command: Any, words: str) -> dict[str, type[Command]]:
    if isinstance(command, JobCommand):
        return {words.strip(): command.spec_type}
    names = command.list_commands(ctx) if isinstance(command, click.Group) else []
    members = (_jobs_under(ctx, command.get_command(ctx, n), f"{words} {n}") for n in names)
    return {name: spec_type for member in members for name, spec_type in member.items()}
