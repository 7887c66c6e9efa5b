"""Users' text on a chart: drawn literally, in a font that has its letters, in the room there is."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.textpath import text_to_path

from knncli.text import printable

MAIN_FONT = "DejaVu Sans"  # ships with matplotlib, so ordinary charts look the same everywhere
_UNASSIGNED = "Cn"
_LONGEST = 300


def font_families(texts: Iterable[str]) -> list[str]:
    """List the main font, then installed ones for any letters that it lacks."""
    families = [MAIN_FONT]
    lacking = {ord(letter) for text in texts for letter in _escaped(text) if not letter.isascii()}
    if lacking:
        lacking -= _letters_of(MAIN_FONT)
    if not lacking:
        return families
    installed = {font.name for font in fontManager.ttflist if Path(font.fname).exists()}
    for family in sorted(installed, key=lambda name: ("Sans" not in name, name)):
        # Last Resort claims every letter, and draws each as a box.
        if not family.startswith("Last Resort") and (supplied := lacking & _letters_of(family)):
            families.append(family)
            lacking -= supplied
            if not lacking:
                break
    return families


def width_of(text: str, size: float) -> float:
    """Measure a text in inches, for a font size in points."""
    return (
        text_to_path.get_text_width_height_descent(text, FontProperties(size=size), False)[0] / 72
    )


def fitted(text: str, inches: float, size: float) -> str:
    """Make one drawable line. A long one loses its middle, since labels often differ at the end."""
    line = whole = _escaped(text)
    kept = min(len(whole), _LONGEST)
    if kept * size / 72 <= inches and kept == len(whole):
        return line  # measuring is slow, and few letters are wider than they are tall
    while kept > 1:
        if kept < len(whole):
            line = f"{whole[: kept - kept // 2]}…{whole[-(kept // 2) :]}"
        width = width_of(line, size)
        if width <= inches:
            break
        kept = min(kept - 1, int(kept * inches / width))
    return line


def wrapped(text: str, inches: float, size: float) -> list[str]:
    """Break a text into lines between the items of a list where they can, else between words."""
    separator = next((mark for mark in (" · ", "; ", ", ") if mark in text), " ")
    first, *others = _escaped(text).split(separator)
    lines = [first]
    for item in others:
        if width_of(lines[-1] + separator + item, size) <= inches:
            lines[-1] += separator + item
        else:
            lines.append(item)
    if separator == " ":
        return [fitted(line, inches, size) for line in lines]
    return [
        part
        for line in lines
        for part in ([line] if width_of(line, size) <= inches else wrapped(line, inches, size))
    ]


def _escaped(text: str) -> str:
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) == _UNASSIGNED else letter
        for letter in printable(text)
    )


def _letters_of(family: str) -> set[int]:
    try:
        return set(get_font(findfont(FontProperties(family=[family]))).get_charmap())
    except (OSError, RuntimeError):  # FreeType cannot draw every installed font
        return set()
