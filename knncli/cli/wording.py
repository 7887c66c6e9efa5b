"""The words that tables and chart titles share."""

from itertools import groupby
from typing import TYPE_CHECKING

from knncli.experiment.settings import Settings
from knncli.text import printable

if TYPE_CHECKING:
    from knncli.data.dataset import Dataset
    from knncli.experiment.sweep import Experiment


def about_data(data: "Dataset") -> str:
    task = f"classify ({len(data.classes):,} classes)" if data.classes else "regress"
    size = f"{len(data.train.rows):,} rows, {len(data.feature_names):,} features"
    return printable(f"{data.name}: {size}; target: {data.target}; task: {task}")


def about_experiment(experiment: "Experiment") -> str:
    data, split = experiment.data, experiment.split
    model = ", ".join(about_model(experiment.settings, bool(data.classes)))
    scored = f"{split.name}, {split.scored_count():,} rows scored"
    return f"{about_data(data)}\nSplit: {scored}\nModel: {model}"


def about_model(settings: Settings, has_classes: bool) -> list[str]:
    phrases = [
        "/".join(metric.name for metric in settings.metric),
        f"{'/'.join(settings.weights)} weights",
        f"scale: {'/'.join(settings.scale)}",
        "deskewed" if settings.deskew else "",
        f"shifted by {settings.shift} px" if settings.shift else "",
        f"vote ties: {settings.vote_tie}" if has_classes else "",
        f"distance ties: {settings.distance_tie}",
    ]
    return list(filter(None, phrases))


def about_score(score: dict) -> str:
    if "accuracy" in score:
        return f"accuracy {score['accuracy']:.4f} ({score['correct']} of {score['total']})"
    return f"RMSE {score['rmse']:.7g}"


def about_baseline(baseline: dict) -> str:
    return f"Baseline ({baseline['rule']}): {about_score(baseline)}"


def figure(value: float | None, layout: str = ".4f") -> str:
    return "-" if value is None else format(value, layout)


def k_list(ks: list[int]) -> str:
    """As `--k` would take it: 1..4, 6."""
    runs = ([k for _, k in run] for _, run in groupby(enumerate(ks), lambda at: at[1] - at[0]))
    return ", ".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else str(run)[1:-1] for run in runs)
