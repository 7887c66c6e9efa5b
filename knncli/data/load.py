"""Loading opens the sources, learns from the training rows, and then adds the other parts."""

from typing import Any

from knncli.console import Ask, Note
from knncli.data import companions, reuse, sources
from knncli.data.arrays import Arrays
from knncli.data.dataset import Dataset
from knncli.data.table import Layout, Table
from knncli.data.training import Training
from knncli.errors import InputError
from knncli.spec.data import LoadSpec


def load(
    spec: LoadSpec,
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
