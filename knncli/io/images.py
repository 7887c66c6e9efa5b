"""Readers of image files, which become grey or colour pixels. In a folder, each sub-folder is a class.

Every path is tested for being an image, so Pillow is imported only once one is opened.
"""

import io
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from knncli.errors import InputError
from knncli.files import record_reads
from knncli.io import limits
from knncli.io.arrays import held_out_part, part_of
from knncli.io.source import (
    Request,
    Source,
    from_array,
    image_size,
    in_natural_order,
    unreadable_as,
)
from knncli.resources import slices, usable_cores
from knncli.text import counted, listed

if TYPE_CHECKING:
    from PIL.Image import Image as Picture


class _Format(NamedTuple):
    endings: tuple[str, ...]
    signature: bytes  # a pattern for how its files start


_FORMATS = {  # under Pillow's names for them
    "PNG": _Format((".png",), rb"\x89PNG"),
    "JPEG": _Format((".jpg", ".jpeg"), rb"\xff\xd8\xff"),
    "BMP": _Format((".bmp",), rb"BM.{12}[\x0c-\x7c]\0\0\0"),
    "GIF": _Format((".gif",), rb"GIF8[79]a"),
    "TIFF": _Format((".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]"),
    "WEBP": _Format((".webp",), rb"RIFF....WEBP"),
    "PPM": _Format((".pgm", ".ppm", ".pbm"), rb"P[1-6]\s+[#\d]"),
}
_ENDINGS = tuple(ending for form in _FORMATS.values() for ending in form.endings)
WORKING_SIZE = 1024  # more detail than this is of no use to any later step
LARGEST_KEPT, SHRUNK_TO = 128, 64  # pixels on the longer side
FAINTEST_COLOUR = 8  # of 255, between two channels; JPEG tints a grey image by less
OPENING_PIXELS = 20_000  # opening a file takes as long as decoding so many
TASK_PIXELS = 10_000_000  # about a tenth of a second
TASKS_FOR_A_PROCESS = 5  # fewer would not repay starting it

Stored = tuple[str, str | bytes]
"""How messages name an image, and its whole path or else its content."""
Convert = Callable[["Picture"], tuple[np.ndarray, list[str]]]
"""Gives a picture's pixels, and says what was changed."""


class _Images(NamedTuple):
    """Pixels (images, height, width) or (images, height, width, 3), with names and classes."""

    pixels: np.ndarray
    source: str
    names: list[str]
    labels: np.ndarray | None = None


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


def is_image_bytes(content: bytes) -> bool:
    return any(re.match(form.signature, content, re.DOTALL) for form in _FORMATS.values())


def is_images(name: str) -> bool:
    """Tell whether a path is an image file, or a folder that holds one."""
    if not os.path.isdir(path := os.path.expanduser(name)):  # noqa: PTH112 (a long name is no error)
        return is_image_name(name)
    return any(any(map(is_image_name, names)) for _, _, names in os.walk(path))


def read_images(request: Request) -> Source:
    """Read a file, a folder of classes, or a folder of parts that each hold the classes."""
    if not request.path.is_dir():
        return read_image_files([request.name], request)
    parts = _part_folders(request)
    if not parts:
        return _source_of(_read_folder(request.path, request))
    if request.images is not None:
        folder = parts[held_out_part(parts, request) or "train"]
        request.note(f"{request.option}: using {str(folder)!r}.")
        return _source_of(_read_folder(folder, request))

    train = _read_folder(parts.pop("train"), request)
    for part, folder in list(parts.items()):
        if not any("/" in name for name in _listing(folder)[0]):
            request.note(f"Left out {str(folder)!r}, which has no sub-folders of images to score.")
            del parts[part]
    if (chosen := held_out_part(parts, request)) is None:
        return _source_of(train)
    return _source_of(train, _read_folder(parts[chosen], in_shape(request, train.pixels.shape[1:])))


def in_shape(request: Request, shape: tuple[int, ...] | None) -> Request:
    """Ask for images of the training images' size and colours, if their shape is known."""
    if shape is None:
        return request
    options = replace(request.options, image_shape=shape, grey=len(shape) == 2)
    return replace(request, options=options)


def read_image_files(names: list[str], request: Request) -> Source:
    if request.option != "--input" and request.needs_target:
        what = f"{names[0]!r} is an image, not a table" if len(names) == 1 else "got image files"
        raise InputError(
            f"{request.option}: {what}. Give a folder of images, with a sub-folder for each class."
        )
    source = repr(names[0]) if len(names) == 1 else "the image files"
    files = {name: Path(name).expanduser() for name in names}
    return _source_of(_Images(_pixels(list(files.values()), source, request), source, list(files)))


def _source_of(*parts: _Images) -> Source:
    return Source(
        *(
            from_array(pixels, source, labels, file_names=np.array(names, dtype=object))
            for pixels, source, names, labels in parts
        )
    )


def _part_folders(request: Request) -> dict[str, Path]:
    """Find the folder of each part, or none if the sub-folders are classes."""
    parts: dict[str, Path] = {}
    with unreadable_as(request.source):
        folders = [path for path in request.path.glob("[!.]*") if path.is_dir()]
        for folder in sorted(folders, key=lambda path: (len(path.name), path.name)):
            if part := part_of(folder.name):
                parts.setdefault(part, folder)  # `train` comes before `train_extra`
        train = parts.get("train")
        # A class may be called `train`, or `freight train`.
        if train is None or not any(child.is_dir() for child in train.iterdir()):
            return {}
    if len(parts) == 1 and train.name.lower() not in ("train", "training"):
        return {}
    if others := sorted(folder.name for folder in folders if folder not in parts.values()):
        request.note(f"{request.source}: left out the other folders, {listed(others)}.")
    return parts


def _read_folder(folder: Path, request: Request) -> _Images:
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
    pixels = _pixels([folder / name for name in names], source, request)
    labels = np.array([name.partition("/")[0] for name in names]) if has_classes else None
    return _Images(pixels, source, names, labels)


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    """List the images below a folder, with `2.png` before `10.png`, and then the strays."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename!r}: {error.strerror}.")

    images: list[str] = []
    strays: list[str] = []
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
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


def _pixels(paths: list[Path], source: str, request: Request) -> np.ndarray:
    from knncli.io.normalise import Normaliser

    record_reads(paths)
    here = str(Path.cwd())  # another process may have another working folder
    stored = [(repr(name), os.path.join(here, name)) for name in map(str, paths)]
    if request.images is None:
        return read_pixels(stored, source, request)
    normaliser, trained = Normaliser(request.images, source), request.images.pixels
    limits.check_unpacked(source, len(stored) * trained[0].nbytes)
    pixels = np.empty((len(stored), *normaliser.row_shape), trained.dtype)
    if changes := _fill(pixels, stored, normaliser.transform, request):
        done = ", ".join(f"{change} ({times:,})" for change, times in changes.items())
        count = counted(len(stored), "image")
        request.note(f"{source}: adjusted {count} to match the training images: {done}.")
    return pixels


def read_pixels(stored: Sequence[Stored], source: str, request: Request) -> np.ndarray:
    """Read images as bytes (images, height, width), with a last axis of 3 if they are in colour."""
    shape = _shape_for(stored, request)
    if min(shape) < 1:
        raise InputError("--image-shape needs a height and a width of at least 1.")
    limits.check_unpacked(source, len(stored) * prod(shape))
    pixels = np.empty((len(stored), *shape), np.uint8)
    changes = _fill(pixels, stored, partial(_resized, shape=shape), request)
    if changes["size"]:
        request.note(
            f"{source}: resized {counted(changes['size'], 'image')} to {shape[0]}x{shape[1]}. "
            "Use --image-shape for another size."
        )
    if changes["colour"] and not request.options.grey:
        request.note(
            f"{source}: read {counted(changes['colour'], 'colour image')} as grey, as most are. "
            f"To keep the colour, pass --image-shape {shape[0]}x{shape[1]}x3."
        )
    return pixels


def _shape_for(stored: Sequence[Stored], request: Request) -> tuple[int, ...]:
    """Take what the options leave open from some of the images: the usual size, and colour."""
    given, sample = request.options.image_shape, stored[:: 1 + len(stored) // 50]
    sizes, coloured = zip(
        *((each.size, _has_colour(each)) for each in map(_open, sample)), strict=True
    )
    width, height = max(sizes, key=lambda size: (sizes.count(size), size))
    scale = SHRUNK_TO / max(width, height) if max(width, height) > LARGEST_KEPT else 1
    shape = given or (max(1, round(height * scale)), max(1, round(width * scale)))
    is_colour = len(shape) == 3 or 2 * sum(coloured) > len(sample)
    return (*image_size(shape), 3) if is_colour and not request.options.grey else image_size(shape)


def _has_colour(picture: "Picture") -> bool:
    """Many grey images are saved with three channels."""
    if picture.mode == "L":
        return False
    channels = np.array(picture.split())
    return bool(np.ptp(channels, axis=0).max() >= FAINTEST_COLOUR)


def _resized(picture: "Picture", shape: tuple[int, ...]) -> tuple[np.ndarray, list[str]]:
    from knncli.io.normalise import resized

    size, is_grey = image_size(shape), len(shape) == 2
    changes = {"size": picture.size != size[::-1], "colour": is_grey and _has_colour(picture)}
    pixels = resized(picture.convert("L" if is_grey else "RGB"), size)
    return pixels, [change for change, is_made in changes.items() if is_made]


def _fill(
    pixels: np.ndarray, stored: Sequence[Stored], convert: Convert, request: Request
) -> Counter[str]:
    """Decode each image into its row of `pixels`, and count the changes that were made."""
    tasks = slices(len(stored), TASK_PIXELS // (OPENING_PIXELS + prod(_open(stored[0]).size)))
    processes = min(request.threads or usable_cores(), len(tasks) // TASKS_FOR_A_PROCESS)
    decode = partial(_decoded, convert)
    if processes > 1:  # Pillow opens a file in Python, so threads would only take turns
        from joblib import Parallel, delayed

        calls = (delayed(decode)(stored[task]) for task in tasks)
        results = Parallel(processes, return_as="generator", max_nbytes=None)(calls)
    else:
        results = (decode(stored[task]) for task in tasks)
    changes: Counter[str] = Counter()
    with request.progress(len(stored), "Reading images") as advance:
        for (decoded, made), task in zip(results, tasks, strict=True):
            pixels[task] = decoded
            changes.update(made)
            if advance:
                advance(len(decoded))
    return changes


def _decoded(convert: Convert, stored: Sequence[Stored]) -> tuple[np.ndarray, list[str]]:
    pixels, changes = zip(*(convert(_open(image)) for image in stored), strict=True)
    return np.array(pixels), [change for made in changes for change in made]


def _open(image: Stored) -> "Picture":
    """Open an image as a person would see it, upright and opaque, in mode `L` or `RGB`."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    source, held = image
    with (
        unreadable_as(source),
        warnings.catch_warnings(action="ignore"),  # of odd EXIF tags, and sizes checked below
        # Given a path, Pillow maps a plain TIFF into memory, and garbles one that it must turn.
        io.BytesIO(held) if isinstance(held, bytes) else open(held, "rb") as file,  # noqa: PTH123
    ):
        try:
            stored = Image.open(file, formats=list(_FORMATS))
            limits.check_image(source, stored.width * stored.height)
            stored.draft(None, (WORKING_SIZE // 2, WORKING_SIZE // 2))  # JPEG decodes less
            ImageOps.exif_transpose(stored, in_place=True)
            picture = _in_bytes(stored)
        except Image.DecompressionBombError:
            limits.check_image(source, limits.MAX_IMAGE_PIXELS + 1)
        except UnidentifiedImageError:
            raise InputError(
                f"{source} is damaged, or is not an image. Save it again as PNG or JPEG, or remove it."
            ) from None
    picture.thumbnail((WORKING_SIZE, WORKING_SIZE), Image.Resampling.BOX)
    return picture


def _in_bytes(picture: "Picture") -> "Picture":
    """Give each channel 8 bits, and put a background behind whatever is transparent."""
    from PIL import Image

    if picture.mode.startswith(("I", "F")):  # Pillow would clip these deep greys at 255
        levels = np.nan_to_num(np.asarray(picture, np.float64))
        fitting = [top for top in (1, 255, 65535) if levels.max() <= top]
        top = 65535 if picture.mode.startswith("I;16") else min(fitting, default=levels.max())
        return Image.fromarray((levels.clip(0) * 255 / top).round().astype(np.uint8))
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if not picture.has_transparency_data:
        return picture.convert(mode)
    picture = picture.convert("RGBA")
    grey, alpha = np.asarray(picture.convert("LA")).transpose(2, 0, 1)
    is_light_ink = alpha.any() and grey[alpha > 0].min() > 160  # white would hide it
    background = Image.new("RGBA", picture.size, "black" if is_light_ink else "white")
    return Image.alpha_composite(background, picture).convert(mode)
