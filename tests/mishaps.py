"""Run `knn` in a process of its own while something goes wrong.

The processes are forked from one that has done the imports, so that each takes only a moment.
"""

import io
import multiprocessing
import os
import signal
import sys
from pathlib import Path

PRELOADED = ["pandas", "scipy.special", "knncli.commands.plot", "knncli.plots.sweep", "mishaps"]


def suffer(words, mishap, *details):
    """Gives the exit code, or minus the signal, and what was written to standard error."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(PRELOADED)
    reader, writer = forks.Pipe(duplex=False)
    child = forks.Process(
        target=_run, args=(words, Path.cwd(), dict(os.environ), writer, mishap, details)
    )
    child.start()
    writer.close()
    said = b"".join(iter(lambda: os.read(reader.fileno(), 2**16), b""))
    child.join()
    return child.exitcode, said.decode()


def _run(words, folder, environment, complaints, mishap, details):
    from knncli.__main__ import main

    os.chdir(folder)
    os.environ.update(environment)
    os.dup2(complaints.fileno(), 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.argv, sys.dont_write_bytecode = ["knn", *words.split()], True
    mishap(*details)
    buffering = 0 if mishap is output_to else -1
    sys.stdout = io.TextIOWrapper(os.fdopen(1, "wb", buffering, closefd=False), write_through=True)
    sys.stderr = os.fdopen(2, "w", 1, closefd=False)
    main()


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    os.dup2(writer, 1)


def output_to(path, size=None):
    """As `>> path`, unbuffered."""
    os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 1)
    if size:
        size_limit(size)


def size_limit(size, is_fatal=False):
    """If it is fatal, the system kills the process in the middle of a write."""
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_fatal else signal.SIG_IGN)


def signal_at(number, step):
    """Sends the signal just before that step of writing, where a step opens or renames a file."""
    steps = []

    def watch(event, arguments):
        is_writing = event == "open" and isinstance(arguments[1], str) and arguments[1][0] in "xwa"
        is_step = (is_writing or event == "os.rename") and not isinstance(arguments[0], int)
        if is_step and os.path.realpath(str(arguments[0])).startswith(os.path.realpath(".")):
            steps.append(event)
            if len(steps) == step:
                signal.raise_signal(number)

    sys.addaudithook(watch)
