"""`knn evaluate`."""

from typing import TYPE_CHECKING, Any

import click

from knncli.cli import options, terminal, values, wording
from knncli.cli.job import Job, JobCommand, Outcome, csv_path, result_paths
from knncli.errors import InputError
from knncli.spec.data import LoadSpec

if TYPE_CHECKING:
    from knncli.experiment.evaluate import Evaluation
    from knncli.experiment.sweep import Experiment

MOST_PRINTED_CLASSES = 20

evaluation_options = options.together(
    options.data,
    options.model(
        "One k, or several (1..20) to choose from by leave-one-out on the training rows."
    ),
    options.images,
    options.split,
    options.quiet,
    options.speed,
)


def planned(given: dict[str, Any]) -> tuple["Experiment", LoadSpec]:
    from knncli.experiment.evaluate import plan_evaluation

    data, data_options, settings, machinery = options.load_data(given)
    return plan_evaluation(data, settings, machinery), data_options


@click.command(cls=JobCommand)
@evaluation_options
@options.out("Write PATH.csv and PATH.json.")
@options.option(
    options.REPORT,
    "--predictions",
    values.OUTPUT,
    "Write each scored row's prediction to this CSV, for `knn compare`.",
)
@options.option(
    options.REPORT,
    "--min-accuracy",
    values.number(lambda x: 0 <= x <= 1, "a share from 0 to 1, such as 0.97"),
    "Exit with 3 if the accuracy is lower.",
)
@options.option(
    options.REPORT,
    "--max-rmse",
    values.number(lambda x: x >= 0, "a number from 0 up"),
    "Exit with 3 if the RMSE is higher.",
)
@options.json
def evaluate(**given: Any) -> Job:
    """Score one setting, with its interval, a trivial baseline and scores for each class.

    \b
    Example:
      knn evaluate --dataset wine --k 1..20 --scale standard --min-accuracy 0.9
    """
    from knncli.experiment import results
    from knncli.experiment.evaluate import prediction_columns, run_evaluation

    experiment, data_options = planned(given)
    data = experiment.data
    gate, other = ("min_accuracy", "max_rmse") if data.classes else ("max_rmse", "min_accuracy")
    if given[other] is not None:
        task = "classification" if data.classes else "regression"
        problem = f"--{other} cannot apply: the task is {task}. Use --{gate}, or set --task."
        raise InputError(problem.replace("_", "-"))
    record, paths = {}, {}
    if given["out"] or given["json"]:
        record = results.provenance(data, data_options, experiment.settings)
    if given["out"]:
        stem = results.default_stem("evaluate", data_options, record, False)
        paths = result_paths(given["out"], stem, ["csv", "json"])
    if given["predictions"]:
        paths["predictions"] = csv_path(given["predictions"])

    def work() -> Outcome:
        evaluation = run_evaluation(experiment)
        makers = {
            "csv": lambda: results.csv_of_rows([evaluation.row]),
            "json": lambda: results.json_of(
                {"rows": [evaluation.row]} | evaluation.details | record
            ),
            "predictions": lambda: results.csv_of_columns(
                prediction_columns(experiment, evaluation)
            ),
        }
        return Outcome(
            makers["json"]() if given["json"] else _report(experiment, evaluation),
            {path: makers[kind] for kind, path in paths.items()},
            _missed_gate(evaluation.row, given["min_accuracy"], given["max_rmse"]),
        )

    return Job(list(paths.values()), work)


def _missed_gate(row: dict, least: float | None, most: float | None) -> str | None:
    """A bar that was copied from a result file is met, so the score as written counts too."""
    from knncli.experiment.results import as_written

    name = "accuracy" if "accuracy" in row else "rmse"
    exact, written = row[name], as_written(row[name])
    if least is not None and max(exact, written) < least:
        return f"The accuracy, {written}, is below --min-accuracy {least}."
    if most is not None and min(exact, written) > most:
        return f"The RMSE, {written}, is above --max-rmse {most}."
    return None


def _report(experiment: "Experiment", evaluation: "Evaluation") -> str:
    row, details, classes = evaluation.row, evaluation.details, experiment.data.classes
    lines = [wording.about_experiment(experiment), "", f"k: {row['k']}"]
    if chosen := details.get("chosen_k_by_fold"):
        among = wording.k_list(list(experiment.ks))
        lines[-1] = f"chosen_k: {row['k']}, from {among}, on the training rows alone"
        if len(set(chosen)) > 1:
            lines[-1] += f" (the commonest; folds chose {wording.k_list(sorted(set(chosen)))})"
    score = wording.about_score(row)
    low, high = details.get("rmse_interval") or (row["ci_low"], row["ci_high"])
    layout = ".4f" if classes else ".4g"
    lines.append(f"{score[0].upper()}{score[1:]}, 95% interval {low:{layout}} to {high:{layout}}")
    if classes:
        lines.append(f"Balanced accuracy {details['balanced_accuracy']:.4f}")
    else:
        lines.append(f"MAE {row['mae']:.7g}, R2 {wording.figure(row['r2'], '.6f')}")
    lines.append(wording.about_baseline(details["baseline"]))
    if classes:
        lines.append(f"Predictions decided by a tied vote: {details['tied_votes']}")
    lines.append(f"Predictions with a tie at the k-th distance: {details['tied_distances']}")
    lines.append(f"Test rows with an identical training row: {details['identical_rows']}")
    if classes:
        lines += ["", _class_table(details)]
    return "\n".join(lines)


def _class_table(details: dict) -> str:
    entries = details["per_class"]
    lines = [["class", "rows", "precision", "recall"]] + [
        [entry["class"], entry["rows"], *map(wording.figure, (entry["precision"], entry["recall"]))]
        for entry in entries
    ]
    text = terminal.table(lines, "<>>>")
    if len(entries) > MOST_PRINTED_CLASSES:
        return text
    names = [entry["class"] for entry in entries]
    counts = [
        ["", *names],
        *([n, *row] for n, row in zip(names, details["confusion"], strict=True)),
    ]
    confusion = terminal.table(counts, "<" + ">" * len(names))
    return f"{text}\n\nConfusion (true class in rows, predicted in columns)\n{confusion}"
