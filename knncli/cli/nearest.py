"""`knn nearest`."""

import os
from dataclasses import dataclass
from pathlib import Path

from knncli.cli.flags import JobCommand
from knncli.cli.job import Command, Job, out_option
from knncli.cli.paths import csv_path
from knncli.console import Console
from knncli.errors import InputError
from knncli.experiment.graph import plan_graph
from knncli.options import Option
from knncli.report.graph_files import require_parquet
from knncli.spec.audit import GraphOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class NearestCommand(Command, GraphOptions):
    """List each row's nearest neighbours, as a CSV with a line for each neighbour.

    The data needs no labels.

    \b
    Example:
      knn nearest --dataset iris --k 10 --out graph.npz
    """

    out: Option[str | None] = out_option(
        "Save the neighbours in this .csv or .parquet file, or as a sparse matrix in a .npz "
        "file, instead of printing them."
    )

    def plan(self, console: Console) -> Job:
        files = [] if self.out is None or self.out == "-" else [_graph_file(self.out)]
        return Job(plan_graph(self, console), files, None if files else "csv")


def _graph_file(out: str) -> tuple[Path, str]:
    form = os.path.basename(out).rpartition(".")[2].lower() if "." in out else ""
    if form == "parquet":
        require_parquet()
    if form in ("parquet", "npz"):
        return Path(os.path.expanduser(out)), form
    if form in ("npy", "png", "svg", "pdf", "json", "tsv", "xlsx", "gz", "zip"):
        raise InputError(f"Cannot write '{out}': the name must end in .csv, .parquet or .npz.")
    return csv_path(out), "csv"


command = JobCommand("nearest", NearestCommand)
