"""`knn predict`."""

from typing import Any

import click

from knncli.cli import options, values, wording
from knncli.cli.job import Job, JobCommand, Outcome, csv_path


@click.command(cls=JobCommand)
@options.data
@options.option(
    options.COMMON,
    "--input",
    values.INPUT,
    "The rows to predict; columns are matched by name.",
    required=True,
)
@options.model("One k, or several (1..20) to choose from by leave-one-out on the training rows.")
@options.out("Write the CSV here instead of printing it.")
@options.option(options.REPORT, "--proba", None, "Add each class's share of the vote.")
@options.option(
    options.REPORT, "--explain", None, "Add the neighbours' rows (from 0), labels and distances."
)
@options.option(options.REPORT, "--keep", options.NAMES, "Carry these input columns through.")
@options.together(options.images, options.folding, options.json, options.quiet, options.speed)
def predict(**given: Any) -> Job:
    """Train on a data set and predict new rows, as a CSV with one row for each, in order.

    \b
    Example:
      knn predict --dataset iris --input new-flowers.csv --proba --explain
    """
    from knncli.experiment import results
    from knncli.experiment.predict import check_prediction, run_prediction

    data, data_options, settings, machinery = options.load_data(given)
    machinery.note(wording.about_data(data))
    check_prediction(data, settings, machinery, given["proba"])
    paths = [] if given["out"] in (None, "-") else [csv_path(given["out"])]

    def work() -> Outcome:
        columns = run_prediction(
            data, settings, machinery, proba=given["proba"], explain=given["explain"]
        )
        table = results.csv_of_columns(columns)
        shown = b"" if paths else table
        if given["json"]:
            rows = [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
            shown = results.json_of(
                {"rows": rows} | results.provenance(data, data_options, settings)
            )
        return Outcome(shown, dict.fromkeys(paths, lambda: table))

    return Job(paths, work)
