"""The table of an evaluation's charts. Each entry is a `knn plot` command and a `figure(name)`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from knncli.columns.dataset import Queries
from knncli.commands import wording
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation.experiment import Experiment, Row
from knncli.evaluation.options import SpeedOptions
from knncli.evaluation.runner import open_runner
from knncli.evaluation.splits import Fold
from knncli.model.images import require_images
from knncli.model.predictions import LabelledPredictions
from knncli.plots.rows import Example, RowLabels

if TYPE_CHECKING:
    from knncli.plots.style import Chart

MOST_CONFUSION_CLASSES = 1000
MOST_MISTAKES = {"images": 60, "series": 24, "texts": 12}
VOTERS_OF_A_TEXT = 3  # that are shown
CURVE_POINTS = 600


class ChartData(NamedTuple):
    """What a chart is drawn from. The arrays follow the tested rows, fold after fold.

    Args:
        row: The evaluation's one row of results.
        neighbours: (rows, a few) the nearest voters, as places in the training part.
        cautions: Lines about what would make the score misleading.
    """

    experiment: Experiment
    found: LabelledPredictions
    row: Row
    neighbours: np.ndarray
    cautions: list[str]
    threads: int | None

    def title(self, heading: str) -> list[str]:
        """Give the heading with the score, and under it the settings."""
        experiment, row = self.experiment, self.row
        score = wording.about_score(experiment.scores[0], row)
        settings = [row["split"], f"k = {row['k']}", *wording.about_models(experiment.models)]
        name = wording.title_of(experiment.data.name)
        return [f"{heading} on {name}: {score}", " · ".join(settings)]


class EvaluationChart(NamedTuple):
    """One chart.

    Args:
        help, example: What `knn plot NAME --help` says, and the options of its example.
        check: Raises `InputError`, before any search, if the chart does not suit the data.
    """

    help: str
    example: str
    check: Callable[[Experiment], None]
    draw: Callable[[ChartData], "Chart"]


def _check_confusion(experiment: Experiment) -> None:
    _require_classes(experiment, "confusion")
    if (count := len(experiment.task.classes)) > MOST_CONFUSION_CLASSES:
        raise InputError(
            f"{count:,} classes are too many for a confusion matrix (the limit is "
            f"{MOST_CONFUSION_CLASSES:,}). `knn evaluate` scores each class."
        )


def _confusion(shown: ChartData) -> "Chart":
    from knncli.plots.evaluation import draw_confusion

    return draw_confusion(
        shown.found.confusion(),
        classes=shown.experiment.task.classes,
        title=shown.title("Confusion matrix"),
        cautions=shown.cautions,
    )


def _check_mistakes(experiment: Experiment) -> None:
    if not (experiment.data.is_series or experiment.data.texts):
        require_images(experiment.data, "plot mistakes", "texts, series and images")
    _require_classes(experiment, "mistakes")


def _mistakes(shown: ChartData) -> "Chart":
    from knncli.plots.neighbours import draw_mistakes

    split, found = shown.experiment.split, shown.found
    noun = "images" if split.data.image_shape else "texts" if split.data.texts else "series"
    neighbours = shown.neighbours[:, :VOTERS_OF_A_TEXT] if noun == "texts" else shown.neighbours
    title, order = shown.title(f"Misread {noun}"), np.argsort(split.positions)
    wrong = order[~found.is_right[order]]
    if len(wrong) > (most := MOST_MISTAKES[noun]):
        # In rows that are sorted by class, the first mistakes would all be of one class.
        is_sorted = np.count_nonzero(np.diff(found.truths[order])) < found.classes
        title[-1] += f" · {'' if is_sorted else 'the first '}{most} of {len(wrong):,} mistakes"
        wrong = wrong[np.arange(most) * (len(wrong) if is_sorted else most) // most]
    if neighbours.shape[1] < shown.row["k"]:
        title[-1] += f" · the nearest {neighbours.shape[1]} voters shown"
    rows = RowLabels(split.data, split.data.test if split.part == "test" else None)
    positions = split.positions + (rows.trained if split.part == "test" else 0)
    examples = [
        Example(rows.target_text(found.predicted[at]), positions[at], neighbours[at].tolist())
        for at in wrong
    ]
    return draw_mistakes(rows, examples, title, shown.cautions)


def _check_fit(experiment: Experiment) -> None:
    if experiment.task.classes:
        raise InputError(
            f"plot fit is for regression, and {experiment.data.target!r} holds classes. "
            "Use plot confusion, or pass --task regress."
        )


def _fit(shown: ChartData) -> "Chart":
    from knncli.plots.evaluation import draw_curve, draw_predicted

    split, data, found = shown.experiment.split, shown.experiment.data, shown.found
    if len(data.feature_names) > 1 or data.categories:
        title = shown.title("Predicted against true")
        return draw_predicted(found.truths, found.predicted, data.target, title, shown.cautions)
    points = {"scored rows": np.stack([split.scored.features[split.positions, 0], found.truths])}
    if len(trained := split.untested):
        rows = np.stack([data.train.features[trained, 0], data.train.targets[trained]])
        points = {"training rows": rows} | points
    names = data.feature_names[0], data.target
    return draw_curve(_fitted_curve(shown), points, names, shown.title("Fit"), shown.cautions)


def _fitted_curve(shown: ChartData) -> np.ndarray:
    """Give the (2, points) line that a regression on one number fits."""
    experiment, data = shown.experiment, shown.experiment.data
    along = np.linspace(0, 1, CURVE_POINTS)
    xs = np.nanmin(data.train.features) * (1 - along) + np.nanmax(data.train.features) * along
    grid = replace(data, queries=Queries(xs[:, None]))
    fold = Fold(experiment.split.typical_training_rows(), part="queries")
    with open_runner(SpeedOptions(threads=shown.threads), Console(quiet=True), len(xs)) as runner:
        predictions = runner.predict_once(grid, fold, experiment.models[0], shown.row["k"])
    data.check_unchanged()
    return np.stack([xs, predictions.predicted])


def _require_classes(experiment: Experiment, chart: str) -> None:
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
        "Draw misclassified images, texts or series beside their neighbours.\n\nThe chart shows "
        "the first {images} images, {texts} texts or, with --metric dtw, {series} series. If the "
        "rows are sorted by class, it takes them evenly from all the mistakes.".format(
            **MOST_MISTAKES
        ),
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
