"""The Python calls. Each builds the spec that its command builds, and runs the same plan."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from knncli.columns.dataset import Dataset
from knncli.console import Console
from knncli.errors import did_you_mean
from knncli.experiment.audit import plan_audit
from knncli.experiment.evaluate import plan_evaluation
from knncli.experiment.graph import plan_graph
from knncli.experiment.planning import load_data
from knncli.experiment.predict import plan_prediction
from knncli.experiment.sweep import plan_sweep
from knncli.experiment.tune.plan import plan_tuning
from knncli.options import Options
from knncli.report.audit import Audit
from knncli.report.evaluation import Evaluation
from knncli.report.graph import Graph
from knncli.report.prediction import Prediction
from knncli.report.sweep import SweepResult
from knncli.report.tuning import Tuning
from knncli.spec.audit import AuditOptions, GraphOptions
from knncli.spec.config import with_config
from knncli.spec.jobs import EvaluateOptions, LoadJobOptions, PredictOptions, SweepOptions
from knncli.spec.tune import TuneOptions

Parameters = ParamSpec("Parameters")
JobOptions = TypeVar("JobOptions", bound=Options)
Returned = TypeVar("Returned")


def takes(
    spec_type: Callable[Parameters, JobOptions],
) -> Callable[[Callable[[JobOptions], Returned]], Callable[Parameters, Returned]]:
    """Give a function of a spec the spec's own signature, so that editors complete the options."""
    options = spec_type.declared()  # type: ignore[attr-defined]

    def decorate(job: Callable[[JobOptions], Returned]) -> Callable[Parameters, Returned]:
        @wraps(job)
        def call(*data: Any, **given: Any) -> Returned:
            for name in given.keys() - options.keys():
                raise TypeError(
                    f"{job.__name__}() has no option {name!r}.{did_you_mean(name, options)}"
                )
            return job(spec_type(*data, **with_config(options, given)))

        parameters = inspect.signature(spec_type).parameters.values()
        untyped = [
            each.replace(annotation=each.empty) for each in parameters if each.name in options
        ]
        vars(call)["__signature__"] = inspect.signature(job).replace(parameters=untyped)
        listing = (f"        {name}: {option.help}" for name, option in options.items())
        call.__doc__ = "\n".join([(job.__doc__ or "").rstrip(), "", "    Args:", *listing])
        return call

    return decorate


@takes(LoadJobOptions)
def load(spec: LoadJobOptions) -> Dataset:
    """Read a data set, as every command does.

    `data` is a name, a path, a data frame, an `(X, y)` pair or a loaded set. The result has
    `.train.features` (rows, columns), `.train.targets` (rows,), `.test`, `.feature_names` and
    `.classes`, and can be given to any other call.
    """
    return load_data(spec, Console(spec.quiet))


@takes(SweepOptions)
def sweep(spec: SweepOptions) -> SweepResult:
    """Score every k from one search, as `knn sweep-k` does. Nothing is written.

    The result has `.table`, `.figure()` and `.best`. A list of data sets gives one table.
    """
    return plan_sweep(spec, Console(spec.quiet)).run()


@takes(EvaluateOptions)
def evaluate(spec: EvaluateOptions) -> Evaluation:
    """Score one setting, as `knn evaluate` does. Nothing is written.

    The result has `.table`, `.predictions` and `.figure()`.
    """
    return plan_evaluation(spec, Console(spec.quiet)).run()


@takes(TuneOptions)
def tune(spec: TuneOptions) -> Tuning:
    """Choose the scale, distance, k and vote, as `knn tune` does. Nothing is written.

    The result has `.settings` to pass to any other call, a fair `.score`, a `.table` of what was
    tried, `.importance`, `.figure()`, and `.toml`, the text of a file for `config`.
    """
    return plan_tuning(spec, Console(spec.quiet)).run()


@takes(PredictOptions)
def predict(spec: PredictOptions) -> Prediction:
    """Train on `data` and predict the rows of `input`, as `knn predict` does.

    The result's `.table` has a row for each of them, in order. Nothing is written.
    """
    return plan_prediction(spec, Console(spec.quiet)).run()


@takes(AuditOptions)
def audit(spec: AuditOptions) -> Audit:
    """Rank candidates for wrong labels, duplicates, leaks and outliers, as `knn audit` does.

    The result has `.table`, `.counts`, `.scores` and `.figure()`. Nothing is written.
    """
    return plan_audit(spec, Console(spec.quiet)).run()


@takes(GraphOptions)
def graph(spec: GraphOptions) -> Graph:
    """List each row's nearest neighbours, as `knn nearest` does. Nothing is written.

    The result has `.table`, with one edge on each row, the sparse `.matrix`, and `.figure()`.
    """
    result = plan_graph(spec, Console(spec.quiet)).run()
    result.hold()
    return result
