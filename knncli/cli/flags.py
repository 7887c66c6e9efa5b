"""Make a click command from a spec: its flags, its `--help` and its shell completion."""

import inspect
import sys
from collections.abc import Sequence
from typing import Any

import click
from click.shell_completion import CompletionItem

from knncli.cli import output
from knncli.cli.job import Command
from knncli.console import Console
from knncli.errors import GateError, InputError, ResourceError
from knncli.files import recording_reads
from knncli.options import COLUMNS, OUTPUT, SWITCH, Option, Section
from knncli.spec.config import has_opposite, with_config


class JobCommand(click.Command):
    """Click only splits up the command line. The spec parses and checks the values."""

    def __init__(self, name: str, spec_type: type[Command], help: str | None = None) -> None:
        self.spec_type = spec_type
        params = [_parameter(option) for option in spec_type.declared().values()]
        super().__init__(name, params=params, help=help or inspect.getdoc(spec_type))

    def invoke(self, ctx: click.Context) -> None:
        options = self.spec_type.declared()
        given = {name: _merged(options[name], typed) for name, typed in ctx.params.items() if typed}
        spec = self.spec_type(**with_config(options, given))
        can_ask = (
            sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() and "-" not in spec.inputs()
        )
        console = Console(spec.quiet, _ask if can_ask else None)
        try:
            with recording_reads() as read:
                job = spec.plan(console)
            output.check_outputs(job.outputs, [*spec.inputs(), *map(str, read)])
            result = job.plan.run()
            job.write(result, console)
        except OSError as error:  # click would take any broken pipe for a reader that has left
            raise ResourceError(output.about(error)) from error
        if result.missed_gate:
            raise GateError(result.missed_gate)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {name: option.section for name, option in self.spec_type.declared().items()}
        flags = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        for section in Section:
            members = (p for p in flags if sections.get(p.name or "", Section.COMMON) == section)
            if records := [record for p in members if (record := p.get_help_record(ctx))]:
                with formatter.section(section):
                    formatter.write_dl(records, col_max=24)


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
