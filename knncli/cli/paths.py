"""From `--out` to the files that a command writes, each with its form."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from knncli.errors import InputError
from knncli.report.result import CHART_FORMS

Files = list[tuple[Path, str]]


def files_of_stem(out: str | None, default_stem: Path, forms: Sequence[str]) -> Files:
    """Name a file for each form. An `out` that ends in a slash is a folder for the default name.

    Where a chart is among the forms, an `out` such as `z.svg` chooses its kind.
    """
    stem, chart = str(default_stem), "png"
    if out is not None:
        stem = os.path.expanduser(out)
        if os.path.basename(stem) in ("", ".", ".."):
            stem = str(Path(stem, default_stem.name))
        elif ending := re.search(r"\.(csv|json|png|svg|pdf)$", stem, re.IGNORECASE):
            stem = stem[: ending.start()]
            chart = ending[1].lower() if ending[1].lower() in CHART_FORMS else chart
    forms = [chart if form == "png" else form for form in forms]
    return [(Path(f"{stem}.{form}"), form) for form in forms]


def csv_path(out: str) -> Path:
    if re.search(r"(^-|[/\\]|\.(gz|bz2|xz|zip|xlsx?|parquet|tsv|json))$", out, re.IGNORECASE):
        raise InputError(
            f"Cannot write a plain CSV file as '{out}'. Give a name that ends in .csv."
        )
    return Path(os.path.expanduser(out))


def chart_file(out: str | None, default_stem: Path) -> tuple[Path, str]:
    """Name a chart's file and its form, which is PNG where `out` has no ending."""
    ending = Path(out or "").suffix[1:]
    if out is None or not ending:
        return files_of_stem(out, default_stem, ["png"])[0]
    if ending.lower() not in CHART_FORMS:
        raise InputError(f"Cannot draw '{out}': the name must end in .png, .svg or .pdf.")
    return Path(os.path.expanduser(out)), ending.lower()
