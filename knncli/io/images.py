"""Image files become rows of pixels. In a folder, each sub-folder is a class."""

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
from knncli.io.source import Request, Source, from_array, in_natural_order, unreadable_as
from knncli.text import counted, listed

if TYPE_CHECKING:
    from PIL import Image

_ENDING = re.compile(r"\.(png|jpe?g|bmp|gif|tiff?|webp|p[gpb]m)$", re.IGNORECASE)


class _Images(NamedTuple):
    """Pixels (images, height, width), with the name and the class of each image."""

    pixels: np.ndarray
    source: str
    names: list[str]
    labels: np.ndarray | None = None


def _source(*parts: _Images) -> Source:
    return Source(
        *(
            from_array(pixels, source, labels, file_names=np.array(names, dtype=object))
            for pixels, source, names, labels in parts
        )
    )


def is_image_name(name: str) -> bool:
    return bool(_ENDING.search(name))


def is_image_bytes(content: bytes) -> bool:
    """Tell whether some bytes start as a file of one of the image formats does."""
    return bool(_SIGNATURE.match(content))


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
        return _source(_read_folder(request.path, request))
    if request.images is not None:
        request.note(f"{request.option}: using {str(test or train)!r}.")
        return _source(_read_folder(test or train, request))
    main = _read_folder(train, request)
    alike = replace(request, spec=replace(request.spec, image_shape=main.pixels.shape[1:]))
    tested = _read_folder(test, alike) if test else None
    if tested and (tested.labels is not None or main.labels is None):
        return _source(main, tested)
    return _source(main)


def read_image_files(names: list[str], request: Request) -> Source:
    if request.option != "--input" and request.needs_target:
        what = f"{names[0]!r} is an image, not a table" if len(names) == 1 else "These are images"
        raise InputError(
            f"{request.option}: {what}. Give a folder of images, with a sub-folder for each class."
        )
    source = repr(names[0]) if len(names) == 1 else "the image files"
    return _source(_read({name: Path(name).expanduser() for name in names}, source, request))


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
    found = _read({name: folder / name for name in names}, source, request)
    if not has_classes:
        return found
    return found._replace(labels=np.array([name.partition("/")[0] for name in names]))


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


def _read(files: dict[str, Path], source: str, request: Request) -> _Images:
    from knncli.io.normalise import like_training

    record_reads(paths := list(files.values()))
    if request.images is not None:
        pixels = like_training(
            map(open_picture, paths), len(paths), request.images, source, request.note
        )
    else:
        pixels = grey_pixels(paths, request.spec.image_shape, source, request.note)
    return _Images(pixels, source, list(files))


_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|BM.{12}[\x0c-\x7c]\0\0\0|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF....WEBP|P[1-6]\s+[#\d]",
    re.DOTALL,
)
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
WORKING_SIZE = 1024  # more detail than this is of no use to any later step
LARGEST_KEPT, SHRUNK_TO = 128, 64  # pixels on the longer side

Stored = Path | tuple[str, bytes]  # a file, or the place and the content of an image within one


def grey_pixels(
    stored: Sequence[Stored], shape: tuple[int, int] | None, source: str, note: Note
) -> np.ndarray:
    """Read images as (images, height, width), in the given shape or else in one of their own."""
    from knncli.io.normalise import fitted

    shape = shape or _own_shape(stored)
    if min(shape) < 1:
        raise InputError("--image-shape needs a height and a width of at least 1.")
    limits.check_unpacked(source, len(stored) * shape[0] * shape[1])
    pixels = np.empty((len(stored), *shape), np.uint8)
    resized = coloured = 0
    for row, picture in enumerate(map(open_picture, stored)):
        pixels[row] = fitted(picture.convert("L"), shape)
        resized += picture.size != shape[::-1]
        coloured += picture.mode != "L"
    if resized:
        size = f"{shape[0]}x{shape[1]}"
        note(
            f"{source}: resized {counted(resized, 'image')} to {size}. Use --image-shape for "
            "another size."
        )
    if coloured:
        note(f"{source}: read {counted(coloured, 'colour image')} as grey.")
    return pixels


def _own_shape(stored: Sequence[Stored]) -> tuple[int, int]:
    """Take the commonest size among some of the images, or a smaller one if that is large."""
    sizes = Counter(open_picture(image).size for image in stored[:: 1 + len(stored) // 50])
    width, height = max(sizes, key=lambda size: (sizes[size], size))
    scale = SHRUNK_TO / max(width, height) if max(width, height) > LARGEST_KEPT else 1
    return max(1, round(height * scale)), max(1, round(width * scale))


def open_picture(image: Stored) -> "Image.Image":
    """Give an image of mode `L` or `RGB`."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    source = repr(str(image)) if isinstance(image, Path) else image[0]
    file = image if isinstance(image, Path) else io.BytesIO(image[1])
    with unreadable_as(source), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about odd EXIF tags, and sizes that are checked here
        try:
            with Image.open(file, formats=FORMATS) as stored:
                limits.check_image(source, stored.width * stored.height)
                stored.draft(None, (WORKING_SIZE // 2, WORKING_SIZE // 2))  # JPEG decodes less
                picture = _opaque(ImageOps.exif_transpose(stored))
        except Image.DecompressionBombError:
            limits.check_image(source, limits.MAX_IMAGE_PIXELS + 1)
        except UnidentifiedImageError:
            raise InputError(
                f"{source} is damaged, or is not an image. Save it again as PNG or JPEG, or remove it."
            ) from None
    picture.thumbnail((WORKING_SIZE, WORKING_SIZE), Image.Resampling.BOX)
    return picture


def _opaque(picture: "Image.Image") -> "Image.Image":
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
    ground = Image.new("RGBA", picture.size, "black" if is_light_ink else "white")
    return Image.alpha_composite(ground, picture).convert(mode)
