"""Sort a sweep's rows into lines, with the words that tell the lines apart."""

from collections import Counter
from dataclasses import dataclass

from knncli.report import wording
from knncli.report.formats import Row
from knncli.text import counted

_SETTINGS = ("dataset", "split", *wording.MODEL_SETTINGS, "train_rows", "repeats", "k")
_IMAGE_STEPS = {"deskew", "shift", "edges"}


@dataclass(frozen=True)
class Series:
    label: str
    rows: list[Row]  # from left to right


def split_into_series(rows: list[Row], x: str) -> list[Series]:
    """Make a series along the column `x` for each setting in each `source`, in their order."""
    differing = [name for name in _SETTINGS if name != x and not _is_shared(rows, name)]
    unprepared = "raw pixels" if _IMAGE_STEPS & set(differing) else ""
    groups: dict[tuple[str, str, int], list[Row]] = {}
    seen: Counter[tuple[str, str, int]] = Counter()
    for row in rows:
        said = [wording.phrase(name, row[name]) for name in differing if row.get(name)]
        label, source = ", ".join(said) or unprepared, row.get("source", "")
        seen[label, source, row[x]] += 1  # files in two folders can have one name
        groups.setdefault((label, source, seen[label, source, row[x]]), []).append(row)
    uses = Counter(label for label, _, _ in groups)
    series = []
    for (label, source, copy), members in groups.items():
        if uses[label] > 1:
            label = ", ".join(filter(None, (label, source))) + (f" ({copy})" if copy > 1 else "")
        series.append(Series(label, sorted(members, key=lambda row: row[x])))
    return series


def title_of(rows: list[Row], heading: str, x: str) -> list[str]:
    """Give the heading, and under it the settings that every line shares."""
    first = rows[0]
    shared = [name for name in _SETTINGS if name != x and _is_shared(rows, name)]
    if "dataset" in shared:
        shared.remove("dataset")
        heading += f" on {first['dataset']}"
    said = [name for name in shared if wording.is_worth_saying(name, first)]
    settings = [wording.phrase(name, first[name]) for name in said]
    if _is_shared(rows, "total"):
        settings.insert("split" in said, f"{counted(first['total'], 'row')} scored")
    return [heading, " · ".join(settings)]


def _is_shared(rows: list[Row], name: str) -> bool:
    return len({row.get(name) or None for row in rows}) == 1
