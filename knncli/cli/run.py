"""`knn run`."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import click

from knncli.cli import output
from knncli.cli.config import Places, config_files, find_command, read_runs, spec_of
from knncli.cli.job import Job
from knncli.console import Console
from knncli.errors import GateError, InputError, ResourceError
from knncli.files import recording_reads
from knncli.report.result import Result
from knncli.text import printable


class Run(NamedTuple):
    place: str  # how messages name it
    job: Job


@click.command("run")
@click.argument("configs", type=click.Path(), metavar="CONFIG.toml...", nargs=-1, required=True)
@click.option(
    "--out-dir",
    type=click.Path(),
    multiple=True,
    help="The folder for the results.  [default: results]",
)
@click.option(
    "--check",
    is_flag=True,
    help=(
        "Write nothing. Instead, compare the results with the CSV files in --out-dir, and fail "
        "with exit code 3 if any differs or is missing."
    ),
)
@click.option("--quiet", is_flag=True, help="Hide progress bars and notes.")
@click.pass_context
def command(
    ctx: click.Context, configs: tuple[str, ...], out_dir: tuple[str, ...], check: bool, quiet: bool
) -> None:
    """Run the experiments in TOML files, or in every TOML file of a folder.

    Each [[run]] table in a file names a command and its options. All of them are checked before
    the first one starts.

    \b
    Example:
      knn run configs --check
    """
    if len(set(out_dir)) > 1:
        raise InputError("--out-dir is given twice. Keep one.")
    folder, console = Path(*out_dir[:1] or ["results"]), Console(quiet)
    missed: list[str] = []
    for place, job in _plan_all(ctx, configs, folder, check, quiet):
        if check and missed and not job.outputs:
            continue  # it would read stored files that may be stale or missing
        console.note(f"Running {place}")
        with _blamed_on(place):
            result = job.plan.run()
            if check:
                missed += _differences(job, result)
            else:
                job.write(result, console)
        if result.missed_gate:
            missed.append(f"{place}: {result.missed_gate}")
    if missed:
        raise GateError("\n".join(missed))


def _plan_all(
    ctx: click.Context, configs: tuple[str, ...], out_dir: Path, check: bool, quiet: bool
) -> list[Run]:
    planned: list[Run] = []
    outputs: list[Path] = []
    inputs: list[str] = []
    for path in config_files(configs, Console(quiet).note):
        runs, made = read_runs(path), list[Path]()
        for number, keys in enumerate(runs, start=1):
            place, name = f"'{path}'", path.stem
            if len(runs) > 1:
                place, name = f"{place}, run {number}", f"{name}-{number}"
            with _blamed_on(place):
                spec_type = find_command(ctx, keys.pop("command", None))
                if "out" in spec_type.declared():
                    keys.setdefault("out", f"{name}.{spec_type.default_ending}")
                spec = spec_of(spec_type, keys, Places(path.parent, out_dir, made))
                with recording_reads() as opened:
                    job = spec.plan(Console(quiet or spec.quiet))
                read = [file for file in spec.inputs() if Path(file) not in outputs]
                # Some plans read their files only when they run, as an earlier run may write them.
                for file in read if hasattr(job.plan, "check_input") else ():
                    job.plan.check_input(Path(file))  # type: ignore[attr-defined]
            planned.append(Run(place, job))
            made += job.outputs
            outputs += job.outputs
            inputs += [*read, *map(str, opened), str(path)]
    if not check:
        output.check_outputs(outputs, inputs)
    elif not any(path.suffix == ".csv" for path in outputs):
        raise InputError("--check compares CSV files, and these runs write none.")
    return planned


@contextmanager
def _blamed_on(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    except OSError as error:
        raise ResourceError(f"{place}: {output.about(error)}") from error


def _differences(job: Job, result: Result) -> list[str]:
    found = []
    for path, form in (file for file in job.files if file[0].suffix == ".csv"):
        if not path.is_file():
            found.append(f"'{path}' is missing.")
        elif difference := _difference(path.read_bytes(), result.render(form)):
            found.append(f"'{path}' {difference}")
        else:
            output.show(printable(f"{path}: the same"))
    return found


def _difference(stored: bytes, fresh: bytes) -> str | None:
    """Say where two CSV files first differ, and in which columns."""
    # Line ends do not count, since git changes them on some systems.
    old, new = (
        [line.decode(errors="replace") for line in file.splitlines()] for file in (stored, fresh)
    )
    if old == new:
        return None
    pairs = enumerate(zip_longest(old, new, fillvalue=""), start=1)
    number, (was, now) = next((pair for pair in pairs if pair[1][0] != pair[1][1]), (0, ("", "")))
    try:
        before, after = (_by_name(lines) for lines in (old, new))
        names = [name for name in before | after if before.get(name) != after.get(name)]
    except csv.Error:
        names = []
    columns = f", in the columns {', '.join(names[:12])}" if names else ""
    return f"differs at line {number}{columns}:\n  stored: {was}\n  now:    {now}"


def _by_name(lines: list[str]) -> dict[str, list[str]]:
    return {name: cells for name, *cells in zip_longest(*csv.reader(lines), fillvalue="")}
