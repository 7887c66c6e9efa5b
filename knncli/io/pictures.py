"""Pillow opens an image file as a person would see it: upright, and with nothing transparent."""

import io
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from knncli.console import Note
from knncli.errors import InputError
from knncli.io import limits
from knncli.io.streams import unreadable_as
from knncli.text import counted

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
WORKING_SIZE = 1024  # more detail than this is of no use to any later step
LARGEST_KEPT, SHRUNK_TO = 128, 64  # pixels on the longer side

Stored = Path | tuple[str, bytes]  # a file, or the place and the content of an image within one


def grey_pixels(
    stored: Sequence[Stored], shape: tuple[int, int] | None, source: str, note: Note
) -> np.ndarray:
    """Read images as (images, height, width), in the given shape or else in one of their own."""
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


def open_picture(image: Stored) -> Image.Image:
    """Give an image of mode `L` or `RGB`."""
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


def fitted(picture: Image.Image, shape: tuple[int, int]) -> np.ndarray:
    """Resize to (height, width). Other proportions are kept, and padded with the background."""
    if picture.size != shape[::-1]:
        colour = np.atleast_1d(background_of(np.asarray(picture))).astype(int).tolist()
        scale = min(shape[0] / picture.height, shape[1] / picture.width)
        size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
        frame = Image.new(picture.mode, shape[::-1], tuple(colour))
        corner = ((shape[1] - size[0]) // 2, (shape[0] - size[1]) // 2)
        frame.paste(picture.resize(size, Image.Resampling.LANCZOS), corner)
        picture = frame
    return np.asarray(picture)


def background_of(pixels: np.ndarray) -> np.ndarray:
    """Take the median of the four corners of an image (height, width, ...)."""
    rows, columns = (np.r_[: 1 + n // 20, -1 - n // 20 : 0] for n in pixels.shape[:2])
    return np.median(pixels[np.ix_(rows, columns)], axis=(0, 1))


def _opaque(picture: Image.Image) -> Image.Image:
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
