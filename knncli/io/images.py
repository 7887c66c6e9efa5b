"""Readers of image files, which become grey pixels. In a folder, each sub-folder is a class.

Every path is tested for being an image, so Pillow is imported only once one is opened.
"""

import io
import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from knncli.console import Note
from knncli.errors import InputError
from knncli.files import record_reads
from knncli.io import limits
from knncli.io.arrays import held_out_part, part_of
from knncli.io.source import Request, Source, from_array, in_natural_order, unreadable_as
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

Stored = Path | tuple[str, bytes]  # a file, or the place and the content of an image within one


class _Images(NamedTuple):
    """Pixels (images, height, width), with the file name and the class of each image."""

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
    same_size = replace(
        request, options=replace(request.options, image_shape=train.pixels.shape[1:])
    )
    return _source_of(train, _read_folder(parts[chosen], same_size))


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
    from knncli.io.normalise import normalised

    record_reads(paths)
    if request.images is None:
        return grey_pixels(paths, request.options.image_shape, source, request.note)
    return normalised(map(_open, paths), len(paths), request.images, source, request.note)


def grey_pixels(
    stored: Sequence[Stored], shape: tuple[int, int] | None, source: str, note: Note
) -> np.ndarray:
    """Read images as bytes (images, height, width), in the given shape or else in their usual one."""
    from knncli.io.normalise import resized

    shape = shape or _usual_shape(stored)
    if min(shape) < 1:
        raise InputError("--image-shape needs a height and a width of at least 1.")
    limits.check_unpacked(source, len(stored) * shape[0] * shape[1])
    pixels = np.empty((len(stored), *shape), np.uint8)
    other_sizes = coloured = 0
    for row, picture in enumerate(map(_open, stored)):
        pixels[row] = resized(picture.convert("L"), shape)
        other_sizes += picture.size != shape[::-1]
        coloured += picture.mode != "L"
    if other_sizes:
        note(
            f"{source}: resized {counted(other_sizes, 'image')} to {shape[0]}x{shape[1]}. "
            "Use --image-shape for another size."
        )
    if coloured:
        note(f"{source}: read {counted(coloured, 'colour image')} as grey.")
    return pixels


def _usual_shape(stored: Sequence[Stored]) -> tuple[int, int]:
    """Take the commonest size among some of the images, or a smaller one if that is large."""
    sizes = Counter(_open(image).size for image in stored[:: 1 + len(stored) // 50])
    width, height = max(sizes, key=lambda size: (sizes[size], size))
    scale = SHRUNK_TO / max(width, height) if max(width, height) > LARGEST_KEPT else 1
    return max(1, round(height * scale)), max(1, round(width * scale))


def _open(image: Stored) -> "Picture":
    """Open an image as a person would see it, upright and opaque, in mode `L` or `RGB`."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    source = repr(str(image)) if isinstance(image, Path) else image[0]
    with (
        unreadable_as(source),
        warnings.catch_warnings(action="ignore"),  # of odd EXIF tags, and sizes checked below
        # Given a path, Pillow maps a plain TIFF into memory, and garbles one that it must turn.
        image.open("rb") if isinstance(image, Path) else io.BytesIO(image[1]) as file,
    ):
        try:
            stored = Image.open(file, formats=list(_FORMATS))
            limits.check_image(source, stored.width * stored.height)
            stored.draft(None, (WORKING_SIZE // 2, WORKING_SIZE // 2))  # JPEG decodes less
            picture = _in_bytes(ImageOps.exif_transpose(stored))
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
