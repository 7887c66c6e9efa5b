"""Load the parts that an audit compares, which need not have labels."""

from dataclasses import replace

import numpy as np

from knncli.columns.dataset import Dataset
from knncli.console import Console
from knncli.experiment.folds import make_split
from knncli.experiment.planning import load_data
from knncli.spec.audit import AuditOptions


def load_audited(spec: AuditOptions, console: Console) -> Dataset:
    """Give the data, whose test part is what `evaluate` would score under the same options."""
    data = load_data(spec, console, "none" if spec.unlabelled else "optional")
    if spec.test_size is None:
        return data
    if data.test is not None:
        console.note("The test set is not used: --test-size holds out training rows.")
    (fold,) = make_split(data, spec).folds()
    train, test = fold.training_positions(data), np.sort(fold.tested_positions(data))
    return replace(data, train=data.train.take(train), test=data.train.take(test))
