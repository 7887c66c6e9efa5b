"""Draw the sweep chart in a second process, so that importing matplotlib overlaps the search."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from knncli.errors import ResourceError


@contextmanager
def drawer() -> Iterator[Callable[..., bytes]]:
    """Gives a stand-in for `plots.sweep.draw_sweep`, to be called once."""
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "knncli.cli.drawing"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )

    def draw(*arguments: Any, **settings: Any) -> bytes:
        chart, complaint = child.communicate(pickle.dumps((arguments, settings)))
        if child.returncode:
            reason = complaint.decode(errors="replace").strip().rpartition("\n")[2]
            raise ResourceError(f"Drawing the chart failed: {reason} --no-plot skips the chart.")
        return chart

    with child:
        try:
            yield draw
        finally:
            child.kill()


def _serve() -> None:
    """Ends by itself, with its input, if the command that started it is gone."""
    import gc
    import os

    gc.disable()
    from knncli.plots.sweep import draw_sweep

    with suppress(EOFError):
        arguments, settings = pickle.load(sys.stdin.buffer)
        sys.stdout.buffer.write(draw_sweep(*arguments, **settings))
        sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve()
