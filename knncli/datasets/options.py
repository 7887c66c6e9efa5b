"""What users may say about their data. Field names are the command's option names."""

from collections.abc import Callable
from dataclasses import dataclass

Note = Callable[[str], None]
"""Receives one line for each decision that was made on the user's behalf."""


@dataclass(frozen=True)
class DataOptions:
    dataset: str  # a registry name, a path, or "-" for standard input
    test: str | None = None
    target: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    group: str | None = None
    task: str | None = None  # "classify" or "regress"
    image_shape: tuple[int, int] | None = None
    train_rows: slice | None = None
    test_rows: slice | None = None
    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    input: str | None = None  # the rows that `predict` is asked about
    keep: tuple[str, ...] = ()
