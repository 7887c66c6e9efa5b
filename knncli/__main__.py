"""The `knn` process: start quickly, stop quickly, and obey Ctrl-C at once."""

import gc
import os
import sys
import threading
from contextlib import suppress

INTERRUPTED = 130


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the search brings its own threads
    gc.set_threshold(200_000)  # imports make many objects and next to no garbage
    exit_code = 1
    try:
        from knncli import files
        from knncli.cli.app import run_command

        def work() -> None:
            nonlocal exit_code
            exit_code = run_command(sys.argv[1:])

        # Python sees a signal only between steps of its main thread, so that one does nothing else.
        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        try:
            while worker.is_alive():
                worker.join(0.1)
        except KeyboardInterrupt:
            files.writing.acquire(timeout=0.3)  # lets a set of result files land together
            raise
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                stream.flush()
    except KeyboardInterrupt:
        with suppress(OSError):
            os.write(2, b"\nInterrupted.\n")
        exit_code = INTERRUPTED
    os._exit(exit_code)  # unloading the libraries would take longer than many commands do


if __name__ == "__main__":
    main()
