"""`knn run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path

import click

from knncli.cli import options, terminal, values
from knncli.cli.job import Job, Outcome, check_outputs, deliver, inputs_of
from knncli.errors import GateError, InputError
from knncli.text import printable


@click.command()
@click.argument("configs", type=values.INPUT, metavar="CONFIG.toml...", nargs=-1, required=True)
@options.option(
    options.COMMON, "--out-dir", values.OUTPUT, "Where the results go.", default="results"
)
@options.option(
    options.COMMON,
    "--check",
    None,
    "Write nothing; exit with 3 unless every CSV there is the same.",
)
@options.quiet
@click.pass_context
def run(
    ctx: click.Context, configs: tuple[str, ...], out_dir: str, check: bool, quiet: bool
) -> None:
    """Run experiment files, or every one in a folder. All are checked before any runs.

    \b
    Example:
      knn run configs --check
    """
    jobs = _plan_all(ctx, configs, Path(out_dir), check, quiet)
    missed: list[str] = []
    for place, job in jobs:
        if check and missed and not job.outputs:
            continue  # it would read stored files that may be stale or missing
        terminal.notes(quiet)(f"Running {place}")
        with _blamed_on(place):
            outcome = job.work()
            if check:
                missed += _differences(outcome)
            else:
                deliver(outcome, quiet)
        if outcome.missed_gate:
            missed.append(f"{place}: {outcome.missed_gate}")
    if missed:
        raise GateError("\n".join(missed))


def _plan_all(
    ctx: click.Context, configs: tuple[str, ...], out_dir: Path, check: bool, quiet: bool
) -> list[tuple[str, Job]]:
    from knncli.cli.config import command_line, config_files, find_command, read_runs

    jobs: list[tuple[str, Job]] = []
    outputs: list[Path] = []
    inputs: list[str] = []
    for path in config_files(configs):
        runs, made = read_runs(path), list[Path]()
        for number, keys in enumerate(runs, start=1):
            place, name = f"'{path}'", path.stem
            if len(runs) > 1:
                place, name = f"{place}, run {number}", f"{name}-{number}"
            with _blamed_on(place):
                words = keys.pop("command", None)
                command = find_command(ctx.find_root().command, words)
                if any(param.name == "out" for param in command.params):
                    keys.setdefault("out", f"{name}.{'png' if 'plot' in words.lower() else 'csv'}")
                if quiet:
                    keys["quiet"] = True
                line = command_line(command, keys, path.parent, out_dir, made)
                with command.make_context(command.name, line) as context:
                    read = [file for file in inputs_of(context) if Path(file) not in outputs]
                    job = command.plan(context)
                for file in read:
                    job.check_input(Path(file))
            jobs.append((place, job))
            made += job.outputs
            outputs += job.outputs
            inputs += [*read, str(path)]
    if not check:
        check_outputs(outputs, inputs)
    elif not any(path.suffix == ".csv" for path in outputs):
        raise InputError("--check compares CSV files, and these runs write none.")
    return jobs


@contextmanager
def _blamed_on(place: str) -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:
        raise InputError(f"{place}: {error.format_message()}") from error
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def _differences(outcome: Outcome) -> list[str]:
    found = []
    for path in (path for path in outcome.files if path.suffix == ".csv"):
        if not path.is_file():
            found.append(f"'{path}' is missing.")
            continue
        # Line ends do not count, since git changes them on some systems.
        pairs = zip_longest(
            path.read_bytes().splitlines(), outcome.files[path]().splitlines(), fillvalue=b""
        )
        for number, (stored, fresh) in enumerate(pairs, start=1):
            if stored != fresh:
                old, new = (line.decode(errors="replace") for line in (stored, fresh))
                found.append(
                    f"'{path}' differs at line {number}:\n  stored: {old}\n  now:    {new}"
                )
                break
        else:
            terminal.show(printable(f"{path}: the same"))
    return found
