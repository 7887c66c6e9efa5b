"""Distinct colours for any number of lines or classes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import CSS4_COLORS, is_color_like, to_rgb

from knncli.errors import InputError, did_you_mean

# Okabe and Ito's colour-blind-safe set, without the yellow that vanishes on white.
BLUE, VERMILION = "#0072B2", "#D55E00"
_SAFE = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_BRIGHTNESS = np.array([0.30, 0.59, 0.11])
_VISIBILITY = np.array([3.0, 4.0, 2.0])  # how much a step in red, green or blue shows

Colour = tuple[float, float, float]


def check_colours(colors: Sequence[str]) -> None:
    for colour in colors:
        if not is_color_like(colour) or colour.lower() == "none":
            raise InputError(
                f"--colors: '{colour}' is not a colour.{did_you_mean(colour, CSS4_COLORS)} "
                "Use names such as red or steelblue, or codes such as '#0072b2'."
            )


def palette(count: int, colors: Sequence[str] = ()) -> list[Colour]:
    """Take the user's colours or the safe ones, and then each as unlike the rest as it can be."""
    check_colours(colors)
    chosen = [to_rgb(colour) for colour in (colors or _SAFE)[:count]]
    if len(chosen) == count:
        return chosen
    levels = np.linspace(0.1, 0.9, max(6, round(count ** (1 / 3)) + 3))
    candidates = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(-1, 3)
    candidates = candidates[candidates @ _BRIGHTNESS < 0.72]  # paler ones are lost on white
    gaps = np.full(len(candidates), np.inf)
    for index in range(count):
        if index == len(chosen):
            red, green, blue = candidates[gaps.argmax()].tolist()
            chosen.append((red, green, blue))
        gaps = np.minimum(gaps, (candidates - chosen[index]) ** 2 @ _VISIBILITY)
    return chosen


def tint(colour: Colour) -> Colour:
    """Take a colour two thirds of the way to white."""
    red, green, blue = ((part + 2) / 3 for part in colour)
    return red, green, blue
