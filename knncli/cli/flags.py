"""Make a click command of a job: its flags, its help and its shell completion, and then its run."""

import inspect
import re
import sys
from collections.abc import Sequence
from typing import Any

import click
from click.shell_completion import CompletionItem

from knncli.cli import output
from knncli.commands.config import has_opposite, with_config
from knncli.commands.job import Job, Result
from knncli.console import Console
from knncli.errors import GateError, InputError, ResourceError
from knncli.files import recording_reads
from knncli.options import COLUMNS, OUTPUT, SWITCH, Option, Options, Section


class CheckedJob:
    """A job that is ready to run, with the files that it reads and writes."""

    def __init__(self, job_type: type[Job], options: Options, console: Console) -> None:
        with recording_reads() as self.read:
            self.job = job_type(options, console)
        self.files = self.job.files()
        self.outputs = [path for path, _ in self.files]

    def save(self, result: Result) -> None:
        output.write_files({path: result.chunks(form) for path, form in self.files})

    def write(self, result: Result, console: Console) -> None:
        """Save the files, and print what the job prints."""
        self.save(result)
        if form := self.job.printed():
            output.show(result.report() if form == "report" else result.chunks(form))
        if self.files:
            console.note(f"Wrote {', '.join(map(str, self.outputs))}.")


class JobCommand(click.Command):
    """Click only splits up the command line. The job's options parse and check the values."""

    def __init__(self, name: str, job_type: type[Job]) -> None:
        self.job_type, self.declared = job_type, job_type.options_type().declared()
        params = [_parameter(option) for option in self.declared.values()]
        super().__init__(name, params=params, help=inspect.getdoc(job_type))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["is_help_short"] = "--help" not in args
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        typed = {name: value for name, value in ctx.params.items() if value}
        given = {name: _merged(self.declared[name], value) for name, value in typed.items()}
        options = self.job_type.options_type()(**with_config(self.declared, given))
        inputs = named_inputs(options)
        can_ask = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() and "-" not in inputs
        console = Console(options.quiet, _ask if can_ask else None)
        try:
            checked = CheckedJob(self.job_type, options, console)
            output.check_outputs(checked.outputs, [*inputs, *map(str, checked.read)])
            result = checked.job.run()
            checked.write(result, console)
        except OSError as error:  # click would take any broken pipe for a reader that has left
            raise ResourceError(output.about(error)) from error
        if result.missed_gate:
            raise GateError(result.missed_gate)

    def help_records(self, ctx: click.Context, section: Section) -> list[tuple[str, str]]:
        """List the flags of one section, each with its help."""
        members = (p for p in self.params if self.declared[p.name or ""].section == section)
        return [record for param in members if (record := param.get_help_record(ctx))]

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """For `-h`, fit the everyday options on one screen."""
        if not ctx.meta.get("is_help_short"):
            super().format_help(ctx, formatter)
            return
        summary, *_, example = (self.help or "").split("\n\n")
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(f"{summary}\n\n{example}")
        records = self.help_records(ctx, Section.COMMON)
        with formatter.section("Everyday options"):
            formatter.write_dl([(flag, _first_sentence(text)) for flag, text in records], 20)
        formatter.write_paragraph()
        formatter.write_text(f"`{ctx.command_path} --help` describes every option.")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for section in Section:
            if records := self.help_records(ctx, section):
                with formatter.section(section):
                    formatter.write_dl(records, col_max=24)


def command_of(name: str, jobs: type[Job] | dict[str, type[Job]], summary: str) -> click.Command:
    """Make the command of a job, or the group of a table of them."""
    if not isinstance(jobs, dict):
        return JobCommand(name, jobs)
    commands = [JobCommand(*entry) for entry in jobs.items()]
    example = (commands[0].help or "").split("\n\n")[-1]
    return click.Group(name, commands, help=f"{summary}\n\n{example}")


def named_inputs(options: Options) -> list[str]:
    """List the paths that the options give to be read. A built-in name is not one."""
    found = []
    for name, option in options.declared().items():
        if option.kind.is_read and (value := getattr(options, name)) is not None:
            named = value if isinstance(value, list | tuple) else [value]
            paths = (each for each in named if isinstance(each, str))  # Python may give the data
            found += [each for each in paths if each not in option.kind.words]
    return found


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.)\s", text)[0]


def _parameter(option: Option) -> click.Parameter:
    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
        done, comma, start = typed.rpartition(",")
        words = [CompletionItem(done + comma + w) for w in option.kind.words if w.startswith(start)]
        is_path = option.kind.is_read or option.kind is OUTPUT
        return words or ([CompletionItem(typed, type="file")] if is_path else [])

    shared: dict[str, Any] = {"required": option.is_required, "shell_complete": complete}
    if option.is_argument:
        name = option.kind.name if option.is_repeatable else f"{option.name.upper()}.csv"
        count = -1 if option.is_repeatable else 1
        return click.Argument([option.name], metavar=name, nargs=count, **shared)
    flag = f"--{option.flag}/--no-{option.flag}" if has_opposite(option) else f"--{option.flag}"
    if option.kind is SWITCH:
        return click.Option(
            [flag, option.name], is_flag=True, multiple=True, default=(), help=option.help
        )
    default = option.default if isinstance(option.default, tuple) else (option.default,)
    shown = ",".join(str(each) for each in default if each is not None)
    text = f"{option.help}  [default: {shown}]" if shown else option.help
    return click.Option(
        [flag, option.name], multiple=True, metavar=option.kind.name, help=text, **shared
    )


def _merged(option: Option, typed: Any) -> Any:
    """Give the one value of an option that may have been typed several times."""
    if option.is_argument:
        return typed
    if len(typed) > 1 and option.kind is COLUMNS:
        return [name for each in typed for name in option.parse(each)]
    if all(option.parse(each) == option.parse(typed[0]) for each in typed[1:]):
        return typed[0]
    if option.is_repeatable:
        return list(dict.fromkeys(typed))
    if option.kind is SWITCH:
        raise InputError(f"--{option.flag} and --no-{option.flag} are both given. Keep one.")
    advice = "Keep one: this option takes a single value here."
    if isinstance(option.default, tuple):
        advice = f"For a list, write --{option.flag} {','.join(typed)}."
    raise InputError(f"--{option.flag} is given twice, as {typed[0]!r} and {typed[-1]!r}. {advice}")


def _ask(question: str, answers: Sequence[str]) -> int:
    for line in (question, *(f"  {n}. {answer}" for n, answer in enumerate(answers, start=1))):
        Console().note(line)
    return click.prompt("Answer", 1, type=click.IntRange(1, len(answers)), err=True) - 1
