"""A vocabulary holds the values of a target or a category, and mends their stray spellings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from unicodedata import decomposition, normalize

from knncli.columns.column import Texts
from knncli.console import Note
from knncli.text import counted, first_few, from_cell, listed, quoted

STRAY_RATIO = 10  # a spelling merges into one that is at least this many times as common


@dataclass(frozen=True)
class Vocabulary:
    """This is what the training rows taught about one column.

    Attributes:
        values: The values in training, in text order, without the strays.
        strays: The value that each stray spelling in training was merged into.
        unseen: The values that only the test rows have. Their codes follow those of `values`.
    """

    values: tuple[str, ...]
    strays: dict[str, str] = field(default_factory=dict)
    unseen: tuple[str, ...] = ()

    @classmethod
    def learn(cls, texts: Texts, name: str, is_exact: bool, note: Note) -> "Vocabulary":
        counts = dict(zip(texts.values, texts.counts().tolist(), strict=True))
        strays: dict[str, str] = {}
        twins = []
        for spellings in _grouped(sorted(counts), _loosely).values():
            usual = max(spellings, key=counts.__getitem__)
            rare = [
                s for s in spellings if STRAY_RATIO * counts[s] <= counts[usual] and not is_exact
            ]
            strays |= dict.fromkeys(rare, usual)
            if len(spellings) - len(rare) > 1:
                twins += [spelling for spelling in spellings if spelling not in rare]
        if strays:
            note(f"In {quoted(name)}, {_merges(strays, texts)}")
        if twins:
            note(
                f"Values of {quoted(name)} that differ only in letter case or form are kept "
                f"apart: {listed(twins)}."
            )
        return cls(tuple(sorted(counts.keys() - strays.keys())), strays)

    @property
    def by_code(self) -> list[str]:
        """List every value at the place of its code."""
        return [*self.values, *self.unseen]

    def respell(self, texts: Texts, place: str, is_exact: bool, note: Note) -> Texts:
        """Give each value the spelling of the one training value that it matches, if one does."""
        texts = texts.map(lambda value: self.strays.get(value, value))
        if not (unknown := set(texts.values).difference(self.values)):
            return texts
        respelt: dict[str, str] = {}
        for key in (_as_programs_vary,) if is_exact else (_as_programs_vary, _loosely):
            known = _grouped(self.values, key)
            found = {
                value: known[key(value)][0]
                for value in sorted(unknown.difference(respelt))
                if len(known.get(key(value), ())) == 1
            }
            if found and key is _loosely:
                note(f"{place}: {_merges(found, texts)}")
            respelt |= found
        return texts.map(lambda value: respelt.get(value, value))


def _grouped(values: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


def _as_programs_vary(value: str) -> str:
    """Spreadsheets write TRUE and pandas True, and our own CSV files guard `-ve` as `'-ve`."""
    return value.lower() if value.lower() in ("true", "false") else from_cell(value)


def _loosely(value: str) -> str:
    """Drop letter case, letter width and a final stop, and nothing else: m² is not m2."""
    if not value.isascii():
        letters = (
            normalize("NFKC", letter)
            if decomposition(letter).startswith(("<wide>", "<narrow>"))
            else letter
            for letter in value
        )
        value = normalize("NFC", "".join(letters))
    return value.lower().removesuffix(".") or value


def _merges(respelt: dict[str, str], texts: Texts) -> str:
    counts = dict(zip(texts.values, texts.counts().tolist(), strict=True))
    merges = [
        f"{quoted(stray)} as {quoted(usual)} ({counted(counts[stray], 'row')})"
        for stray, usual in respelt.items()
    ]
    return f"read {first_few(merges, 'spelling')}. Use --exact-labels to keep them apart."
