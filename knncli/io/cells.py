"""The text of one cell: a number, a missing value, a label or a name."""

import re
from unicodedata import normalize

import numpy as np

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "<null>", "?", "\\n"})
# Among words these are ordinary values: "None" is a kind of garage, and "-" a test result.
NO_NUMBER = MISSING | {"none", "-", "--", "–", "—", "."}
TARGET_NAMES = ("label", "target", "class")
OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(mark: str) -> re.Pattern[str]:
    thousands = f"[{OTHER_MARK[mark]}' \u00a0\u202f\u2019]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+)"
    fraction = r"\.[0-9]*" if mark == "." else ",[0-9]+"
    return re.compile(
        r"(?:(?P<plus>\+)|(?P<minus>[-−])|(?P<bracket>\())?(?:[$€£¥]\s?)?"
        rf"(?P<digits>{whole}(?:{fraction})?|[{mark}][0-9]+)"
        r"(?:(?P<exponent>[eE][-+]?[0-9]+)|\s?(?P<percent>%)|\s?[$€£¥])?"
        r"(?(bracket)\)|(?(plus)|(?(minus)|(?P<late>-)?)))"  # accounts write -5 as (5) or 5-
    )


_NUMBER = {mark: _number_pattern(mark) for mark in OTHER_MARK}
_NOT_DIGIT = {mark: re.compile(f"[^0-9{mark}]") for mark in OTHER_MARK}
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
_FRACTION = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+][0-9]{1,2})?")


def number(cell: str, decimal: str = ".") -> float | None:
    """Read a number as a program or a spreadsheet writes it, and give None for anything else."""
    is_plain = cell.isascii() and cell.removeprefix("-").replace(decimal, "", 1).isdigit()
    if is_plain and cell[-1] != ",":
        return float(cell.replace(",", "."))  # the usual case, several times faster
    match = _NUMBER[decimal].fullmatch(cell)
    if not match:
        return float(cell) if _INFINITY.fullmatch(cell) else None
    digits = _NOT_DIGIT[decimal].sub("", match["digits"]).replace(",", ".")
    value = float(digits + ("e-2" if match["percent"] else match["exponent"] or ""))
    return -value if match["minus"] or match["bracket"] or match["late"] else value


def is_number(cell: str) -> bool:
    """Try both decimal marks, since this serves before the mark is known."""
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_word(cell: str) -> bool:
    return cell.casefold() not in NO_NUMBER and not is_number(cell)


def as_number_label(cell: str, decimal: str = ".") -> str:
    """Give `1`, `1.0` and `1.00` one spelling. A code such as `01` stays as it is."""
    pointed = cell.replace(decimal, ".")
    if not _FRACTION.fullmatch(pointed):
        return cell
    return repr(float(pointed) + 0.0).removesuffix(".0")  # adding zero turns -0.0 into 0.0


def cell_text(value: object) -> str:
    """The text of a value from a sheet or a data frame. A missing one's is empty."""
    if isinstance(value, str):
        return value.strip().removeprefix("\ufeff")
    if isinstance(value, bool | np.bool_):
        return str(value).upper()  # as a spreadsheet shows and exports it
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace").strip()
    return "" if value is None else str(value)


def folded(name: str) -> str:
    """Drop the differences that people do not mean: case, width, quotes, and `_` for a space."""
    return " ".join(normalize("NFKC", name).casefold().replace("_", " ").strip("'").split())
