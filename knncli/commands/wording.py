"""The words that reports and charts share."""

import math
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from knncli.columns.dataset import Dataset
from knncli.evaluation.experiment import Baseline, Experiment, Row
from knncli.evaluation.scores import Score
from knncli.evaluation.splits import OWN_ROWS
from knncli.io.registry import REGISTRY
from knncli.model.giveaways import Giveaway, giveaways
from knncli.model.model import Model, Task
from knncli.model.options import GRID, ModelOptions
from knncli.search.metrics import parse_metric
from knncli.text import counted, printable

OWN_ROWS_WARNING = "Scored on its own training rows, so the score says nothing about new ones."
TUNED_ROWS_WARNING = (
    "The settings of --config were tuned on rows that are scored here, so the score is optimistic."
)
ERROR_DIGITS = 4  # enough to tell one k from the next; files keep more
MODEL_SETTINGS = (*GRID, *(name for name in ModelOptions.declared() if name not in ("k", *GRID)))
_LEARNED = {"weights": "column weights", "full": "linear map", "ridge": "ridge predictions"}
_PHRASES = {
    "split": "{}",
    "k": "k = {}",
    "train_rows": "{:,} training rows",
    "repeats": "mean of {} samples",
    "weights": "{} weights",
    "scale": "{} scaling",
    "pca": "{} principal components",
    "window": "window {:g}",
    "deskew": "deskewed",
    "edges": "edges",
    "patches": "{} patches",
    "rule": "{} rule",
    "shift": "shifted by {} px",
    "vote_tie": "vote ties: {}",
    "distance_tie": "distance ties: {}",
    "class_weights": "{} classes",
}


def title_of(dataset: str) -> str:
    """Spell the name of a data set for a chart."""
    return REGISTRY[dataset].title if dataset in REGISTRY else dataset


def phrase(name: str, value: Any) -> str:
    """Put one setting in words. One with no wording of its own goes by its option's name."""
    if name == "dataset":
        return title_of(value)
    if name == "metric":
        try:
            return parse_metric(value).label
        except ValueError:  # a saved file may have been edited
            return str(value)
    if (name, value) == ("scale", "none"):
        return "unscaled"
    if name == "learn":
        return f"learned {_LEARNED.get(value, value)}"
    plain = name.replace("_", " ")
    return _PHRASES.get(name, plain if value is True else f"{plain}: {{}}").format(value)


def is_worth_saying(name: str, settings: Mapping[str, Any]) -> bool:
    """Settings at their defaults go unsaid, apart from the main three."""
    option, value = ModelOptions.declared().get(name), settings.get(name)
    is_default = option is not None and value == option.default and name not in GRID
    has_no_say = name == "weights" and settings.get("rule", "vote") != "vote"
    return value is not None and not is_default and not has_no_say


def about_models(models: Sequence[Model], leaving_out: Sequence[str] = ()) -> list[str]:
    phrases, settings = [], [vars(model.options) for model in models]
    for name in MODEL_SETTINGS:
        said = [phrase(name, each[name]) for each in settings if is_worth_saying(name, each)]
        if said and name not in leaving_out:
            phrases.append(printable(" / ".join(dict.fromkeys(said))))
    return phrases


def about_rows(data: Dataset) -> str:
    """Describe data, which may have no target."""
    size = f"{counted(len(data.train.rows), 'row')}, {counted(len(data.feature_names), 'feature')}"
    target = f"target: {data.target}" if data.target else "no target"
    return printable(f"{data.name}: {size}; {target}")


def about_data(data: Dataset, task: Task) -> str:
    return f"{about_rows(data)}; task: {task}"


def about_experiments(experiments: Sequence[Experiment]) -> list[str]:
    lines = [about_data(each.data, each.task) for each in experiments]
    for each in experiments:
        scored = counted(len(each.split.positions), "row")
        if each.split.groups is not None:
            scored += f" in {counted(len(set(each.split.groups.tolist())), 'group')}"
        lines.append(f"Split: {each.split.name}, {scored} scored")
    models = [model for each in experiments for model in each.models]
    return [*dict.fromkeys(lines), f"Model: {', '.join(about_models(models))}"]


def about_score(score: Score, row: Row) -> str:
    said = f"{score.label} {figure(row[score.column], score)}"
    if score.name == "accuracy" and "correct" in row and "repeats" not in row:
        said += f" ({row['correct']} of {row['total']})"
    return said


def about_baseline(baseline: Baseline, score: Score) -> str:
    return f"Baseline ({baseline.row['rule']}): {about_score(score, baseline.row)}"


def about_giveaway(giveaway: Giveaway) -> str:
    names = (
        name if set(name).isdisjoint(',"') else '"{}"'.format(name.replace('"', '""'))
        for name in giveaway.columns
    )
    return printable(
        f"{giveaway.reason}. If that is not known at prediction, try "
        f"--ignore {shlex.quote(','.join(names))}"
    )


def cautions(
    baseline: Baseline | None, experiments: Sequence[Experiment], is_tuned_on: bool = False
) -> list[str]:
    """Say what would make a score misleading."""
    lines = [OWN_ROWS_WARNING] if any(each.split.name == OWN_ROWS for each in experiments) else []
    lines += [TUNED_ROWS_WARNING] if is_tuned_on else []
    lines += dict.fromkeys(line for each in experiments for line in each.split.cautions)
    found = (one for each in experiments for one in giveaways(each.data))
    lines += dict.fromkeys(map(about_giveaway, found))
    if baseline and baseline.standing != "better":
        lines.append(
            f"The model is {baseline.standing} than the baseline, which ignores the features."
        )
    return lines


def figure(value: float | None, score: Score | None = None) -> str:
    """Write a score. An error has the target's own scale, so it gets significant digits."""
    if value is None or math.isnan(value):
        return "-"
    if not score or score.bounds != (0, math.inf):
        return f"{value:z.4f}"
    rounded = f"{value:z#.{ERROR_DIGITS}g}"
    return f"{float(rounded):,.0f}" if 1000 <= float(rounded) < 1e12 else rounded


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def k_list(ks: Sequence[int]) -> str:
    """Write rising values as `--k` would take them: 1..4, 6."""
    runs = ([k for _, k in run] for _, run in groupby(enumerate(ks), lambda at: at[1] - at[0]))
    return ", ".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else str(run)[1:-1] for run in runs)


def table(rows: Sequence[Sequence[object]], alignment: str) -> str:
    """Line up cells in columns. `alignment` has "<" or ">" for each."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        room = " " * (width - _width(cell))
        return cell + room if side == "<" else room + cell

    return "\n".join("  ".join(map(padded, row, widths, alignment)).rstrip() for row in cells)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )
