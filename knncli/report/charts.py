"""The table of an evaluation's charts. Each entry is a `knn plot` command and a `figure(name)`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from knncli.errors import InputError
from knncli.model.images import require_images
from knncli.plots.rows import Example, RowLabels
from knncli.report import wording

if TYPE_CHECKING:
    from knncli.experiment.experiment import Experiment
    from knncli.plots.style import Chart
    from knncli.report.evaluation import Evaluation

MOST_CONFUSION_CLASSES = 1000
MOST_MISTAKES = 60


@dataclass(frozen=True)
class EvaluationChart:
    """This is one chart.

    Args:
        help, example: What `knn plot NAME --help` says, and the options of its example.
        check: It raises `InputError`, before any search, if the chart does not suit the data.
    """

    help: str
    example: str
    check: Callable[["Experiment"], None]
    draw: Callable[["Evaluation"], "Chart"]


def title_of(evaluation: "Evaluation", heading: str) -> list[str]:
    """Give the heading with the score, and under it the settings."""
    experiment, row = evaluation.plan.experiment, evaluation.row
    score = wording.about_score(experiment.scores[0], row)
    settings = [row["split"], f"k = {row['k']}", *wording.about_models(experiment.models)]
    return [f"{heading} on {experiment.data.name}: {score}", " · ".join(settings)]


def _check_confusion(experiment: "Experiment") -> None:
    _require_classes(experiment, "confusion")
    if (count := len(experiment.task.classes)) > MOST_CONFUSION_CLASSES:
        raise InputError(
            f"{count:,} classes are too many for a confusion matrix (the limit is "
            f"{MOST_CONFUSION_CLASSES:,}). `knn evaluate` scores each class."
        )


def _confusion(evaluation: "Evaluation") -> "Chart":
    from knncli.plots.evaluation import draw_confusion

    return draw_confusion(
        evaluation.found.confusion(),
        classes=evaluation.classes(),
        title=title_of(evaluation, "Confusion matrix"),
        cautions=evaluation.cautions(),
    )


def _check_mistakes(experiment: "Experiment") -> None:
    require_images(experiment.data, "plot mistakes")
    _require_classes(experiment, "mistakes")


def _mistakes(evaluation: "Evaluation") -> "Chart":
    from knncli.plots.neighbours import draw_mistakes

    experiment, found = evaluation.plan.experiment, evaluation.found
    rows = RowLabels(experiment.data, experiment.data.test)
    title = title_of(evaluation, "Misread images")
    wrong = np.flatnonzero(~found.is_right)
    if len(wrong) > MOST_MISTAKES:
        title[-1] += f" · the first {MOST_MISTAKES} of {len(wrong):,} mistakes"
    wrong = wrong[np.argsort(evaluation.positions[wrong])[:MOST_MISTAKES]]
    neighbours = evaluation.neighbours[wrong]
    if neighbours.shape[1] < evaluation.row["k"]:
        title[-1] += f" · the nearest {neighbours.shape[1]} voters shown"
    positions = evaluation.positions[wrong] + rows.trained * (experiment.split.part == "test")
    predicted = map(rows.target_text, found.predicted[wrong])
    examples = list(map(Example, predicted, positions, neighbours.tolist()))
    return draw_mistakes(rows, examples, title, evaluation.cautions())


def _check_fit(experiment: "Experiment") -> None:
    if experiment.task.classes:
        raise InputError(
            f"plot fit is for regression, and {experiment.data.target!r} holds classes. "
            "Use plot confusion, or pass --task regress."
        )


def _fit(evaluation: "Evaluation") -> "Chart":
    from knncli.plots.evaluation import draw_curve, draw_predicted

    experiment, found, cautions = (
        evaluation.plan.experiment,
        evaluation.found,
        evaluation.cautions(),
    )
    data = experiment.data
    if evaluation.find_curve is None:
        title = title_of(evaluation, "Predicted against true")
        return draw_predicted(found.truths, found.predicted, data.target, title, cautions)
    scored = experiment.split.scored.features[evaluation.positions, 0]
    points = {"scored rows": np.stack([scored, found.truths])}
    if len(trained := experiment.split.untested):
        rows = np.stack([data.train.features[trained, 0], data.train.targets[trained]])
        points = {"training rows": rows} | points
    names = data.feature_names[0], data.target
    return draw_curve(evaluation.find_curve(), points, names, title_of(evaluation, "Fit"), cautions)


def _require_classes(experiment: "Experiment", chart: str) -> None:
    if not experiment.task.classes:
        target = experiment.data.target
        raise InputError(
            f"plot {chart} needs classes, and {target!r} is a regression target. Use plot fit, "
            "or pass --task classify."
        )


CHARTS = {
    "confusion": EvaluationChart(
        "Draw the confusion matrix of one model.",
        "--dataset penguins",
        _check_confusion,
        _confusion,
    ),
    "mistakes": EvaluationChart(
        "Draw misclassified images beside their neighbours.\n\nThe chart shows the first "
        f"{MOST_MISTAKES} mistakes.",
        "--dataset mnist --k 3 --test-rows 1000",
        _check_mistakes,
        _mistakes,
    ),
    "fit": EvaluationChart(
        "Draw how well a regression fits.\n\nThe chart shows predicted against true values or, "
        "if there is only one feature, the fitted curve.",
        "--dataset auto-mpg --features weight --k 15",
        _check_fit,
        _fit,
    ),
}
