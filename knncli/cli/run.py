"""`knn run`: each `[[run]]` table of a config file is one job. All are checked before any runs."""

import csv
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path, PureWindowsPath
from typing import Any

import click

from knncli.cli import output
from knncli.cli.flags import CheckedJob, JobCommand, named_inputs
from knncli.columns.target import TargetInDoubtError
from knncli.commands.config import is_settings, read_toml, target_line, values_of_keys, with_config
from knncli.commands.job import Job, Result
from knncli.console import Console, Note
from knncli.errors import GateError, InputError, ResourceError, did_you_mean
from knncli.evaluation.options import QuietOptions
from knncli.options import OUTPUT, Option, any_text
from knncli.text import counted, printable


@dataclass(frozen=True)
class Places:
    """What a config's paths are relative to.

    Args:
        folder: The one that holds the config file, and so its inputs.
        made: The outputs of the file's earlier runs, which a later one may read.
    """

    folder: Path
    out_dir: Path
    made: Collection[Path]

    def resolve(self, option: Option, value: Any) -> Any:
        if isinstance(value, list) and option.is_repeatable:
            return [self.resolve(option, item) for item in value]
        is_read = option.kind.is_read
        if not (is_read or option.kind is OUTPUT) or value == "-":
            return value
        text = any_text("").parse(value)
        if not is_read:
            # Windows' rules are the wider ones: there "/x" is not absolute, yet leaves the folder.
            if PureWindowsPath(text).anchor or ".." in PureWindowsPath(text).parts:
                raise InputError(
                    f"The output {text!r} must lie within --out-dir. Give a relative path with "
                    "no '..' in it."
                )
            return os.path.join(self.out_dir, "." * text.startswith("~"), text)
        if text in option.kind.words:
            return text
        if self.out_dir / text in self.made:
            return str(self.out_dir / text)
        # Joined as text, so that ./iris does not turn into the registry's name.
        return os.path.join(self.folder, os.path.expanduser(text))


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
def run(
    ctx: click.Context, configs: tuple[str, ...], out_dir: tuple[str, ...], check: bool, quiet: bool
) -> None:
    """Run the experiments in TOML files, or in every TOML file of a folder.

    Each [[run]] table in a file names a command and its options. All of them are checked before
    the first one starts. A run that writes files prints only its main result.

    \b
    Example:
      knn run configs --check
    """
    if len(set(out_dir)) > 1:
        raise InputError("--out-dir is given twice. Keep one.")
    folder, console = Path(*out_dir[:1] or ["results"]), Console(quiet)
    missed: list[str] = []
    jobs = _check_all(ctx, configs, folder, check, quiet)
    for place, checked in jobs:
        if check and missed and not checked.outputs:
            continue  # it would read stored files that may be stale or missing
        console.note(f"Running {place}")
        with _blamed_on(place):
            result = checked.job.run()
            if check:
                missed += _differences(checked, result)
            elif checked.files and checked.job.printed() in ("report", None):
                checked.save(result)
                said = result.brief() or [f"wrote {', '.join(map(str, checked.outputs))}"]
                output.show(
                    "\n  ".join(filter(None, [f"{printable(place)}: {said[0]}", *said[1:]]))
                )
            else:  # what it prints is its only result, or was asked for
                checked.write(result, console)
        if result.missed_gate:
            missed.append(f"{place}: {result.missed_gate}")
    written = sum(len(checked.files) for _, checked in jobs)
    if not check:
        runs, files = counted(len(jobs), "run"), counted(written, "file")
        console.note(f"Finished {runs}, and wrote {files} in '{folder}'.")
    if missed:
        raise GateError("\n".join(missed))


def _check_all(
    ctx: click.Context, configs: tuple[str, ...], out_dir: Path, check: bool, quiet: bool
) -> list[tuple[str, CheckedJob]]:
    """Check every run, and give each with the place that messages name it by."""
    jobs: list[tuple[str, CheckedJob]] = []
    outputs: list[Path] = []
    inputs: list[str] = []
    for path in _config_files(configs, Console(quiet).note):
        runs, made = _read_runs(path), list[Path]()
        for number, keys in enumerate(runs, start=1):
            place, name = f"'{path}'", path.stem
            if len(runs) > 1:
                place, name = f"{place}, run {number}", f"{name}-{number}"
            with _blamed_on(place):
                job_type = _find_command(ctx, keys.pop("command", None))
                if "out" in job_type.options_type().declared():
                    keys.setdefault("out", f"{name}.{job_type.default_ending}")
                options = _options_of(job_type, keys, Places(path.parent, out_dir, made))
                checked = CheckedJob(job_type, options, Console(quiet or options.quiet))
                stored = [file for file in named_inputs(options) if Path(file) not in outputs]
                for file in stored:
                    checked.job.check_input(Path(file))
            jobs.append((place, checked))
            made += checked.outputs
            outputs += checked.outputs
            inputs += [*stored, *map(str, checked.read), str(path)]
    if not check:
        output.check_outputs(outputs, inputs)
    elif not any(path.suffix == ".csv" for path in outputs):
        raise InputError("--check compares CSV files, and these runs write none.")
    return jobs


def _config_files(names: tuple[str, ...], note: Note) -> list[Path]:
    """List the files that are named, and those of a folder that are not meant for `--config`."""
    found: list[Path] = []
    for path in map(Path, names):
        if not path.is_dir():
            found.append(path)
            continue
        inside = {file: is_settings(read_toml(file)) for file in sorted(path.glob("[!.]*.toml"))}
        for file in filter(inside.get, inside):
            note(f"Skipped '{file}', which holds settings for --config, and no run.")
        if all(inside.values()):
            raise InputError(f"There is no .toml file with a [[run]] table in '{path}'.")
        found += [file for file, is_skipped in inside.items() if not is_skipped]
    return list(dict.fromkeys(found))


def _read_runs(path: Path) -> list[dict[str, Any]]:
    document = read_toml(path)
    if is_settings(document):
        raise InputError(
            f"'{path}' holds settings, and no run. Give it to a command with --config, or put "
            "the settings under a [[run]] line that names a command."
        )
    for key in document.keys() - {"run"}:
        raise InputError(
            f"'{path}': unknown key {key!r}.{did_you_mean(key, ['run'])} "
            "Settings go under a [[run]] line."
        )
    runs = document.get("run")
    if not (runs and isinstance(runs, list) and all(isinstance(run, dict) for run in runs)):
        raise InputError(f"'{path}' has no [[run]] table. Each run starts with that line.")
    return runs


def _find_command(ctx: click.Context, name: Any) -> type[Job]:
    """Give the job of the command that a run names, as in "plot sweep"."""
    commands = _jobs_under(ctx, ctx.find_root().command, "")
    if (words := " ".join(str(name).lower().split())) not in commands:
        problem = "There is no `command` key." if name is None else f"Unknown command {name!r}."
        raise InputError(
            f"{problem}{did_you_mean(words, commands)} Use one of: {', '.join(commands)}."
        )
    return commands[words]


def _options_of(job_type: type[Job], keys: dict[str, Any], places: Places) -> QuietOptions:
    """Build a job's options from keys that are its long options."""
    declared = job_type.options_type().declared()
    advice = "The keys are the options in the command's --help, without the leading dashes."
    typed = values_of_keys(keys, declared, advice)
    given = {name: places.resolve(declared[name], value) for name, value in typed.items()}
    if "config" in given and Path(given["config"]) in places.made:
        raise InputError(
            f"{typed['config']!r} is written by an earlier run, and every run is checked before "
            "any begins. Put the two in separate files, and run one after the other."
        )
    return job_type.options_type()(**with_config(declared, given))


def _jobs_under(ctx: click.Context, command: Any, words: str) -> dict[str, type[Job]]:
    if isinstance(command, JobCommand):
        return {words.strip(): command.job_type}
    names = command.list_commands(ctx) if isinstance(command, click.Group) else []
    members = (_jobs_under(ctx, command.get_command(ctx, n), f"{words} {n}") for n in names)
    return {name: job_type for member in members for name, job_type in member.items()}


@contextmanager
def _blamed_on(place: str) -> Iterator[None]:
    try:
        yield
    except TargetInDoubtError as error:
        raise InputError(f"{place}: {error} {target_line(error)}") from error
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    except OSError as error:
        raise ResourceError(f"{place}: {output.about(error)}") from error


def _differences(checked: CheckedJob, result: Result) -> list[str]:
    found = []
    for path, form in (file for file in checked.files if file[0].suffix == ".csv"):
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
