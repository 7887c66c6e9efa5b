"""Results go to standard output; notes, progress and errors to standard error."""

import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from knncli.text import printable


def show(result: str | bytes) -> None:
    with suppress(BrokenPipeError):  # the reader, such as `head`, has seen enough
        if isinstance(result, bytes):
            sys.stdout.buffer.write(result)
        elif result:
            print(result)
        sys.stdout.flush()


def notes(quiet: bool) -> Callable[[str], None]:
    def note(line: str) -> None:
        if not quiet:
            with suppress(OSError):  # a lost note must not cost the result
                print(printable(line), file=sys.stderr)

    return note


def error(message: str) -> None:
    for line in f"Error: {message}".split("\n"):
        notes(quiet=False)(line)


@contextmanager
def progress_bar(queries: int, quiet: bool) -> Iterator[Callable[[float], object] | None]:
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    layout = "Searching {percentage:3.0f}% |{bar}| {elapsed}<{remaining}"
    with tqdm(total=queries, delay=0.5, leave=False, bar_format=layout) as bar:
        yield lambda done: bar.update(min(done, queries - bar.n))


def table(rows: Sequence[Sequence[object]], alignment: str) -> str:
    """`alignment` has "<" or ">" for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        room = " " * (width - _width(cell))
        return cell + room if side == "<" else room + cell

    return "\n".join("  ".join(map(padded, row, widths, alignment)).rstrip() for row in cells)


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def bar(share: float, width: int = 24) -> str:
    eighths = 1 + round(share * (8 * width - 1))
    if not (sys.stdout.encoding or "").lower().startswith("utf"):
        return "#" * ((eighths + 7) // 8)
    return "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8]
