"""What users may say about an experiment. Field names are the command's option names."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from knncli.search.metrics import L2, Metric

SCALES = ("none", "standard", "minmax")
LEAVE_ONE_OUT = "loo"


@dataclass(frozen=True)
class Settings:
    """All that decides the result, apart from the data."""

    k: tuple[int, ...] | None = None  # None is 1..20, as far as the training rows allow
    metric: tuple[Metric, ...] = (L2,)
    weights: tuple[str, ...] = ("uniform",)
    scale: tuple[str, ...] = ("none",)
    vote_tie: str = "nearest"
    distance_tie: str = "share"
    deskew: bool = False
    shift: int = 0
    folds: int | str | None = None
    test_size: float | None = None
    seed: int = 0


@dataclass(frozen=True)
class Machinery:
    """All that changes only the time, and what is shown meanwhile."""

    search: str = "auto"
    threads: int | None = None
    batch_size: int | None = None
    scheduler: str | None = None
    note: Callable[[str], None] = lambda line: None
    progress: Callable[[int], AbstractContextManager] = lambda total: nullcontext()
    """Opens a bar for so many queries, and gives the function that advances it."""
