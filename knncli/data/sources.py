"""Open what --dataset, --test and --input name, whatever kind of data it is."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from knncli.console import Note
from knncli.data.arrays import holds_arrays, read_array, read_arrays
from knncli.data.registry import REGISTRY
from knncli.data.tables.read import array_table, read_table
from knncli.data.tables.table import Table
from knncli.errors import InputError, did_you_mean
from knncli.spec.data import LoadSpec

_ONE_ARRAY = re.compile(r"(\.npy|[-.]idx(\d-\w+)?(\.gz)?)$", re.IGNORECASE)
_ENDINGS = re.compile(r"(\.[a-z][a-z0-9]{0,6})?(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    """A table's target is one of its columns; an array's is a second array."""

    table: Table
    targets: Table | None = None


@dataclass(frozen=True)
class Source:
    name: str
    train: Sheet
    test: Sheet | None = None
    target: str | None = None  # what the registry says
    classes: tuple[str, ...] | None = None


def open_dataset(options: LoadSpec, note: Note, progress: bool) -> Source:
    if [options.data, options.test, options.input].count("-") > 1:
        raise InputError("Only one of --dataset, --test and --input can be '-', standard input.")
    if entry := REGISTRY.get(options.data):
        if entry.table is not None:
            # The layout options are about the user's files, not this one.
            table = read_table(str(entry.table), LoadSpec(entry.name), note)
            sheet = Sheet(replace(table, source=repr(entry.name)))
            return Source(entry.name, sheet, target=entry.target)
        from knncli.data.store import image_arrays

        train, test = _sheets(
            image_arrays(entry, note, progress=progress), entry.name, entry.target
        )
        return Source(entry.name, train, test, entry.target, entry.classes)
    if options.data == "-":
        return Source("stdin", Sheet(read_table("-", options, note)))

    path = _existing(options.data, "--dataset")
    name = path.resolve().name if path.is_dir() else _ENDINGS.sub("", path.name) or path.name
    if holds_arrays(path):
        return Source(name, *_sheets(read_arrays(path), options.data, "label"))
    if _ONE_ARRAY.search(path.name):
        raise _no_labels(options.data, "--dataset")
    return Source(name, Sheet(read_table(options.data, options, note)))


def open_companion(name: str, option: str, train: Table, options: LoadSpec, note: Note) -> Sheet:
    """The file that --test or --input names."""
    if name != "-":
        path = _existing(name, option)
        if holds_arrays(path):
            first, second = _sheets(read_arrays(path), name, "label")
            note(f"{option}: took {(second or first).table.source}.")
            return second or first
        if _ONE_ARRAY.search(path.name):
            if option == "--test":
                raise _no_labels(name, option)
            array = read_array(path)
            is_one_row = array.shape == train.array_shape or (
                array.ndim == 1 and train.width > 2 and len(array) <= train.width
            )
            return Sheet(array_table(array[np.newaxis] if is_one_row else array, repr(name)))
    if train.lines is not None and options.data not in REGISTRY:
        options = replace(options, skip_rows=None)  # it was about the training file's title
    return Sheet(read_table(name, options, note, train, is_input=option == "--input"))


def _existing(name: str, option: str) -> Path:
    try:
        path = Path(name).expanduser()
        if name and path.exists():
            return path
        nearby = [str(Path(name).parent / file.name) for file in path.parent.glob("*")]
    except (OSError, RuntimeError, ValueError):  # too long a name, or an unknown ~user
        nearby = []
    advice = "Give the path of a file or folder on this machine"
    if option == "--dataset":
        nearby += REGISTRY
        advice += f", or one of: {', '.join(REGISTRY)}"
    suggestion = did_you_mean(name, filter(str.isprintable, nearby))
    raise InputError(f"{option}: {name!r} was not found.{suggestion} {advice}.")


def _no_labels(name: str, option: str) -> InputError:
    return InputError(
        f"{option}: {name!r} is one array, with no labels. Give a table, an .npz file, "
        "or the folder that holds both the features and the labels."
    )


def _sheets(arrays: dict[str, np.ndarray], name: str, target: str) -> tuple[Sheet, Sheet | None]:
    def sheet(part: str) -> Sheet:
        table = array_table(arrays[f"x_{part}"], f"x_{part} of {name!r}")
        targets = array_table(arrays[f"y_{part}"], f"y_{part} of {name!r}", target)
        if len(table) != len(targets):
            raise InputError(
                f"{table.source} has {len(table):,} rows, but y_{part} has {len(targets):,}. "
                "They need one row each for every example."
            )
        return Sheet(table, targets)

    return sheet("train"), sheet("test") if "x_test" in arrays else None
