"""Keep Ctrl-C out of work that cannot be interrupted safely, such as landing a set of files."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def signals_held() -> Iterator[Callable[[], None]]:
    """Hold back Ctrl-C and its kin until the yielded function is called, or the block ends."""
    handlers: dict[int, Any] = {}
    held: list[int] = []

    def deliver() -> None:
        while held and threading.current_thread() is threading.main_thread():
            number = held.pop()
            handlers[number](number, None)

    try:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, lambda caught, _: held.append(caught))
        yield deliver
    finally:
        for restored, original in handlers.items():
            signal.signal(restored, original)
        deliver()
