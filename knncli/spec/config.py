"""Options that come from a TOML file: the flat keys of `--config`, and those of a `[[run]]`."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from knncli.errors import InputError, did_you_mean
from knncli.io.options import DataOptions
from knncli.model.options import ModelOptions
from knncli.options import INPUT, SWITCH, Option, Options, Section

TUNED_ON = "tuned-on"
LARGEST_FILE = 2**24  # bytes
SETTINGS = dict(ModelOptions.declared()) | {
    name: option
    for name, option in DataOptions.declared().items()
    if name not in ("data", "labels", "train_rows")
}
"""These are the options that a `--config` file may hold. They suit any rows of one kind."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ConfigOptions(Options):
    config: Option[str | None] = Option(
        Section.COMMON,
        INPUT,
        "Read model and column options from this TOML file, such as one that `knn tune` wrote. "
        "Options on the command line override it.",
    )


class ConfigPath(str):
    """This is the path of a `--config` file that has been read, with what else it told.

    Attributes:
        flags: The options that the job took from it.
        tuned_on: The marks of some rows that its settings were chosen on; see `tune/marks.py`.
    """

    flags: tuple[str, ...] = ()
    tuned_on: tuple[int, ...] = ()


def with_config(options: Mapping[str, Option], given: dict[str, Any]) -> dict[str, Any]:
    """Add the values of the `config` file to those given, for a job that takes these `options`."""
    if given.get("config") is None:
        return given
    path = ConfigPath(options["config"].parse(given["config"]))
    keys = read_toml(Path(path).expanduser())
    try:
        if not keys:
            raise InputError(
                "The file sets no options. `knn tune` writes a file that --config can read."
            )
        if "run" in keys:
            raise InputError(
                "The file has [[run]] tables, so give it to `knn run`. A --config file has only "
                "lines such as k = 5."
            )
        path.tuned_on = _marks(keys.pop(TUNED_ON, ""))
        settings = values_of_keys(
            keys,
            SETTINGS,
            "The keys are the model and column options in `knn evaluate --help`, without "
            "the leading dashes, as in k = 5.",
        )
        wanted = {name: option for name, option in options.items() if option.reads_config}
        for name, value in settings.items():
            wanted.get(name, SETTINGS[name]).parse(value)
    except InputError as error:
        raise InputError(f"'{path}': {error}") from error
    taken = {n: value for n, value in settings.items() if n in wanted and given.get(n) is None}
    path.flags = tuple(f"--{options[name].flag}" for name in taken)
    return given | taken | {"config": path}


@contextmanager
def blaming_config(spec: Options) -> Iterator[None]:
    """Where a message is about an option that the user did not type, say where it came from."""
    try:
        yield
    except InputError as error:
        path = getattr(spec, "config", None)
        if isinstance(path, ConfigPath) and re.split(r"[: ]", str(error))[0] in path.flags:
            raise InputError(f"'{path}' sets {error}") from error
        raise


def is_settings(document: Mapping[str, Any]) -> bool:
    """Say whether a TOML file is one for `--config`."""
    names = {key.replace("-", "_") for key in document if key != TUNED_ON}
    return TUNED_ON in document or (bool(names) and names <= SETTINGS.keys())


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror}.") from error
    if len(content) > LARGEST_FILE:
        raise InputError(f"'{path}' is too large to be a TOML file of options.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read '{path}' as a UTF-8 TOML file: {error}. "
            'Text and ranges go in quotes, as in k = "1..20".'
        ) from error


def has_opposite(option: Option) -> bool:
    """A switch has a `--no-` form if it may be on without the flag: by default, or by --config."""
    may_be_on = option.default is not False or option.section is Section.MODEL
    return option.kind is SWITCH and may_be_on


def values_of_keys(
    keys: Mapping[str, Any], options: Mapping[str, Option], advice: str
) -> dict[str, Any]:
    """Turn keys that are long options into values by field name. `advice` says which exist."""
    by_flag = {option.flag: option for option in options.values()}
    opposites = {f"no-{flag}": option for flag, option in by_flag.items() if has_opposite(option)}
    given: dict[str, Any] = {}
    seen: dict[str, str] = {}
    for key, value in keys.items():
        flag = key.replace("_", "-")
        if (option := (by_flag | opposites).get(flag)) is None:
            raise InputError(
                f"Unknown key {key!r}.{did_you_mean(flag, by_flag | opposites)} {advice}"
            )
        if (other := seen.setdefault(option.name, key)) != key:
            raise InputError(f"{other!r} and {key!r} set the same option. Keep one.")
        items = value if isinstance(value, list) else [value]
        is_odd = any(isinstance(item, bool | dict | list) for item in items)
        if option.kind is not SWITCH and (is_odd or not items):
            raise InputError(f"{key!r} must be text, a number, or a list of those, not {value!r}.")
        if len(items) == 1 and not isinstance(option.default, tuple):
            (value,) = items
        given[option.name] = not option.parse(value) if flag in opposites else value
    return given


def _marks(text: Any) -> tuple[int, ...]:
    if not (isinstance(text, str) and re.fullmatch(r"([0-9a-f]{8})*", text)):
        raise InputError(
            f"The value of {TUNED_ON!r} is not one that `knn tune` wrote. Delete that line."
        )
    return tuple(int(mark, 16) for mark in re.findall(r".{8}", text))
