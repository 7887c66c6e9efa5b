"""A command first checks all that it can and plans a job. Only then does long work start."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import click

from knncli.cli import terminal
from knncli.cli.options import COMMON, SECTIONS
from knncli.cli.values import DATASET, INPUT
from knncli.data.registry import REGISTRY
from knncli.errors import GateError, InputError
from knncli.files import write_atomically

CHART_ENDINGS = ("png", "svg", "pdf")


@dataclass(frozen=True)
class Outcome:
    shown: str | bytes = ""
    files: Mapping[Path, Callable[[], bytes]] = field(default_factory=dict)  # made when needed
    missed_gate: str | None = None


@dataclass(frozen=True)
class Job:
    outputs: Sequence[Path]
    work: Callable[[], Outcome]
    # For a job that reads its inputs only when it works, since an earlier job may write them.
    check_input: Callable[[Path], object] = lambda path: None


class JobCommand(click.Command):
    """A command whose function returns a `Job`, so that `knn run` can plan many before any runs."""

    def plan(self, ctx: click.Context) -> Job:
        return super().invoke(ctx)

    def invoke(self, ctx: click.Context) -> None:
        job = self.plan(ctx)
        check_outputs(job.outputs, inputs_of(ctx))
        outcome = job.work()
        deliver(outcome, ctx.params["quiet"])
        if outcome.missed_gate:
            raise GateError(outcome.missed_gate)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [p for p in self.get_params(ctx) if isinstance(p, click.Option)]
        for section in SECTIONS:
            members = (p for p in options if getattr(p, "section", COMMON) == section)
            if records := [record for p in members if (record := p.get_help_record(ctx))]:
                with formatter.section(section):
                    formatter.write_dl(records, col_max=24)


def deliver(outcome: Outcome, quiet: bool) -> None:
    write_atomically({path: make() for path, make in outcome.files.items()})
    terminal.show(outcome.shown)
    if outcome.files:
        terminal.notes(quiet)(f"Wrote {', '.join(map(str, outcome.files))}.")


def inputs_of(ctx: click.Context) -> list[str]:
    found: list[str] = []
    for param in ctx.command.params:
        value = ctx.params.get(param.name or "")
        if value and (param.type is INPUT or (param.type is DATASET and value not in REGISTRY)):
            found += [value] if isinstance(value, str) else value
    return found


def check_outputs(outputs: Sequence[Path], inputs: Iterable[str]) -> None:
    read = []
    for name in inputs:
        with suppress(OSError):
            read.append(os.fstat(0) if name == "-" else Path(name).expanduser().stat())
    taken = set()
    for path in outputs:
        try:
            final = Path(os.path.realpath(path))
            if final in taken:
                raise InputError(f"Two results would both be written to '{path}'. Rename one.")
            taken.add(final)
            if path.is_file() and any(os.path.samestat(path.stat(), other) for other in read):
                raise InputError(
                    f"'{path}' is an input and would be overwritten. Choose another name."
                )
            if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
                raise OSError(0, "it is a folder" if path.is_dir() else "it is read-only")
            if path.is_file() or not path.exists():  # a device is written to directly
                tempfile.TemporaryFile(dir=next(up for up in final.parents if up.exists())).close()
        except OSError as error:
            raise InputError(
                f"Cannot write '{path}': {error.strerror}. Choose another place for the output."
            ) from error


def result_paths(out: str | None, default_stem: Path, endings: Iterable[str]) -> dict[str, Path]:
    """By ending. An `out` that ends in a slash is a folder for the default name."""
    stem = str(default_stem)
    if out is not None:
        stem = os.path.expanduser(out)
        if os.path.basename(stem) in ("", ".", ".."):
            stem = str(Path(stem, default_stem.name))
        else:
            stem = re.sub(r"\.(csv|png|json)$", "", stem, flags=re.IGNORECASE)
    return {ending: Path(f"{stem}.{ending}") for ending in endings}


def csv_path(out: str) -> Path:
    if re.search(r"(^-|[/\\]|\.(gz|bz2|xz|zip|xlsx?|parquet|tsv|json))$", out, re.IGNORECASE):
        raise InputError(
            f"Cannot write a plain CSV file as '{out}'. Give a name that ends in .csv."
        )
    return Path(os.path.expanduser(out))


def chart_path(out: str | None, default_stem: Path) -> tuple[Path, str]:
    """And its kind, which is PNG where `out` has no ending."""
    ending = Path(out or "").suffix[1:]
    if out is None or not ending:
        return result_paths(out, default_stem, ["png"])["png"], "png"
    if ending.lower() not in CHART_ENDINGS:
        raise InputError(f"Cannot draw '{out}': the name must end in .png, .svg or .pdf.")
    return Path(os.path.expanduser(out)), ending.lower()
