"""How a job talks to the person who is waiting for it. All of this goes to standard error."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

from knncli.text import printable

Note = Callable[[str], None]
"""A function that receives one line for each decision that was made on the user's behalf."""

Ask = Callable[[str, Sequence[str]], int]
"""A function that puts a question and its possible answers, and returns the place of the chosen one."""

_LOG = logging.getLogger("knncli")


@cache
def note_once(line: str) -> None:
    """Say something of this installation, from code that has no `Console`, as a logged warning."""
    _LOG.warning(line)


@dataclass(frozen=True)
class Console:
    """`ask` is None where nobody can answer: in Python, in `knn run`, and without a terminal."""

    quiet: bool = False
    ask: Ask | None = None

    def note(self, line: str) -> None:
        if not self.quiet:
            with suppress(OSError):  # a lost note must not cost the result
                print(printable(line), file=sys.stderr)

    @contextmanager
    def relaying(self) -> Iterator[None]:
        """Make what `note_once` says meanwhile a note of this console, so `quiet` applies to it."""

        def relay(record: logging.LogRecord) -> bool:
            self.note(record.getMessage())
            return False

        _LOG.addFilter(relay)
        try:
            yield
        finally:
            _LOG.removeFilter(relay)

    @contextmanager
    def progress(self, total: float, label: str) -> Iterator[Callable[[float], object] | None]:
        """Show a bar on a terminal, and give the function that advances it."""
        if self.quiet or not sys.stderr.isatty():
            yield None
            return
        from tqdm import tqdm

        layout = label + " {percentage:3.0f}% |{bar}| {elapsed}<{remaining}"
        with tqdm(total=total, delay=0.5, leave=False, bar_format=layout) as bar:
            yield lambda done: bar.update(min(done, total - bar.n))
