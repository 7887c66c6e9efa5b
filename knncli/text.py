"""Users' text stays text: in a terminal, in a message and in a spreadsheet."""

import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")
_HARMLESS = re.compile(r"[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?")


class RegressionTarget(float):
    """A float that files give 15 digits, since nine would lose the seconds of a timestamp."""


def printable(text: str) -> str:
    """Write control characters, which could move a terminal's cursor, as escapes."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def to_cell(text: str) -> str:
    """Put an apostrophe in front of anything that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def from_cell(cell: str) -> str:
    """Undo `to_cell`."""
    return cell[1:] if cell.startswith("'") and to_cell(cell[1:]) == cell else cell


def quoted(text: str, limit: int = 60) -> str:
    """Shorten a user's text, and spell out its control characters."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def shell_word(text: str) -> str:
    """Write a name so that any shell passes it on as it is."""
    if re.fullmatch(r"\w[\w.-]*", text):
        return text
    return f'"{text}"' if re.fullmatch(r"\w[\w. ()/:-]*", text) else quoted(text, 200)


def listed(texts: Iterable[str], limit: int = 6) -> str:
    texts = list(texts)
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(map(quoted, texts[:limit])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(remarks: Sequence[str], noun: str = "column", limit: int = 8) -> str:
    """Join remarks, each of which is about one column, or one of some other `noun`."""
    more = f" and {counted(len(remarks) - limit, 'more ' + noun)}" if len(remarks) > limit else ""
    return ", ".join(remarks[:limit]) + more
