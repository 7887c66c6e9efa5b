"""The `knn` process."""

import gc
import os
import signal
import sys
from types import FrameType

SIGNALLED = 128  # a shell's exit code for a stopped program is this plus the signal's number


class Stopped(BaseException):
    """Unwinds the job as Ctrl-C would, so that no draft or worker is left behind."""


def _stop(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else Stopped(number)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the search brings its own threads
    gc.set_threshold(200_000)  # imports make many objects and next to no garbage
    try:
        from knncli.cli.app import run_command
        from knncli.files import STOP_SIGNALS

        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as `nohup` and `&` leave some
                signal.signal(number, _stop)
        exit_code = run_command()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        exit_code = SIGNALLED + signal.SIGINT
    except Stopped as stopped:
        exit_code = SIGNALLED + stopped.args[0]
    gc.freeze()  # or Python would spend a tenth of a second on garbage as it leaves
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
