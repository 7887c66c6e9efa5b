"""The failures that users are told about, each with its exit code."""

from collections.abc import Iterable
from difflib import get_close_matches


class KnnError(Exception):
    """A failure whose message says what went wrong, where, and what to try."""

    exit_code: int


class InputError(KnnError, ValueError):
    """A bad option or bad data."""

    exit_code = 2


class MissingExtraError(KnnError, ImportError):
    """An optional dependency is not installed."""

    exit_code = 2

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra. "
            f'In a clone of knncli, run: pip install ".[{extra}]"'
        )


class GateError(KnnError):
    """The results are complete, but they miss the bar that the user set."""

    exit_code = 3


class ResourceError(KnnError):
    """A download, the disk or the cluster failed."""

    exit_code = 4


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the closest choice, with a leading space; empty if none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    closest = get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[closest[0]]}'?" if closest else ""
