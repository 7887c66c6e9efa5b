"""These helpers load data as a user would, in the test's own folder."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from knncli.columns.load import load as load_options
from knncli.console import Console
from knncli.errors import InputError
from knncli.io.options import LoadOptions


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@dataclass(frozen=True)
class Listener(Console):
    hear: Callable = print

    def note(self, line):
        self.hear(line)


def load(options, note, ask=None, needs_target=True):
    """Load with a function that hears the notes, and one that answers questions."""
    return load_options(
        options, Listener(ask=ask, hear=note), "required" if needs_target else "named"
    )


def read(data, *, notes=None, ask=None, needs_target=True, **options):
    note = print if notes is None else notes.append
    return load(LoadOptions(data, **options), note, ask=ask, needs_target=needs_target)


def refusal(data, **options):
    with pytest.raises(InputError) as caught:
        read(data, **options)
    assert str(caught.value).isprintable()
    return str(caught.value)


def advice(message):
    """Turn each `--target X` or `--arrays X` in a message into options, as a shell would."""
    found = re.findall(
        r"""--(?:target|arrays|ignore) (?:"[^"]*"|'[^']*'|\S*[^\s.;])(?: --task \w+)?""", message
    )
    words = map(shlex.split, found)
    return [{flag[2:]: value for flag, value in zip(w[::2], w[1::2], strict=True)} for w in words]


def saved(text, name="data.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def csv_of(columns, name="data.csv", *, header=True):
    rows = [*([columns] if header else []), *zip(*columns.values(), strict=True)]
    return saved("".join(",".join(map(str, row)) + "\n" for row in rows), name)


def right_by_nearest(dataset):
    """Count the rows whose nearest other row has their class, on standardised numbers."""
    numeric = len(dataset.feature_names) - dataset.categories
    rows = dataset.train.features[:, :numeric].astype(float)
    rows = np.nan_to_num((rows - np.nanmean(rows, axis=0)) / np.nanstd(rows, axis=0))
    distances = ((rows[:, None] - rows) ** 2).sum(axis=2) + np.diag([np.inf] * len(rows))
    return np.count_nonzero(
        dataset.train.targets[distances.argmin(axis=1)] == dataset.train.targets
    )
