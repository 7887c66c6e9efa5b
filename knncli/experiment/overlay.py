"""Draw saved sweeps on one chart, without searching again."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from knncli.errors import InputError
from knncli.evaluation.scores import SCORES, Score
from knncli.report.curves import check_colours, sweep_figure
from knncli.report.formats import Row
from knncli.report.result import Result
from knncli.report.saved import read_sweep
from knncli.spec.jobs import SavedSweepOptions

if TYPE_CHECKING:
    from knncli.plots.style import Chart


@dataclass(frozen=True, repr=False)
class Overlay(Result):
    """This is its own plan and result. The files are read only when it is drawn."""

    spec: SavedSweepOptions

    def __post_init__(self) -> None:
        check_colours(self.spec.colors)

    def check_input(self, path: Path) -> None:
        read_sweep(path)

    def run(self) -> "Overlay":
        return self

    def figure(self) -> "Chart":
        by_file = [(Path(name), read_sweep(Path(name))) for name in self.spec.files]
        score = self._score(by_file[0][1][0])
        for path, rows in by_file:
            if not all(score.column in row for row in rows):
                raise InputError(
                    f"'{path}' has no {score.label} for some or all of its rows, and one chart shows "
                    "one score. Plot the sweeps separately, or name a score that they all have "
                    "with --score."
                )
        sourced = [row | {"source": path.stem} for path, rows in by_file for row in rows]
        return sweep_figure(sourced, score, self.spec)

    def _score(self, row: Row) -> Score:
        name = self.spec.score or row.get("score") or ("accuracy" if "accuracy" in row else "rmse")
        if name not in SCORES:
            raise InputError(f"There is no score {name!r}. Use one of: {', '.join(SCORES)}.")
        return SCORES[name]
