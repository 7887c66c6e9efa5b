"""What every result can do. A command writes one; Python hands it to the caller."""

import base64
import html
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from knncli.report.formats import Columns, as_csv, as_json

if TYPE_CHECKING:
    import pandas as pd

    from knncli.plots.style import Chart

CHART_FORMS = ("png", "svg", "pdf")
_LABEL_COLUMN = re.compile(r"truth|prediction|class|label|suggested|\w+_label")


class Result:
    """A subclass gives its columns and its report, and may give a document and a figure."""

    missed_gate: str | None = None
    has_chart = False

    def columns(self) -> Columns:
        """Give the columns of the CSV, by name."""
        raise NotImplementedError

    def classes(self) -> Sequence[str]:
        """Give the labels that the columns may hold."""
        return ()

    def summary(self) -> list[str]:
        """Say in a few lines what came out."""
        return []

    def report(self) -> str:
        """Give the text that the command prints."""
        return "\n".join(self.summary())

    def document(self) -> dict:
        """Give the content of the JSON file."""
        raise NotImplementedError

    def figure(self) -> "Chart":
        """Draw the chart, as a matplotlib figure."""
        raise TypeError("This result has no chart.")

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The rows of the CSV make a data frame."""
        return as_frame(self.columns(), self.classes())

    def render(self, form: str) -> bytes:
        """Give the bytes of one form: "csv", "json", "png", "svg" or "pdf"."""
        if form in CHART_FORMS:
            return self.figure().as_bytes(form)
        return as_json(self.document()) if form == "json" else as_csv(self.columns())

    def chunks(self, form: str) -> Iterable[bytes]:
        """Give the same bytes in pieces. A result that may outgrow memory makes each on request."""
        return [self.render(form)]

    def __repr__(self) -> str:
        return self.report() or repr(self.table)

    def _repr_html_(self) -> str:
        """This is what a notebook shows."""
        parts = [f"<p>{'<br>'.join(map(html.escape, self.summary()))}</p>"]
        if self.has_chart:
            picture = base64.b64encode(self.render("png")).decode()
            parts.append(f'<img src="data:image/png;base64,{picture}" style="max-width:45em">')
        return "".join([*parts, self.table.to_html(max_rows=40, max_cols=30, index=False)])


def as_frame(columns: Columns, classes: Sequence[str]) -> "pd.DataFrame":
    """Make a data frame. Labels that are all whole numbers, or all booleans, get that type."""
    import pandas as pd

    frame = pd.DataFrame(columns)
    truth_values = {"false": False, "true": True}
    typed: dict[str, int] = {}
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes):
        typed = {name: int(name) for name in classes}
    elif sorted(name.lower() for name in classes) == list(truth_values):
        typed = {name: truth_values[name.lower()] for name in classes}
    for name in filter(_LABEL_COLUMN.fullmatch, columns if typed else ()):
        if frame[name].dropna().isin(list(typed)).all():
            frame[name] = frame[name].map(typed)
    return frame
