"""A config file is flags: each `[[run]]` table becomes a command line."""

import os
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

from knncli.cli.job import JobCommand
from knncli.cli.values import DATASET, INPUT, OUTPUT
from knncli.data.registry import REGISTRY
from knncli.errors import InputError, did_you_mean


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


def find_command(root: click.Command, name: Any) -> JobCommand:
    def under(command: click.Command, path: str) -> dict[str, JobCommand]:
        if isinstance(command, JobCommand):
            return {path.strip(): command}
        members = getattr(command, "commands", {}).items()
        return {
            n: c for word, member in members for n, c in under(member, f"{path} {word}").items()
        }

    commands = under(root, "")
    if (words := " ".join(str(name).lower().split())) not in commands:
        problem = "There is no `command` key." if name is None else f"Unknown command {name!r}."
        raise InputError(
            f"{problem}{did_you_mean(words, commands)} Use one of: {', '.join(commands)}."
        )
    return commands[words]


def command_line(
    command: JobCommand, run: dict[str, Any], folder: Path, out_dir: Path, made: Collection[Path]
) -> list[str]:
    """`folder` holds the config file, and `made` are the outputs of its earlier runs."""
    params = {
        flag.removeprefix("--"): param
        for param in command.params
        for flag in (*param.opts, *param.secondary_opts)
    }

    def placed(param: click.Parameter, text: str) -> str:
        if param.type is OUTPUT:
            if Path(text).is_absolute() or ".." in Path(text).parts:
                raise InputError(f"The output {text!r} must lie within --out-dir.")
            return text if text == "-" else os.path.join(out_dir, "." * text.startswith("~"), text)
        if param.type is INPUT or (param.type is DATASET and text not in REGISTRY):
            if out_dir / text in made:
                return str(out_dir / text)
            # Joined as text, so that ./iris does not turn into the registry's name.
            return text if text == "-" else os.path.join(folder, os.path.expanduser(text))
        return text

    flags: list[str] = []
    arguments: dict[click.Parameter, list[str]] = {}
    seen: dict[click.Parameter, str] = {}
    for key, value in run.items():
        flag = key.replace("_", "-")
        if flag not in params:
            raise InputError(
                f"Unknown key {key!r}.{did_you_mean(flag, params)} "
                "The keys are the long options in the command's --help."
            )
        param, items = params[flag], value if isinstance(value, list) else [value]
        if (other := seen.setdefault(param, key)) != key:
            raise InputError(f"{other!r} and {key!r} set the same option. Keep one.")
        if getattr(param, "is_flag", False):
            if not isinstance(value, bool):
                raise InputError(f"{key!r} must be true or false, without quotes, not {value!r}.")
            opposite = [
                name for name in (*param.opts, *param.secondary_opts) if name != f"--{flag}"
            ]
            flags += [f"--{flag}"] if value else opposite
            continue
        if not items or any(isinstance(item, bool | dict | list) for item in items):
            raise InputError(f"{key!r} must be text, a number, or a list of those, not {value!r}.")
        texts = [placed(param, str(item)) for item in items]
        if isinstance(param, click.Argument):
            arguments[param] = texts
        elif isinstance(value, list):
            quoted = ('"{}"'.format(t.replace('"', '""')) if "," in t else t for t in texts)
            flags.append(f"--{flag}={','.join(quoted)}")
        else:
            flags.append(f"--{flag}={texts[0]}")
    return [*flags, "--", *(text for param in command.params for text in arguments.get(param, ()))]
