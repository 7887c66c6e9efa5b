"""The options that commands share, each declared once, and the settings that they become."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from knncli.cli import terminal, values
from knncli.cli.values import DATASET, INPUT, OUTPUT, Parsed
from knncli.experiment.settings import SCALES, Machinery, Settings
from knncli.model.rules import CHOICES
from knncli.search.metrics import METRICS, SEARCH_METHODS, parse_metric
from knncli.spec.data import LoadSpec

if TYPE_CHECKING:
    from knncli.data.dataset import Dataset

SECTIONS = ("Common", "Model", "Split", "Columns and rows", "Output", "Reading a table", "Speed")
COMMON, MODEL, SPLIT, COLUMNS, REPORT, READING, SPEED = SECTIONS
MOST_THREADS = 1024
NAMES = Parsed("A,B", values.names)
ROWS = Parsed("A:B", values.row_slice)


class Option(click.Option):
    """Knows the section of `--help` that it is listed in."""

    def __init__(self, *declarations: Any, section: str, **settings: Any) -> None:
        super().__init__(*declarations, **settings)
        self.section = section


def option(section: str, flag: str, kind: Any, text: str, **more: Any) -> Callable:
    """`kind` is the click type, or None for a switch."""
    settings = {"is_flag": True} if kind is None else {"type": kind}
    shown = more.get("default") is not None
    return click.option(
        flag, cls=Option, section=section, help=text, show_default=shown, **settings, **more
    )


def together(*decorators: Callable) -> Callable:
    def apply(function: Callable) -> Callable:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def choice(words: tuple[str, ...]) -> Parsed:
    return Parsed("|".join(words), values.one_of(words), words)


def whole(least: int, most: int = 2**31) -> Parsed:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            raise ValueError(f"Give a whole number from {least} to {most:,}, not {text!r}.")
        return int(text)

    return Parsed("N", parse)


# fmt: off
data = together(
    option(COMMON, "--dataset", DATASET, "A name from `knn fetch --list`, a table, an .npz file, "
           "a folder of .npy or IDX files, or - for standard input.", required=True),
    option(COMMON, "--target", Parsed("COL", str), "The column to predict. By default, one named "
           "label, target or class, or else the last."),
    option(COLUMNS, "--features", NAMES, "Use only these columns, by name or by number from 1."),
    option(COLUMNS, "--ignore", NAMES, "Leave these columns out."),
    option(COLUMNS, "--categorical", NAMES, "Columns whose numbers are codes, not amounts."),
    option(COLUMNS, "--task", choice(("classify", "regress")),
           "By default, regress if the target holds fractions."),
    option(COLUMNS, "--train-rows", ROWS, "A Python slice of the training rows; N means 0:N."),
    option(READING, "--encoding", Parsed("NAME", str), "The text encoding, if not UTF-8."),
    option(READING, "--sep", Parsed("CHAR", str), "The separator between cells."),
    option(READING, "--decimal", Parsed("CHAR", str), "The decimal mark."),
    option(READING, "--skip-rows", whole(0), "Lines to skip above the table."),
    option(READING, "--header/--no-header", None, "Whether the first row holds names.",
           default=None),
)
images = together(
    option(MODEL, "--deskew", None, "Straighten and centre each image."),
    option(MODEL, "--shift", whole(0),
           "Add copies of the training images, moved 1..N pixels up, down, left and right."),
    option(COLUMNS, "--image-shape", Parsed("HxW", values.image_shape),
           "Say that a table's columns are the pixels of grey images."),
)
folding = together(
    option(SPLIT, "--group", Parsed("COL", str),
           "Keep each group (a patient, a speaker) in one fold."),
    option(SPLIT, "--seed", whole(0, 2**32 - 1), "Shuffles the split.", default="0"),
)
split = together(
    option(SPLIT, "--folds", Parsed("N|loo", values.folds, ["loo"]), "Cross-validate, or leave one "
           "out. By default, the data's test part is used, or else 10 folds."),
    option(SPLIT, "--test-size", values.number(lambda x: 0 < x < 1, "a share between 0 and 1"),
           "Hold out this share of the rows, as in 0.2."),
    option(SPLIT, "--test", INPUT, "A separate test set; columns are matched by name."),
    folding,
    option(COLUMNS, "--test-rows", ROWS, "A Python slice of the test rows."),
)
speed = together(
    option(SPEED, "--search", choice(SEARCH_METHODS),
           "Like all options here, changes the time and never the result.", default="auto"),
    option(SPEED, "--threads", whole(1, MOST_THREADS), "By default, all the usable cores."),
    option(SPEED, "--batch-size", whole(1), "Queries that a thread takes at a time."),
    option(SPEED, "--scheduler", Parsed("ADDRESS", str, ["local"]),
           "Search on a Dask cluster; `local` starts one."),
)
quiet = option(REPORT, "--quiet", None, "Drop progress and notes.")
json = option(REPORT, "--json", None, "Print one JSON document instead of the table.")
style = option(REPORT, "--style", choice(("line", "dots")), "How scores are drawn.", default="line")
colors = option(REPORT, "--colors", NAMES, "Colour names or #rrggbb, in the legend's order.")
# fmt: on


def out(text: str) -> Callable:
    return option(COMMON, "--out", OUTPUT, text)


def model(k_help: str, *, default_k: str | None = "5", lists: tuple[str, ...] = ()) -> Callable:
    """`lists` names the options that take several values in this command."""

    def listable(name: str, kind: Parsed, text: str, default: str) -> Callable:
        several = name in lists
        parse = values.tuple_of(kind.parse, several)
        text += " Takes a comma list." if several else ""
        return option(
            COMMON, f"--{name}", Parsed(kind.name, parse, kind.words), text, default=default
        )

    metric = Parsed("NAME", parse_metric, METRICS)
    # fmt: off
    return together(
        option(COMMON, "--k", Parsed("K", values.ks), k_help, default=default_k),
        listable("metric", metric, "l1, l2, linf, l<p> for any p > 0, cosine or idm.", "l2"),
        listable("weights", choice(CHOICES["weights"]), "Equal votes, or 1/distance.", "uniform"),
        listable("scale", choice(SCALES), "Fitted on the training rows only.", "none"),
        option(MODEL, "--vote-tie", choice(CHOICES["vote_tie"]), "Of tied classes, take the one "
               "with the nearest neighbour, or go by label order.", default="nearest"),
        option(MODEL, "--distance-tie", choice(CHOICES["distance_tie"]), "Rows at the k-th "
               "distance share the last votes, or the earliest take them.", default="share"),
    )
    # fmt: on


def load_data(given: dict[str, Any]) -> tuple["Dataset", LoadSpec, Settings, Machinery]:
    """Sort a command's option values into the records whose fields they name, and read the data."""
    from knncli.data.load import load

    def those_of(record: type) -> dict[str, Any]:
        return {f.name: given[f.name] for f in fields(record) if given.get(f.name) is not None}

    machinery = Machinery(
        **those_of(Machinery),
        note=terminal.notes(given["quiet"]),
        progress=partial(terminal.progress_bar, quiet=given["quiet"]),
    )
    data_options = LoadSpec(given["dataset"], **those_of(LoadSpec))
    loaded = load(data_options, machinery.note, progress=not given["quiet"])
    return loaded, data_options, Settings(**those_of(Settings)), machinery
