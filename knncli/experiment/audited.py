"""Load the parts that an audit compares, which need not have labels."""

from dataclasses import replace

import numpy as np

from knncli.console import Console
from knncli.data.dataset import Dataset, Part
from knncli.data.rows import NoLabelsError, check_slice
from knncli.errors import InputError
from knncli.experiment.folds import make_split
from knncli.experiment.planning import load_data
from knncli.spec.audit import AuditSpec


def load_audited(spec: AuditSpec, console: Console) -> Dataset:
    """Give the data, whose test part is what `evaluate` would score under the same options."""
    data = _without_labels(spec, console) if spec.unlabelled else _with_any_labels(spec, console)
    if spec.test_size is None:
        return data
    if data.test is not None:
        console.note("The test set is not used: --test-size holds out training rows.")
    (fold,) = make_split(data, spec).folds()
    train, test = fold.training_positions(data), np.sort(fold.tested_positions(data))
    return replace(data, train=data.train.take(train), test=data.train.take(test))


def _with_any_labels(spec: AuditSpec, console: Console) -> Dataset:
    """A table's target is guessed as usual. Arrays and images may come without one."""
    try:
        return load_data(spec, console)
    except NoLabelsError as error:
        if error.option == "--labels" and spec.test_labels is None:
            return _without_labels(spec, console)
        raise InputError(f"{error} To audit the rows alone, pass --unlabelled.") from error


def _without_labels(spec: AuditSpec, console: Console) -> Dataset:
    """Read a test set as an input, since it may lack a target that the training rows have."""
    as_input = {"input": spec.test, "test": None, "test_labels": None, "test_rows": None}
    data = load_data(spec, console, needs_target=False, **{} if spec.test is None else as_input)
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
