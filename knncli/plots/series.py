"""A sweep's rows, sorted into lines, with the words that tell the lines apart."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]

_SETTINGS = (
    *("dataset", "split", "metric", "weights", "scale"),
    *("deskew", "shift", "vote_tie", "distance_tie"),
)
_WORDING = {
    "weights": "{} weights",
    "scale": "{} scaling",
    "deskew": "deskewed",
    "shift": "shifted by {} px",
    "vote_tie": "vote ties: {}",
    "distance_tie": "distance ties: {}",
}


@dataclass(frozen=True)
class Series:
    label: str
    rows: list[Row]  # by rising k


def split_into_series(rows: list[Row]) -> list[Series]:
    """One series for each combination of settings in each source, in order of first appearance."""
    differing = [name for name in _SETTINGS if not _is_shared(rows, name)]
    unprepared = "raw pixels" if {"deskew", "shift"} & set(differing) else ""
    groups: dict[tuple[str, str, int], list[Row]] = {}
    seen: Counter[tuple[str, str, int]] = Counter()
    for row in rows:
        label = ", ".join(_phrases(row, differing)) or unprepared
        source = row.get("source", "")
        seen[label, source, row["k"]] += 1  # files in two folders can have one name
        groups.setdefault((label, source, seen[label, source, row["k"]]), []).append(row)
    uses = Counter(label for label, _, _ in groups)
    series = []
    for (label, source, copy), members in groups.items():
        if uses[label] > 1:
            label = ", ".join(filter(None, (label, source))) + (f" ({copy})" if copy > 1 else "")
        series.append(Series(label, sorted(members, key=lambda row: row["k"])))
    return series


def title_of(rows: list[Row], score: str) -> str:
    """The heading, and under it the settings that every line shares."""
    shared = [name for name in _SETTINGS if _is_shared(rows, name)]
    heading = f"{score} against k"
    if "dataset" in shared:
        shared.remove("dataset")
        heading += f" on {rows[0]['dataset']}".replace("\n", r"\n")
    settings = _phrases(rows[0], shared)
    if _is_shared(rows, "total"):
        settings.insert("split" in shared, f"{rows[0]['total']:,} rows scored")
    return f"{heading}\n{' · '.join(settings)}"


def _is_shared(rows: list[Row], name: str) -> bool:
    return len({row.get(name) or None for row in rows}) == 1


def _phrases(row: Row, names: list[str]) -> list[str]:
    """Settings that are off or absent go unsaid."""
    return [_phrase(name, row[name]) for name in names if row.get(name)]


def _phrase(name: str, value: Any) -> str:
    if name == "metric":
        return {"linf": "L∞", "idm": "IDM", "cosine": "cosine"}.get(value, value.capitalize())
    if (name, value) == ("scale", "none"):
        return "unscaled"
    return _WORDING.get(name, "{}").format(value)
