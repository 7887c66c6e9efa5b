"""The table of commands, and the one place where a failure becomes a message and an exit code."""

import sys
from pkgutil import resolve_name

import click

from knncli import __version__
from knncli.cli import output
from knncli.errors import KnnError, ResourceError, did_you_mean

HELP_FLAGS = ["-h", "--help"]
# A command's module is imported only when it is used. Each entry names a `Job`, a table of jobs
# that make sub-commands, or a plain click command.
COMMANDS = {
    "sweep-k": ("commands.sweep:SweepJob", "Score a range of values of k, and show which is best."),
    "evaluate": ("commands.evaluate:EvaluateJob", "Score one model, and compare it with a simple baseline."),
    "tune": ("commands.tune:TuneJob", "Find the best k, metric, scaling and weights, and save them."),
    "fit": ("commands.fit:FitJob", "Fit a model once, and save it for predict --model."),
    "predict": ("commands.predict:PredictJob", "Train on a data set, and predict new rows."),
    "audit": ("commands.audit:AuditJob", "Find likely wrong labels, duplicates, leaks and outliers."),
    "clean": ("commands.clean:CleanJob", "Drop or relabel an audit's findings, in a copy of the data."),
    "nearest": ("commands.graph:GraphJob", "List each row's nearest neighbours, or save them as a graph."),
    "compare": ("commands.compare:CompareJob", "Test whether one model's predictions are better than another's."),
    "plot": ("commands.plot:PLOTS", "Draw saved sweeps, decision regions, a confusion matrix and more."),
    "run": ("cli.run:run", "Run the experiments that TOML files describe."),
    "fetch": ("cli.datasets:fetch", "Download built-in data sets, or list them."),
}  # fmt: skip


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        place, summary = COMMANDS[cmd_name]
        if isinstance(found := resolve_name(f"knncli.{place}"), click.Command):
            return found
        from knncli.cli.flags import command_of

        return command_of(cmd_name, found, summary)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple:
        # click suggests only the commands that are loaded, and none is.
        is_unknown = args[0] not in COMMANDS and not ctx.resilient_parsing
        if is_unknown and (advice := did_you_mean(args[0], COMMANDS)):
            ctx.fail(f"No such command {args[0]!r}.{advice}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(
    cls=Commands,
    context_settings={"help_option_names": HELP_FLAGS, "max_content_width": 100},
)
@click.version_option(__version__, prog_name="knn")
def knn() -> None:
    """Exact, fast k-nearest-neighbours experiments.

    \b
    Example:
      knn sweep-k --dataset mnist --k 1..20
    """


def run_command(arguments: list[str] | None = None) -> int:
    """Run `knn`, and give its exit code. Without `arguments`, Windows gets `*.csv` expanded."""
    only_asks = {*HELP_FLAGS, "--version"} & set(arguments or sys.argv)
    with output.standard_streams():
        try:
            knn.main(arguments, "knn", standalone_mode=False)
        except SystemExit as leaving:  # how click ends completion, and help into a closed pipe
            return 0 if only_asks else int(leaving.code or 0)
        except click.Abort:
            raise KeyboardInterrupt from None
        except click.ClickException as error:
            output.usage_error(error)
            return error.exit_code
        except KnnError as error:
            output.error(str(error))
            return error.exit_code
        except MemoryError:
            output.error(
                "There is not enough memory. Use fewer rows (--train-rows) or a smaller --k."
            )
            return ResourceError.exit_code
        except OSError as error:
            if only_asks and output.is_closed_pipe(error):
                return 0
            output.error(output.about(error))
            return ResourceError.exit_code
        return 0
