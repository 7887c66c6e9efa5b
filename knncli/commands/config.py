"""The flat TOML file of `--config`: reading it, and writing the one that `tune` chose.

It keeps the hashes of a few rows that it was tuned on, which know those rows again in any order,
among added rows, and in a table that was saved another way.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from knncli.columns.dataset import Dataset, Part
from knncli.columns.load import load
from knncli.columns.target import TargetInDoubtError
from knncli.console import Console
from knncli.errors import InputError, did_you_mean
from knncli.evaluation.splits import Split
from knncli.io.options import DataOptions, LoadOptions
from knncli.model.model import Model, Task
from knncli.model.options import GRID, ModelOptions
from knncli.options import INPUT, SWITCH, Option, Options, Section
from knncli.resources import slices
from knncli.search.duplicates import row_hashes
from knncli.text import printable

TUNED_ON = "tuned-on"
CHOOSING_FEATURES = (
    *("features", "ignore", "categorical", "text", "dates", "grey"),
    *("id", "group", "time"),
)
SET_BY_MODEL = (
    *("data", "labels", "train_rows", "config"),
    *("folds", "test_size", "sample", "sample_per_class"),
)
STORED_HASHES = 12
LARGEST_FILE = 2**24  # bytes
SETTINGS = dict(ModelOptions.declared()) | {
    name: option
    for name, option in DataOptions.declared().items()
    if name not in ("data", "labels", "train_rows")
}
"""The options that a `--config` file may hold. They suit any rows of one kind."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ConfigOptions(Options):
    config: Option[str | None] = Option(
        Section.COMMON,
        INPUT,
        "A TOML file of settings, as `knn tune` writes. It holds model and column options, and "
        "options on the command line override it.",
    )


class ConfigPath(str):
    """The path of a `--config` file that has been read, with what else it told.

    Attributes:
        settings: All the options that it holds.
        flags: Those that the job took from it.
        tuned_on: The hashes of some rows that its settings were chosen on.
    """

    settings: Mapping[str, Any] = {}
    flags: tuple[str, ...] = ()
    tuned_on: tuple[int, ...] = ()


def with_config(declared: Mapping[str, Option], given: dict[str, Any]) -> dict[str, Any]:
    """Add the values of the `config` file to those given, for a job that takes the `declared` ones."""
    if given.get("model") is not None:
        _check_goes_with_model(declared, given)
    if given.get("config") is None:
        return given
    path = ConfigPath(declared["config"].parse(given["config"]))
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
        path.tuned_on = _stored_hashes(keys.pop(TUNED_ON, ""))
        settings = values_of_keys(
            keys,
            SETTINGS,
            "The keys are the model and column options in `knn evaluate --help`, without "
            "the leading dashes, as in k = 5.",
        )
        wanted = {name: option for name, option in declared.items() if option.reads_config}
        for name, value in settings.items():
            wanted.get(name, SETTINGS[name]).parse(value)
    except InputError as error:
        raise InputError(f"'{path}': {error}") from error
    taken = {n: value for n, value in settings.items() if n in wanted and given.get(n) is None}
    path.settings = settings
    path.flags = tuple(f"--{declared[name].flag}" for name in taken)
    return given | taken | {"config": path}


def _check_goes_with_model(declared: Mapping[str, Option], given: dict[str, Any]) -> None:
    for name in given.keys() & declared.keys():
        is_fixed = name in (*SETTINGS, *SET_BY_MODEL) and declared[name].section != Section.READING
        if is_fixed and given[name] is not None:
            raise InputError(
                f"--{declared[name].flag} cannot be used with --model, which holds its training "
                "rows and its settings. Leave it out, or give it to `knn fit`."
            )


@contextmanager
def blaming_config(options: Options) -> Iterator[None]:
    """Where a message is about an option that the user did not type, say where it came from."""
    try:
        yield
    except InputError as error:
        path = getattr(options, "config", None)
        if isinstance(error, TargetInDoubtError) and path:
            raise InputError(f"{error} {target_line(error)}") from error
        if isinstance(path, ConfigPath) and re.split(r"[: ]", str(error))[0] in path.flags:
            raise InputError(f"'{path}' sets {error}") from error
        raise


def target_line(error: TargetInDoubtError) -> str:
    """Say what a TOML file needs, so that nobody is asked for the target."""
    return f"In a TOML file, that is the line: target = {_literal(error.likeliest)}"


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


def _stored_hashes(text: Any) -> tuple[int, ...]:
    if not (isinstance(text, str) and re.fullmatch(r"([0-9a-f]{8})*", text)):
        raise InputError(
            f"The value of {TUNED_ON!r} is not one that `knn tune` wrote. Delete that line."
        )
    return tuple(int(value, 16) for value in re.findall(r".{8}", text))


def model_settings(model: Model, names: Iterable[str] = ()) -> dict[str, Any]:
    """Give the named options, or else the main ones and any others in use, as plain values."""
    plain = vars(model.options) | {"k": model.options.k[0], "metric": model.options.metric.name}
    return {name: plain[name] for name in names or ("k", *GRID, *model.options.changed())}


def column_settings(options: DataOptions, data: Dataset, task: Task) -> dict[str, Any]:
    """Give the column options in use. Those that were guessed are stated, so they cannot drift."""
    stated: dict[str, Any] = {}
    if data.has_target_column:
        stated["target"] = data.target
    given = {
        name: value for name, value in DataOptions.of(options).changed().items() if name in SETTINGS
    }
    return given | data.requested | stated | {"task": task.name}


def as_toml(remarks: Sequence[str], groups: Sequence[Mapping], hashes: Sequence[int]) -> str:
    """Write comments, then each group of options as a paragraph, and then the hashes."""
    paragraphs = [[f"# {printable(remark)}" for remark in remarks]]
    for group in groups:
        paragraphs.append([f"{name.replace('_', '-')} = {_literal(group[name])}" for name in group])
    if hashes:
        paragraphs.append(
            [
                "# This lets `knn evaluate` say when it scores the rows that made the choice.",
                f'{TUNED_ON} = "{"".join(f"{value:08x}" for value in hashes)}"',
            ]
        )
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


def _literal(value: Any) -> str:
    """TOML reads JSON's text, numbers and lists, but wants the delete character escaped too."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def hashes_to_store(data: Dataset, pool: np.ndarray | None) -> list[int]:
    """Pick rows of the `pool`, or of all the training rows, preferring those with no twin."""
    hashes = hashes_of_rows(data, data.train)
    tested = [] if data.test is None else [hashes_of_rows(data, data.test)]
    kinds, counts = np.unique(np.concatenate([hashes, *tested]), return_counts=True)
    is_used = np.isin(kinds, hashes if pool is None else hashes[pool])
    rarest = kinds[is_used][np.argsort(counts[is_used], kind="stable")[:STORED_HASHES]]
    return rarest.astype(np.uint32).tolist()


def scores_tuned_rows(options: ConfigOptions, split: Split, **changes: Any) -> bool:
    """Say whether the split tests rows that the `--config` file was tuned on."""
    config, data = options.config, split.data
    if not (isinstance(config, ConfigPath) and config.tuned_on):
        return False
    asked = LoadOptions.of(options, **changes)
    as_tuned = LoadOptions.of(
        asked, **{name: config.settings.get(name) for name in CHOOSING_FEATURES}
    )
    if any(getattr(asked, name) != getattr(as_tuned, name) for name in CHOOSING_FEATURES):
        try:  # the hashes are of the features that it was tuned with
            data = load(as_tuned, Console(quiet=True), is_series=data.is_series)
        except InputError:  # other data, or standard input, which cannot be read again
            return isinstance(asked.data, str) and asked.data == "-"
    part = getattr(data, split.part)
    hashes = hashes_of_rows(data, part).astype(np.uint32)
    # Where few rows are possible, new data holds some of the stored ones by chance.
    is_same_data = np.isin(config.tuned_on, hashes).mean() >= 0.5
    tuned_rows = part.rows[np.isin(hashes, config.tuned_on)]
    return bool(is_same_data and np.isin(tuned_rows, split.scored.rows[split.positions]).any())


def hashes_of_rows(data: Dataset, part: Part) -> np.ndarray:
    """Hash each row's values and target, as (rows,). Categories count by name, not by code."""
    names = list(map(_of_texts, data.category_names))
    targets = _of_texts(data.classes)[part.targets] if data.classes else part.targets
    result = np.empty(len(targets), np.uint64)
    for chunk in slices(len(result), 2**17 // part.features.shape[1]):
        rows = np.column_stack([part.features[chunk], targets[chunk]]).astype(float)
        for codes, known in zip(rows.T[-1 - len(names) : -1], names, strict=True):
            codes[:] = known[codes.astype(np.intp)]
        result[chunk] = row_hashes(rows)
    return result


def _of_texts(texts: Sequence[str]) -> np.ndarray:
    return np.array([crc32(text.encode(errors="replace")) for text in texts], float)
