"""Choose the settings of `--edges`, `--rule plane` and `idm`. No test row is used.

Only the last 40,000 training images of MNIST and Fashion-MNIST take part in a choice: each is
classified from the other 39,999. One setting is varied at a time, from its present value, and the
value with the fewest errors is kept; the first of equals. At the end MNIST's first 20,000 training
images, which chose nothing, are classified by the best options. It takes about ten minutes.
"""

from functools import cache
from unittest.mock import patch

import measure

import knncli
from knncli.model import rules
from knncli.search import images

KEPT_BACK = 20_000
# Each has no more numbers than MNIST has pixels, so that a search by edges is as quick.
GRIDS = [{"directions": d, "cells": c} for d, c in [(12, 7), (8, 9), (12, 8), (16, 7)]]
EDGE_TRIALS = [GRIDS, [{"reach": n} for n in (80, 100, 120)], [{"damps": False}, {"damps": True}]]
PENALTIES = [0.1, 0.2, 0.3, 0.5]
IDM_TRIALS = [
    [{"cap": 2**n} for n in (20, 21, 22, 23)],
    [{"warp": n} for n in (1, 2, 3)],
    [{"shortlist": n} for n in (30, 50, 100)],  # a longer one would take too long
]
CONTENDERS = [
    {"edges": True},
    {"edges": True, "rule": "plane"},
    {"edges": True, "rule": "plane", "shift": 1},
    {"metric": "idm"},
    {"metric": "idm", "rule": "plane"},
]
KS = [3, 5, 8, 10, 15, 20, 30, 60]


@cache
def choosing_rows(name):
    return knncli.load(name, train_rows=f"{KEPT_BACK}:")


def errors(name, **options):
    """Count the errors at each k, as {k: errors}."""
    deskew = name == "mnist"
    table = knncli.sweep(
        choosing_rows(name), folds="loo", deskew=deskew, quiet=True, **options
    ).table
    return dict(zip(table["k"], table["total"] - table["correct"], strict=True))


@cache
def errors_by_planes(edge_tuning, penalty):
    """Count the errors on both sets. The arguments only name the settings in force."""
    sets = "mnist", "fashion-mnist"
    return tuple(errors(name, edges=True, rule="plane", k=60)[60] for name in sets)


@cache
def errors_by_idm(tuning):
    """Count MNIST's errors by a vote, and by planes at three ks, since the settings serve both."""
    by_vote = errors("mnist", metric="idm", k=3)
    by_planes = errors("mnist", metric="idm", rule="plane", k=[5, 8, 10])
    return *by_vote.values(), *by_planes.values()


def choose(module, name, values, count):
    """Try each value as the module's constant of that name, and keep the best."""
    counts = {}
    for value in values:
        with patch.object(module, name, value):
            counts[value] = count()
        measure.print_row(f"{name} = {value}", " + ".join(map(str, counts[value])))
    setattr(module, name, min(values, key=lambda value: sum(counts[value])))


def main():
    def by_planes():
        return errors_by_planes(images.TUNING, rules.PENALTY)

    measure.print_head("Setting", "Errors in 40,000")
    for changes in EDGE_TRIALS:
        choose(images, "TUNING", [images.TUNING._replace(**each) for each in changes], by_planes)
    choose(rules, "PENALTY", PENALTIES, by_planes)
    for changes in IDM_TRIALS:
        values = [images.TUNING._replace(**each) for each in changes]
        choose(images, "TUNING", values, lambda: errors_by_idm(images.TUNING))
    print(f"\nChosen: {images.TUNING}; a penalty of {rules.PENALTY}\n")

    measure.print_head("MNIST, deskewed", *(f"k = {k}" for k in KS))
    scored = []
    for options in CONTENDERS:
        by_k = errors("mnist", k=KS, **options)
        measure.print_row(options, *by_k.values())
        scored += [(count, options | {"k": k}) for k, count in by_k.items()]
    _, best = min(scored, key=lambda each: each[0])
    for options in (best, {"metric": "idm", "k": 3}):
        score_rows_kept_back(options)


def score_rows_kept_back(options):
    """Classify every training row from the other 59,999, and count only those kept back."""
    data = knncli.load("mnist")
    untested = knncli.load((data.train.features, data.train.targets), image_shape=data.image_shape)
    found = knncli.evaluate(untested, folds="loo", deskew=True, quiet=True, **options).found
    wrong = (~found.is_right[:KEPT_BACK]).sum()
    print(f"\n{options}: {wrong} errors in the {KEPT_BACK:,} kept back, or {wrong / KEPT_BACK:.3%}")


if __name__ == "__main__":
    main()
