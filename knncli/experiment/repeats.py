"""Average the scores of several draws of a sample. The draws score the same rows, so none pool."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from knncli.evaluation.scores import SCORES, Score
from knncli.evaluation.stats import t_quantile
from knncli.model.exact import mean, root_mean_square
from knncli.report.formats import Row


def mean_of_repeats(
    draws: Iterable[Iterable[tuple[Row, np.ndarray]]], scores: Sequence[Score]
) -> Iterator[tuple[Row, np.ndarray]]:
    """Average each setting's columns and (rows,) terms over the draws, holding one at a time."""
    rows: defaultdict[int, list[Row]] = defaultdict(list)
    sums: dict[int, np.ndarray] = {}
    for draw in draws:
        for setting, (row, terms) in enumerate(draw):
            rows[setting].append(row)
            sums[setting] = sums[setting] + terms.astype(float) if setting in sums else terms
    for setting, repeats in rows.items():
        if len(repeats) == 1:
            yield repeats[0], sums[setting]
        else:
            yield _mean_row(repeats, scores), sums.pop(setting) / len(repeats)


def _mean_row(rows: Sequence[Row], scores: Sequence[Score]) -> Row:
    """Average the columns, and add each score's deviation.

    An interval covers the luck of the scored rows. It is widened by that of the draws.
    """
    by_column = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
    columns: Row = {name: _mean(values) for name, values in by_column.items()}
    columns["total"] = rows[0]["total"]
    for score in SCORES.values():
        low, high = score.interval_columns
        if score in scores or low in columns:
            middle = columns[score.column]
            deviation = root_mean_square(by_column[score.column] - middle)
            deviation *= math.sqrt(len(rows) / (len(rows) - 1))
            columns[f"{score.column}_sd"] = deviation
        if low in columns:
            half = t_quantile(len(rows) - 1) * deviation / math.sqrt(len(rows))
            columns[low] = max(middle - math.hypot(middle - columns[low], half), score.bounds[0])
            columns[high] = min(middle + math.hypot(columns[high] - middle, half), score.bounds[1])
    return columns | {"repeats": len(rows)}


def _mean(values: np.ndarray) -> float:
    """Average (draws,) values. An interval that rests on one row or group has an infinite end."""
    return mean(values) if np.isfinite(values).all() else float(values.mean())
