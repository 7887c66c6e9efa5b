"""Loading opens the sources, learns from the training rows, and then adds the other parts."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from knncli.columns import companions, reuse, sources
from knncli.columns.arrays import Arrays
from knncli.columns.dataset import Dataset, Part
from knncli.columns.rows import NoLabelsError, check_slice
from knncli.columns.table import Layout, Table
from knncli.columns.training import Training
from knncli.console import Ask, Console, Note
from knncli.errors import InputError
from knncli.io.options import LoadOptions

Target = Literal["required", "optional", "named", "none"]


def load(options: LoadOptions, console: Console, target: Target = "required") -> Dataset:
    """Read the data, give each column its role, and encode every part in the same way.

    Args:
        target: "required" guesses a table's target, and needs labels. "optional" does the same,
            but lets arrays and images come without. "named" guesses none, and keeps the rows
            that lack one. "none" is as "named", and then drops the labels of both parts.
    """
    if target == "none":
        return _without_labels(options, console)
    try:
        return _load(
            options,
            console.note,
            progress=not console.quiet,
            ask=console.ask,
            needs_target=target != "named",
        )
    except NoLabelsError as error:
        if target != "optional":
            raise
        if error.option == "--labels" and options.test_labels is None:
            return _without_labels(options, console)
        raise InputError(f"{error} To audit the rows alone, pass --unlabelled.") from error


def _load(
    spec: LoadOptions,
    note: Note,
    *,
    progress: bool = True,
    ask: Ask | None = None,
    needs_target: bool = True,
) -> Dataset:
    """Read the data, give each column its role, and encode every part in the same way.

    Args:
        note: It hears of each decision that is made on the user's behalf.
        progress: Whether a download may show a bar.
        ask: It settles a doubt about the target. Without it, a doubt raises `InputError`.
        needs_target: If false, no target is guessed, and rows that lack one are kept.
    """
    given = (spec.data, spec.labels, spec.test, spec.test_labels, spec.input)
    if sum(isinstance(name, str) and name == "-" for name in given) > 1:
        raise InputError("Only one of --dataset, --test and --input can be '-', standard input.")

    def companion(given: Any, option: str, training: Layout | Dataset) -> Table | Arrays | None:
        if isinstance(given, Dataset):
            return reuse.as_companion(given)
        return (
            None if given is None else sources.open_companion(given, option, training, spec, note)
        )

    test = new_rows = None
    if isinstance(spec.data, Dataset):
        dataset = reuse.as_training(spec.data, spec, note, needs_target)
    else:
        opened = sources.open_dataset(spec, note, progress, needs_target)
        if spec.input is not None and sources.may_be_table(spec.input):
            # It is opened now because the column that it lacks may be the target.
            new_rows = companion(spec.input, "--input", opened.source.main.layout)
        dataset = Training(spec, note, ask, needs_target).build(opened, new_rows)
        test = opened.source.test

    test = companion(spec.test, "--test", dataset) or test
    if test is None and spec.test_labels is not None:
        raise InputError("--test-labels needs a test set. Give its features with --test.")
    if test is None and dataset.test is None and spec.test_rows is not None:
        raise InputError(
            f"--test-rows needs a test set, and {dataset.name!r} has none. Use --train-rows, or "
            "give a test set with --test."
        )
    if test is not None:
        if spec.test_labels is not None:
            test = sources.with_labels(test, spec.test_labels, "--test-labels", spec, note)
        dataset = companions.with_test(dataset, test, spec, note)
    if new_rows := new_rows or companion(spec.input, "--input", dataset):
        dataset = companions.with_queries(dataset, new_rows, spec, note)
    return dataset


def _without_labels(spec: LoadOptions, console: Console) -> Dataset:
    """Read a test set as an input, since it may lack a target that the training rows have."""
    as_input: dict = {"input": spec.test, "test": None, "test_labels": None, "test_rows": None}
    data = load(spec if spec.test is None else replace(spec, **as_input), console, "named")
    test = data.test and _unlabelled(data.test)
    if data.queries is not None:
        count, chosen = len(data.queries.features), spec.test_rows or slice(None)
        check_slice(chosen, count, "--test-rows", "the test set")
        test = Part(data.queries.features, np.zeros(count), np.arange(count), ids=data.queries.ids)
        test = test.take(chosen)
    train = _unlabelled(data.train)
    return replace(data, train=train, test=test, queries=None, target="", classes=None)


def _unlabelled(part: Part) -> Part:
    return replace(part, targets=np.zeros(len(part.rows)))
