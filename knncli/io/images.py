"""Image files become rows of pixels. In a folder, each sub-folder is a class."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from knncli.columns.arrays import Arrays
from knncli.columns.column import Column, Texts
from knncli.errors import InputError
from knncli.files import record_reads
from knncli.io.request import Request, Source, in_natural_order
from knncli.text import listed

_ENDING = re.compile(r"\.(png|jpe?g|bmp|gif|tiff?|webp|p[gpb]m)$", re.IGNORECASE)


def is_image_name(name: str) -> bool:
    return bool(_ENDING.search(name))


def is_images(name: str) -> bool:
    """Tell whether a path is an image file, or a folder that holds one."""
    if not os.path.isdir(path := os.path.expanduser(name)):  # noqa: PTH112 (a long name is no error)
        return is_image_name(name)
    return any(any(map(is_image_name, names)) for _, _, names in os.walk(path))


def read_images(request: Request) -> Source:
    """A folder may hold the classes, or `train` and `test` folders that each hold them."""
    if not request.path.is_dir():
        return read_image_files([request.name], request)
    parts = {
        match.lastindex: folder
        for folder in sorted(request.path.iterdir())
        if (match := re.fullmatch("(train(?:ing)?)|(test(?:ing)?)", folder.name.lower()))
        and folder.is_dir()
    }
    train, test = parts.get(1), parts.get(2)
    if train is None or not any(child.is_dir() for child in train.iterdir()):
        return Source(_read_folder(request.path, request))
    if request.images is not None:
        request.note(f"{request.option}: using {str(test or train)!r}.")
        return Source(_read_folder(test or train, request))
    main = _read_folder(train, request)
    alike = replace(request, spec=replace(request.spec, image_shape=main.layout.row_shape))
    tested = _read_folder(test, alike) if test else None
    return Source(main, tested if tested and (tested.target or not main.target) else None)


def read_image_files(names: list[str], request: Request) -> Source:
    if request.option != "--input" and request.needs_target:
        what = f"{names[0]!r} is an image, not a table" if len(names) == 1 else "These are images"
        raise InputError(
            f"{request.option}: {what}. Give a folder of images, with a sub-folder for each class."
        )
    source = repr(names[0]) if len(names) == 1 else "the image files"
    return Source(_read({name: Path(name).expanduser() for name in names}, source, request))


def _read_folder(folder: Path, request: Request) -> Arrays:
    source = repr(str(folder))
    names, strays = _listing(folder)
    in_classes = [name for name in names if "/" in name]
    has_classes = bool(in_classes) and request.option != "--input"
    if has_classes:
        names, strays = in_classes, strays + [name for name in names if "/" not in name]
    if strays:
        kind = "images in a class's folder" if has_classes else "images"
        request.note(
            f"{source}: skipped files that are hidden or are not {kind}: {listed(strays)}."
        )
    if not names or (request.needs_target and not has_classes):
        raise InputError(
            f"{source} has no images{' in sub-folders' if names else ''}. Put the images of each "
            "class in a sub-folder that is named after it."
        )
    arrays = _read({name: folder / name for name in names}, source, request)
    if not has_classes:
        return arrays
    labels = Texts.of(name.partition("/")[0] for name in names)
    return replace(arrays, target=Column("label", labels, arrays.rows, is_coded=True))


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    """List the images below a folder, with `2.png` before `10.png`, and then the strays."""
    images: list[str] = []
    strays: list[str] = []
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a link may lead in a circle
            folders.clear()
            continue
        seen.add(real)
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        hidden = [name for name in folders if name.startswith((".", "__MACOSX"))]
        folders[:] = sorted(set(folders).difference(hidden))
        strays += [prefix + name for name in hidden]
        for name in files:
            is_image = is_image_name(name) and not name.startswith(".")
            (images if is_image else strays).append(prefix + name)
    return sorted(images, key=in_natural_order), sorted(strays)


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"Cannot read {error.filename!r}: {error.strerror}.")


def _read(files: dict[str, Path], source: str, request: Request) -> Arrays:
    # These import Pillow, which no other format needs.
    from knncli.io import look, pictures

    record_reads(paths := list(files.values()))
    if request.images is not None:
        pixels = look.like_training(paths, request.images, source, request.note)
    else:
        pixels = pictures.grey_pixels(paths, request.spec.image_shape, source, request.note)
    arrays = Arrays.of(pixels, source)
    layout = replace(arrays.layout, from_image_files=True)
    return replace(arrays, layout=layout, file_names=np.array(list(files), dtype=object))
