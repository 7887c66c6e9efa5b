"""Messages show users' text and counts through these functions."""

from collections.abc import Iterable, Sequence


def quoted(text: str, limit: int = 60) -> str:
    """Shorten a user's text, and spell out its control characters."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(texts: Iterable[str], limit: int = 6) -> str:
    texts = list(texts)
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(map(quoted, texts[:limit])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(remarks: Sequence[str], noun: str = "column", limit: int = 8) -> str:
    """Join remarks, each of which is about one column, or one of some other `noun`."""
    more = f" and {counted(len(remarks) - limit, 'more ' + noun)}" if len(remarks) > limit else ""
    return ", ".join(remarks[:limit]) + more
