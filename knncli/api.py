"""The Python calls. Each builds the options that its command builds, and runs the same job."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from knncli.cli.flags import CheckedJob, named_inputs
from knncli.cli.output import check_outputs
from knncli.columns.dataset import Dataset
from knncli.commands.audit import AuditJob, AuditOptions
from knncli.commands.clean import Cleaning, CleanJob, CleanOptions
from knncli.commands.config import with_config
from knncli.commands.evaluate import EvaluateJob, EvaluateOptions, Evaluation
from knncli.commands.findings import Audit
from knncli.commands.fit import FitJob, FitOptions, FittedModel
from knncli.commands.graph import Graph, GraphJob, GraphOptions
from knncli.commands.job import load_data
from knncli.commands.predict import Prediction, PredictJob, PredictOptions
from knncli.commands.sweep import Sweep, SweepJob, SweepOptions
from knncli.commands.tune import TuneJob, TuneOptions, Tuning
from knncli.console import Console
from knncli.errors import did_you_mean
from knncli.evaluation.options import QuietOptions
from knncli.io.options import LoadOptions
from knncli.options import Options

Parameters = ParamSpec("Parameters")
JobOptions = TypeVar("JobOptions", bound=Options)
Returned = TypeVar("Returned")


@dataclass(frozen=True, eq=False, kw_only=True)
class QuietLoadOptions(QuietOptions, LoadOptions):
    """What `knncli.load` takes."""


def takes(
    options_type: Callable[Parameters, JobOptions],
) -> Callable[[Callable[[JobOptions], Returned]], Callable[Parameters, Returned]]:
    """Give a function of options their own signature, so that editors complete the keywords."""
    declared = options_type.declared()  # type: ignore[attr-defined]
    keywords = {name: option for name, option in declared.items() if option.in_python}

    def decorate(job: Callable[[JobOptions], Returned]) -> Callable[Parameters, Returned]:
        @wraps(job)
        def call(*data: Any, **given: Any) -> Returned:
            for name in given.keys() - keywords.keys():
                raise TypeError(
                    f"{job.__name__}() has no option {name!r}.{did_you_mean(name, keywords)}"
                )
            return job(options_type(*data, **with_config(keywords, given)))

        parameters = inspect.signature(options_type).parameters.values()
        untyped = [
            each.replace(annotation=each.empty) for each in parameters if each.name in keywords
        ]
        vars(call)["__signature__"] = inspect.signature(job).replace(parameters=untyped)
        listing = (f"        {name}: {option.help}" for name, option in keywords.items())
        call.__doc__ = "\n".join([(job.__doc__ or "").rstrip(), "", "    Args:", *listing])
        return call

    return decorate


@takes(QuietLoadOptions)
def load(options: QuietLoadOptions) -> Dataset:
    """Read a data set, as every command does.

    `data` is a name, a path, a data frame, an `(X, y)` pair or a loaded set. The result has
    `.train.features` (rows, columns), `.train.targets` (rows,), `.test`, `.feature_names` and
    `.classes`, and can be given to any other call.
    """
    return load_data(options, Console(options.quiet))


@takes(SweepOptions)
def sweep(options: SweepOptions) -> Sweep:
    """Score every k from one search, as `knn sweep-k` does. Nothing is written.

    The result has `.table`, `.figure()` and `.best`. A list of data sets gives one table.
    """
    return SweepJob(options, Console(options.quiet)).run()


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Evaluation:
    """Score one setting, as `knn evaluate` does. Nothing is written.

    The result has `.table`, `.predictions` and `.figure()`.
    """
    return EvaluateJob(options, Console(options.quiet)).run()


@takes(TuneOptions)
def tune(options: TuneOptions) -> Tuning:
    """Choose the scale, distance, k and vote, as `knn tune` does. Nothing is written.

    The result has `.settings` to pass to any other call, a fair `.score`, a `.table` of what was
    tried, `.importance`, `.figure()`, the fitted `.model`, and `.toml`, the text of a file for
    `config`.
    """
    return TuneJob(options, Console(options.quiet)).run()


@takes(FitOptions)
def fit(options: FitOptions) -> FittedModel:
    """Fit a model once, as `knn fit` does. Nothing is written.

    The result has `.predict(rows)`, which gives what `predict` does, and `.save(path)`.
    """
    return FitJob(options, Console(options.quiet)).run()


@takes(PredictOptions)
def predict(options: PredictOptions) -> Prediction:
    """Train on `data` and predict the rows of `input`, as `knn predict` does.

    The result's `.table` has a row for each of them, in order. Nothing is written.
    """
    return PredictJob(options, Console(options.quiet)).run()


@takes(AuditOptions)
def audit(options: AuditOptions) -> Audit:
    """Rank candidates for wrong labels, duplicates, leaks and outliers, as `knn audit` does.

    The result has `.table`, `.counts`, `.scores` and `.figure()`. Nothing is written.
    """
    return AuditJob(options, Console(options.quiet)).run()


@takes(CleanOptions)
def clean(options: CleanOptions) -> Cleaning:
    """Drop or relabel an audit's findings in a copy of the data, as `knn clean` does.

    `findings` is a path, a data frame or an audit. The result has the cleaned `.data` and `.test`,
    each a data frame, an array or a pair `(X, y)`. Files are written only if `out` is given.
    """
    if options.out is None and options.test_out is None:
        return CleanJob(options, Console(options.quiet)).run()
    checked = CheckedJob(CleanJob, options, Console(options.quiet))
    check_outputs(checked.outputs, named_inputs(options))
    checked.save(result := checked.job.run())
    assert isinstance(result, Cleaning)
    return result


@takes(GraphOptions)
def graph(options: GraphOptions) -> Graph:
    """List each row's nearest neighbours, as `knn nearest` does. Nothing is written.

    The result has `.table`, with one edge on each row, the sparse `.matrix`, and `.figure()`.
    """
    result = GraphJob(options, Console(options.quiet)).graph()
    result.hold()
    return result
