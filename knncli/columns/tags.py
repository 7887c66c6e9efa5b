"""The columns of `--group`, `--time` and `--id` describe rows, and are never features."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from knncli.columns import dates
from knncli.columns.column import Column
from knncli.columns.dataset import Part
from knncli.columns.schema import Schema
from knncli.columns.table import Table
from knncli.errors import InputError


def learn(table: Table, tags: dict[str, int], schema: Schema) -> Schema:
    time = tags.get("--time")
    if time is not None and dates.is_dates(table.columns[time]):
        schema = replace(
            schema, dates=schema.dates | {time: dates.is_day_first(table.columns[time])}
        )
    return replace(schema, tags=tags)


def tagged(part: Part, table: Table, places: Mapping[int, int], schema: Schema) -> Part:
    """Give the part its groups, times and IDs, as far as its table has those columns."""
    found = {option: places[index] for option, index in schema.tags.items() if index in places}
    table = table.with_text(found.get(option) for option in ("--group", "--id"))
    if "--group" in found:
        column = table.columns[found["--group"]]
        _refuse_gaps(column, column.labels.where(lambda label: not label), "--group")
        names = tuple(sorted(column.labels.values))  # the order of rows must not decide the folds
        part = replace(part, groups=column.labels.coded_as(names), group_names=names)
    if "--time" in found:
        part = replace(part, times=_times(table.columns[found["--time"]], schema))
    if "--id" in found:
        part = replace(part, ids=table.columns[found["--id"]].texts.by_row())
    return part


def _times(column: Column, schema: Schema) -> np.ndarray:
    if (index := schema.tags["--time"]) in schema.dates:
        times = dates.days(column, dates.is_day_first(column, schema.dates[index]))
    elif column.parsed is not None and column.parsed.dtype.kind == "i":
        return column.parsed.astype(np.int64)  # float64 would round a count of nanoseconds
    else:
        times = np.array(
            column.checked_numbers("--time needs numbers, or dates such as 2024-01-31.")
        )
    _refuse_gaps(column, np.isnan(times), "--time")
    return times


def _refuse_gaps(column: Column, is_gap: np.ndarray, option: str) -> None:
    if is_gap.any():
        raise InputError(f"{column.first(is_gap)[0]} is blank. {option} needs a value on each row.")
