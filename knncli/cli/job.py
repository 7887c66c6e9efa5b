"""Every job goes the same way: a spec is planned, the plan is run, and the result is written."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from knncli.cli import output
from knncli.cli.paths import Files, files_of_stem
from knncli.console import Console
from knncli.evaluation.options import QuietOptions
from knncli.options import OUTPUT, SWITCH, Option, Options, Section
from knncli.report.result import Result


class Plan(Protocol):
    """A plan has checked all that it can without a search."""

    def run(self) -> Result: ...


@dataclass(frozen=True)
class Job:
    """This is a plan, and where its result goes.

    Args:
        files: Each path, with the form of the result that it gets.
        shown: The form for standard output, "report", or None.
    """

    plan: Plan
    files: Files = field(default_factory=list)
    shown: str | None = "report"

    @property
    def outputs(self) -> list[Path]:
        return [path for path, _ in self.files]

    def write(self, result: Result, console: Console) -> None:
        output.write_files({path: result.chunks(form) for path, form in self.files})
        if self.shown:
            output.show(result.report() if self.shown == "report" else result.chunks(self.shown))
        if self.files:
            console.note(f"Wrote {', '.join(map(str, self.outputs))}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Command(QuietOptions):
    """A command is a job's spec, plus options for its output. Its docstring is its `--help`.

    Attributes:
        default_ending: That of its output under `knn run`, where the config names none.
    """

    default_ending: ClassVar[str] = "csv"

    def plan(self, console: Console) -> Job:
        raise NotImplementedError

    def inputs(self) -> list[str]:
        """List the paths that the job reads."""
        found = []
        for name, option in self.declared().items():
            if option.kind.is_read and (value := getattr(self, name)) is not None:
                named = [value] if isinstance(value, str) else value
                found += [n for n in named if n not in option.kind.words]
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class JsonOption(Options):
    json: Option[bool] = Option(
        Section.OUTPUT,
        SWITCH,
        "Print the results as JSON instead of the usual output.",
        False,
    )


def out_option(text: str) -> Option[str | None]:
    return Option(Section.COMMON, OUTPUT, text)


@dataclass(frozen=True, eq=False, kw_only=True)
class FilesAndChart(Options):
    """These options are for a command that writes a CSV, a JSON record and a chart."""

    out: Option[str | None] = out_option(
        "Save the results as PATH.csv and PATH.json, and the chart as PATH.png. End PATH in "
        ".svg or .pdf for that kind of chart. By default, the files go in results/."
    )
    plot: Option[bool] = Option(
        Section.OUTPUT, SWITCH, "Whether to save the chart. By default, it is saved.", True
    )

    def files(self, default_stem: Path) -> Files:
        forms = ["csv", "png", "json"] if self.plot else ["csv", "json"]
        return files_of_stem(self.out, default_stem, forms)
