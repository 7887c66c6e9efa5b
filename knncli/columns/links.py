"""Columns that show rows to be related, though no option names them: repeated IDs and dates."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from knncli.columns import dates, identifiers
from knncli.columns.column import Column, Columns
from knncli.columns.dataset import Dataset, Part
from knncli.columns.encoder import Roles
from knncli.columns.kinds import Context
from knncli.errors import InputError


def with_links(dataset: Dataset, columns: Columns, roles: Roles, context: Context) -> Dataset:
    """Look through the training table. An ID that the user made a feature is not meant as one."""
    free = [column for column in columns if column.index != context.target]
    asked_for = {*roles.features, *roles.categorical}
    ids = [c for c in free if c.index not in asked_for and identifiers.is_repeated_id(c)]
    train = replace(dataset.train, repeated_ids=_texts_of(ids))
    dataset = replace(dataset, train=train, repeated_id_names=tuple(c.name for c in ids))
    # Rows that are sorted by class were gathered one class after another.
    for column in () if context.is_sorted_by_class else filter(dates.is_dates, free):
        for day_first in (False, True):
            if (days := dates.days_in_order(column, day_first)) is not None:
                return replace(dataset, train=replace(train, dates=days), date_name=column.name)
    return dataset


def linked_like(part: Part, columns: Columns, dataset: Dataset) -> Part:
    """Give a test part the same columns, as far as it has them and they can be read."""
    ids = [columns[at] for at in map(columns.named, dataset.repeated_id_names) if at is not None]
    if len(ids) == len(dataset.repeated_id_names):
        part = replace(part, repeated_ids=_texts_of(ids, "test row"))
    if dataset.date_name and (index := columns.named(dataset.date_name)) is not None:
        with suppress(InputError):
            part = replace(
                part, dates=dates.days(columns[index], dates.is_day_first(columns[index]))
            )
    return part


def _texts_of(ids: list[Column], blank: str = "row") -> np.ndarray | None:
    """(rows, IDs) text. A row with no ID is related to no other."""
    if not ids:
        return None
    texts = np.column_stack([column.typed.labels().by_row() for column in ids])
    for column, cells in zip(ids, texts.T, strict=True):
        is_missing = column.typed.texts.where(column.is_missing)
        cells[is_missing] = [f"{blank} {row}" for row in column.table.rows[is_missing]]
    return texts
