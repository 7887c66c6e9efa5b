"""Image normalisation: a new image file is made to resemble the training images.

"Ink" is how far each pixel is from the background, from 0 to 1. A file always takes the training
images' size and range. Where they have a plain background, it also takes their polarity and
contrast, and whichever of the ink's size and centre they keep steady. A file that resembles them
already is only resized.
"""

from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageFilter

from knncli.errors import InputError
from knncli.io.source import TrainingImages, as_images, is_planar
from knncli.text import quoted

SAMPLE_IMAGES = 500
VISIBLE = 0.1  # fainter ink does not count toward its size
STEADY = 0.06  # as a share of the frame, the most that a steady size or centre varies
DETAIL = 5  # strokes are thickened at this many times the final size
SAME_GREY = 24  # of 255, the most by which two greys differ and still count as one


def resized(picture: Image.Image, shape: tuple[int, int]) -> np.ndarray:
    """Resize to (height, width). Other proportions are kept, and padded with the background."""
    if picture.size != shape[::-1]:
        colour = np.atleast_1d(_background_of(np.asarray(picture))).astype(int).tolist()
        scale = min(shape[0] / picture.height, shape[1] / picture.width)
        size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
        frame = Image.new(picture.mode, shape[::-1], tuple(colour))
        corner = ((shape[1] - size[0]) // 2, (shape[0] - size[1]) // 2)
        frame.paste(picture.resize(size, Image.Resampling.LANCZOS), corner)
        picture = frame
    return np.asarray(picture)


class Measures(NamedTuple):
    """The measures of one image's ink, in pixels. Points are (row, column)."""

    size: float  # the longer side of the box around it
    stroke: float
    mass_centre: np.ndarray
    box_centre: np.ndarray


class Normaliser:
    """What the training images have in common. Levels run from 0 to 255, as a file's do.

    Attributes:
        from_files: Whether they were image files themselves.
        black, white: The training values that stand for the levels 0 and 255.
        background, peak: The usual levels of the background and of the ink.
        backgrounds: (images,) the level of each one's background.
        faintest: The least contrast between ink and background.
        frame: How they place their ink, or None if they have no ink on a plain background.
    """

    def __init__(self, training: TrainingImages, source: str) -> None:
        """`source` names the files that are to be normalised."""
        rows, shape, from_files = training.pixels, training.shape, training.are_from_files
        if shape is None:
            side = isqrt(rows.shape[1])
            example = f"{side}x{side}" if side**2 == rows.shape[1] else "HxW"
            raise InputError(
                f"{source} needs training images, and the rows of {quoted(training.name)} are not "
                f"known to be images. If they are pixels, give their size, as in --image-shape {example}."
            )
        sample = np.nan_to_num(rows[:: 1 + len(rows) // SAMPLE_IMAGES].astype(np.float64))
        images = as_images(sample, shape)
        self.shape = (images.shape[1], images.shape[2])
        self.row_shape, self.dtype, self.from_files = shape, rows.dtype, from_files
        self.black, self.white = (0.0, 255.0) if from_files else _range_of(images)
        self.frame: Frame | None = None
        levels = (images - self.black) * 255 / (self.white - self.black)
        edges = np.concatenate([levels[:, [0, -1]].ravel(), levels[:, :, [0, -1]].ravel()])
        self.background = float(np.median(edges))
        if images.ndim > 3 or np.mean(np.abs(edges - self.background) < 8) < 0.6:
            return
        sign = 1 if levels.mean() >= self.background else -1
        inks = (sign * (levels - self.background)).clip(0)
        contrasts = inks.max(axis=(1, 2))
        self.peak = self.background + sign * float(np.median(contrasts))
        self.faintest = float(contrasts.min())
        self.backgrounds = _background_of(np.moveaxis(levels, 0, -1))
        # In dark files every level is near the background's, and what stands out is noise.
        is_dark = from_files and np.median(contrasts) <= SAME_GREY
        if contrasts.any() and not is_dark:
            self.frame = Frame.of(
                [_measure(ink / ink.max()) for ink in inks if ink.any()], self.shape
            )

    def transform(self, picture: Image.Image) -> tuple[np.ndarray, list[str]]:
        """Give the picture's pixels as a training row holds them, and say what was changed."""
        picture, changes = picture.convert("RGB" if len(self.row_shape) == 3 else "L"), []
        if picture.size != self.shape[::-1]:
            changes.append(f"resized to {self.shape[0]}x{self.shape[1]}")
        levels = resized(picture, self.shape).astype(np.float64)
        if self.frame and not self._is_like_training_files(picture, levels, self.frame):
            levels = self._redrawn(picture, levels, self.frame, changes)
        if (self.black, self.white) != (0, 255):
            changes.append(f"scaled to run from {self.black:zg} to {self.white:zg}")
        values = self.black + levels * (self.white - self.black) / 255
        values = values.transpose(2, 0, 1) if is_planar(self.row_shape) else values
        return (values if self.dtype.kind == "f" else values.round()).astype(self.dtype), changes

    def _is_like_training_files(
        self, picture: Image.Image, levels: np.ndarray, frame: "Frame"
    ) -> bool:
        """Training files were only resized, so another of their kind must be too."""
        if not self.from_files:
            return False
        if np.abs(self.backgrounds - _background_of(levels)).min() > SAME_GREY:
            return False
        if picture.size == self.shape[::-1]:
            return True
        # A drawing on a large canvas may share their background, but its ink is far from theirs.
        ink, contrast = _ink_of(levels)
        if abs(contrast) < self.faintest / 2:
            return False
        return not contrast or frame.fits(_measure(ink), margin=2 * STEADY * max(self.shape))

    def _redrawn(
        self, picture: Image.Image, levels: np.ndarray, frame: "Frame", changes: list[str]
    ) -> np.ndarray:
        ink, contrast = _ink_of(levels)
        if not contrast:
            return np.full(self.shape, self.background)
        is_inverted = (contrast > 0) != (self.peak > self.background)
        has_other_background = abs(_background_of(levels) - self.background) > SAME_GREY
        is_faint = abs(contrast) < 0.9 * self.faintest
        may_be_framed = self.from_files or picture.size == self.shape[::-1]
        is_framed = may_be_framed and frame.fits(_measure(ink))
        if is_framed and not (is_inverted or has_other_background or is_faint):
            return levels
        changes.append("inverted" if is_inverted else "contrast matched")
        if not is_framed:
            changes.append("ink sized and centred")
            ink = frame.reframed(_ink_of(np.asarray(picture, np.float32))[0])
        return self.background + ink * (self.peak - self.background)


@dataclass(frozen=True)
class Frame:
    """How the training images frame their ink.

    Attributes:
        sizes: The least, usual and greatest size, or None if the size is not steady.
        centres: (3, 2) the least, usual and greatest centre, or None if it is not steady.
        by_mass: Whether it is the centre of mass that is steadier, or that of the box.
        stroke: The width of a thinnish line, or 0 if the images show solid shapes.
    """

    shape: tuple[int, int]
    sizes: np.ndarray | None
    centres: np.ndarray | None
    by_mass: bool
    stroke: float

    @classmethod
    def of(cls, inks: list[Measures], shape: tuple[int, int]) -> "Frame":
        sizes, strokes, of_mass, of_box = map(np.array, zip(*inks, strict=True))
        by_mass = bool(of_mass.std(axis=0).sum() < of_box.std(axis=0).sum())

        def if_steady(values: np.ndarray) -> np.ndarray | None:
            is_steady = np.all(values.std(axis=0) <= STEADY * max(shape))
            return np.percentile(values, [0, 50, 100], axis=0) if is_steady else None

        centres = if_steady(of_mass if by_mass else of_box)
        is_line_drawing = np.median(strokes) < np.median(sizes) / 6
        stroke = float(np.percentile(strokes, 35)) if is_line_drawing else 0
        return cls(shape, if_steady(sizes), centres, by_mass, stroke)

    def fits(self, ink: Measures, margin: float = 0.5) -> bool:
        pairs = ((self.sizes, ink.size), (self.centres, self._centre(ink)))
        return all(
            span is None
            or (np.all(span[0] - margin <= value) and np.all(value <= span[2] + margin))
            for span, value in pairs
        )

    def reframed(self, ink: np.ndarray) -> np.ndarray:
        """Draw ink (height, width), of any size, in a frame of the training images' shape."""
        found = _measure(ink)
        whole = min(np.divide(self.shape, ink.shape))  # the scale that fits the whole canvas
        size = found.size * whole if self.sizes is None else self.sizes[1]
        if self.stroke:
            ink = self._thickened(ink, found, size)
            found = _measure(ink)
        scale = size / found.size
        middle = (np.array(self.shape) - 1) / 2
        wanted = middle if self.centres is None else self.centres[1]
        centre = self._centre(found) + (middle - wanted) / scale
        return _resampled(ink, centre, scale, self.shape)

    def _thickened(self, ink: np.ndarray, found: Measures, size: float) -> np.ndarray:
        """A pen on a large canvas draws far thinner lines than the training images have."""
        side = DETAIL * size
        detail = _resampled(ink, found.box_centre, side / found.size, (2 * side, 2 * side))
        detail = detail / (detail.max() or 1)
        for _ in range(DETAIL * round(self.stroke)):
            drawn = _measure(detail)
            if drawn.stroke * size / drawn.size >= self.stroke:
                break
            detail = np.asarray(Image.fromarray(detail).filter(ImageFilter.MaxFilter(3)))
        return detail

    def _centre(self, ink: Measures) -> np.ndarray:
        return ink.mass_centre if self.by_mass else ink.box_centre


def _range_of(images: np.ndarray) -> tuple[float, float]:
    """Guess which values of an array stand for black and white."""
    low, high = float(images.min()), float(images.max())
    if low >= 0 and (32 < high <= 255 or low == high):
        return 0, 255
    return (0, 1) if low >= 0 and high <= 1 else (low, max(high, low + 1))


def _background_of(pixels: np.ndarray) -> np.ndarray:
    """Take the median of the four corners of an image (height, width, ...)."""
    rows, columns = (np.r_[: 1 + n // 20, -1 - n // 20 : 0] for n in pixels.shape[:2])
    return np.median(pixels[np.ix_(rows, columns)], axis=(0, 1))


def _ink_of(levels: np.ndarray) -> tuple[np.ndarray, float]:
    """Give the ink, and its contrast with the background, which is negative for dark ink."""
    differences = levels - _background_of(levels)
    contrast = float(max(differences.max(), differences.min(), key=abs))
    if not contrast:
        return differences, 0
    ink = differences / contrast
    noise = min(0.5, -2.5 * float(np.percentile(ink, 0.5)))  # paper and JPEG stray either way
    return np.where(ink > noise, ink, 0).clip(0), contrast


def _measure(ink: np.ndarray) -> Measures:
    marks = [np.flatnonzero((ink >= VISIBLE * ink.max()).any(axis=axis)) for axis in (1, 0)]
    mass = ink.sum(dtype=np.float64)
    outline = np.hypot(*np.gradient(np.pad(ink, 1))).sum()
    return Measures(
        size=max(int(np.ptp(along)) + 1 for along in marks),
        stroke=2 * mass / outline,  # a long stroke's area is its width times half its outline
        mass_centre=np.array([ink.sum(axis) @ np.arange(ink.shape[1 - axis]) for axis in (1, 0)])
        / mass,
        box_centre=np.array([(along[0] + along[-1]) / 2 for along in marks]),
    )


def _resampled(ink: np.ndarray, centre: np.ndarray, scale: float, shape: ArrayLike) -> np.ndarray:
    """Scale the ink, and cut out a frame around `centre`."""
    height, width = (max(1, round(side)) for side in np.asarray(shape).tolist())
    half = np.array([height, width]) / scale / 2
    start, stop = centre + 0.5 - half, centre + 0.5 + half
    corner = np.floor(start)
    # Cropping first fills with 0 wherever the frame reaches past the canvas.
    around = Image.fromarray(ink.astype(np.float32)).crop((*corner[::-1], *np.ceil(stop)[::-1]))
    box = (*(start - corner)[::-1], *(stop - corner)[::-1])
    return np.asarray(around.resize((width, height), Image.Resampling.LANCZOS, box)).clip(0, 1)
