"""The command group, and the one place where a failure becomes a message and an exit code."""

import io
import sys

import click

from knncli import __version__
from knncli.cli import terminal
from knncli.cli.compare import compare
from knncli.cli.evaluate import evaluate
from knncli.cli.fetch import fetch
from knncli.cli.plot import plot
from knncli.cli.predict import predict
from knncli.cli.run import run
from knncli.cli.sweep import sweep_k
from knncli.errors import KnnError, ResourceError


@click.group(
    commands=[sweep_k, evaluate, predict, compare, plot, run, fetch],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="knn")
def knn() -> None:
    """Exact, fast k-nearest-neighbours experiments.

    \b
    Example:
      knn sweep-k --dataset mnist --k 1..20
    """


def run_command(arguments: list[str]) -> int:
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # closed by the shell
            setattr(sys, name, io.TextIOWrapper(io.BytesIO()))
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return knn.main(arguments, "knn", standalone_mode=False) or 0
    except SystemExit:  # how click ends shell completion, and help into a closed pipe
        return 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except KnnError as error:
        terminal.error(str(error))
        return error.exit_code
    except MemoryError:
        terminal.error("Out of memory. Use fewer rows or a smaller k.")
        return ResourceError.exit_code
    except OSError as error:
        terminal.error(f"{error.filename or 'Input or output failed'}: {error.strerror or error}.")
        return ResourceError.exit_code
