"""The failures that users are told about, each with its exit code."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches
from pathlib import PurePath

CLOSE_SPELLING = 0.75  # one wrong letter in four


class KnnError(Exception):
    """The message says what went wrong, where, and what to try."""

    exit_code: int


class InputError(KnnError, ValueError):
    """An option or the data is bad."""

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


class NoCompilerError(ResourceError):
    """A kernel is needed, and cannot be compiled here."""

    def __init__(self, reason: object) -> None:
        super().__init__(f"Kernels cannot be compiled without a working numba ({reason}).")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Name the closest choice in a sentence with a leading space, if one is only a slip away."""
    typed, by_folded = word.casefold(), {choice.casefold(): choice for choice in choices}
    # Folders and endings that two paths share say nothing about a slip in the name itself.
    closest = get_close_matches(typed, by_folded, n=1, cutoff=CLOSE_SPELLING)
    stem, closest_stem = PurePath(typed).stem, PurePath(*closest).stem
    if not closest or SequenceMatcher(None, stem, closest_stem).ratio() < CLOSE_SPELLING:
        return ""
    return f" Did you mean '{by_folded[closest[0]]}'?"
