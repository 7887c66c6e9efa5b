"""These functions open whatever `--dataset`, `--test` and `--input` were given."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from knncli.columns.arrays import Arrays, check_same_length, target_column
from knncli.columns.column import Column
from knncli.columns.dataset import Dataset
from knncli.columns.evidence import conventional_target, could_be_target
from knncli.columns.table import Layout, Table
from knncli.console import Note
from knncli.errors import InputError, did_you_mean
from knncli.files import record_reads
from knncli.io.options import LoadOptions
from knncli.io.registry import REGISTRY, Entry
from knncli.io.source import Request, Source, TrainingImages

_ENDINGS = re.compile(r"(\.[a-z][a-z0-9]{0,6}|\.safetensors)?(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)


class Opened(NamedTuple):
    name: str
    source: Source
    class_names: tuple[str, ...] = ()  # what the registry calls the labels 0, 1, 2 and so on


def open_dataset(spec: LoadOptions, note: Note, progress: bool, needs_target: bool) -> Opened:
    if isinstance(spec.data, str) and spec.data in REGISTRY:
        opened = _open_entry(REGISTRY[spec.data], note, progress)
    else:
        wants_target = needs_target and spec.labels is None
        source = _read(spec.data, Request("", "--dataset", spec, note, None, wants_target))
        opened = Opened(_name_of(spec.data), source)
    if spec.labels is None:
        return opened
    main = with_labels(opened.source.main, spec.labels, "--labels", spec, note)
    return Opened(opened.name, replace(opened.source, main=main))


def open_companion(
    given: Any, option: str, training: Layout | Dataset, spec: LoadOptions, note: Note
) -> Table | Arrays:
    """Open a test set or an input. Of a source with both parts, take the test part.

    A table needs only the layout of the `training` data, and image files need its rows.
    """
    dataset = None
    if isinstance(training, Dataset):
        layout = training.schema.layout if training.schema else Layout()
        is_colour = not training.image_shape and (layout.row_shape or ())[2:] == (3,)
        shape = layout.row_shape if is_colour else training.image_shape
        dataset = TrainingImages(
            training.name, training.train.features, shape, layout.from_image_files
        )
        training = layout
    if training.separator is not None and isinstance(spec.data, str) and spec.data not in REGISTRY:
        spec = replace(spec, skip_rows=None)  # it was about the training file's title
    wants_target = option == "--test" and spec.test_labels is None
    source = _read(given, Request("", option, spec, note, training, wants_target, dataset))
    if source.test is not None:
        note(f"{option}: using {source.test.source}.")
    return source.test or source.main


def with_labels(
    data: Table | Arrays, given: Any, option: str, spec: LoadOptions, note: Note
) -> Table | Arrays:
    """Give the rows the targets that `--labels` or `--test-labels` holds."""
    if isinstance(given, str):
        target = _read_labels(given, len(data.rows), Request("", option, spec, note))
    else:
        from knncli.io.objects import read_targets

        target = read_targets(given, option.lstrip("-"))
    check_same_length(data.rows, target)
    return replace(data, target=target)


def may_be_table(given: Any) -> bool:
    """Tell, without reading it, that a source is not image files."""
    from knncli.io.images import is_images

    names = _file_names(given) or ([given] if isinstance(given, str) else [])
    return not any(map(is_images, names))


def _file_names(given: Any) -> list[str]:
    """Give the names, if this is a Python list of paths or a comma list of image files."""
    from knncli.io.images import is_image_name

    if isinstance(given, str):
        names = given.split(",")
        return names if len(names) > 1 and all(map(is_image_name, names)) else []
    are_paths = isinstance(given, list | tuple) and all(
        isinstance(item, str | os.PathLike) for item in given
    )
    return list(map(os.fspath, given)) if are_paths else []


def _read(given: Any, request: Request) -> Source:
    # The readers are imported here so that a built-in image set does not wait for them.
    from knncli.io import formats, images, objects

    if names := _file_names(given):
        for name in names:
            _check_exists(name, request.option)
        if len(names) == 1:
            return _read(names[0], request)
        if not all(map(images.is_image_name, names)):
            raise InputError(f"{request.option} takes several files only if they are all images.")
        return images.read_image_files(names, request)
    if not isinstance(given, str):
        source = "the data" if request.option == "--dataset" else f"the {request.option[2:]} data"
        return Source(objects.read_object(given, source))
    if given != "-":
        _check_exists(given, request.option)
    return formats.read(replace(request, name=given))


def _read_labels(name: str, count: int, request: Request) -> Column:
    """Read a lone array or a table. A table that is one row too long has a header."""
    spec = LoadOptions(name, encoding=request.spec.encoding, decimal=request.spec.decimal)

    def read(header: bool) -> Table | Arrays:
        quiet = replace(request, spec=replace(spec, header=header), note=lambda _: None)
        return _read(name, quiet).main

    data = read(header=False)
    if isinstance(data, Table) and len(data.rows) == count + 1 and name != "-":
        data = read(header=True)
    if isinstance(data, Arrays):
        whole = data.features.reshape(-1, *data.layout.row_shape or ())
        return data.target or target_column(whole, data.source)
    index = conventional_target(data)
    if index is None:
        others = [at for at in range(data.width) if could_be_target(data, at)]
        if data.width > 1 and len(others) != 1:
            raise InputError(
                f"{request.option}: which column of {data.source} holds the targets? Name it "
                "'label' in a header, or save it alone."
            )
        index = others[0] if others else 0
    column = data.with_text([index]).columns[index]
    return column if data.header else replace(column, name="label")


def _open_entry(entry: Entry, note: Note, progress: bool) -> Opened:
    if entry.table is not None:
        from knncli.io.delimited import read_delimited

        record_reads([entry.table])
        # The layout options are about the user's files, not this one.
        spec = LoadOptions(entry.name, sep=",", decimal=".", skip_rows=0, header=True)
        table = read_delimited(
            Request(entry.name, "--dataset", spec, note, stored_at=entry.table)
        ).main
        assert isinstance(table, Table)
        return Opened(entry.name, Source(replace(table, declared_target=table.named(entry.target))))
    from knncli.io.fetch import image_arrays

    arrays = image_arrays(entry, note, progress=progress)

    def part(name: str) -> Arrays:
        target = target_column(arrays[f"y_{name}"], f"y_{name} of {entry.name!r}", entry.target)
        return Arrays.of(arrays[f"x_{name}"], f"x_{name} of {entry.name!r}", target)

    return Opened(entry.name, Source(part("train"), part("test")), entry.classes or ())


def _name_of(data: Any) -> str:
    if not isinstance(data, str) or data == "-":
        return "stdin" if isinstance(data, str) else "data"
    path = Path(data).expanduser()
    return path.resolve().name if path.is_dir() else _ENDINGS.sub("", path.name) or path.name


def _check_exists(name: str, option: str) -> None:
    try:
        path = Path(name).expanduser()
        if name and path.exists():
            return
        nearby = [str(Path(name).parent / file.name) for file in path.parent.glob("*")]
    except (OSError, RuntimeError, ValueError):  # too long a name, or an unknown ~user
        nearby = []
    advice = "Give the path of a file or folder on this machine"
    if option == "--dataset":
        nearby += REGISTRY
        advice += f", or one of: {', '.join(REGISTRY)}"
    suggestion = did_you_mean(name, filter(str.isprintable, nearby))
    raise InputError(f"{option}: {name!r} was not found.{suggestion} {advice}.")
