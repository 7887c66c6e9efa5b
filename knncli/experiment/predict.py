"""Train on all the training rows, and predict new ones."""

from collections.abc import Sequence

import numpy as np

from knncli.data.dataset import Dataset
from knncli.errors import InputError
from knncli.experiment.checks import check_k, check_settings, hint_at_scaling
from knncli.experiment.choose import check_choice, choose_k
from knncli.experiment.folds import Fold
from knncli.experiment.lab import Found, Lab
from knncli.experiment.results import labelled
from knncli.experiment.settings import Machinery, Settings
from knncli.experiment.sweep import BYTES_PER_NEIGHBOUR
from knncli.model import votes
from knncli.search.memory import check_fits_in_memory


def check_prediction(data: Dataset, settings: Settings, machinery: Machinery, proba: bool) -> None:
    assert settings.k is not None and data.queries is not None
    if proba and not data.classes:
        raise InputError("--proba gives the classes' shares of the vote, and this is regression.")
    check_settings(data, settings, machinery.search)
    check_k(max(settings.k), len(data.train.rows), f"of {data.name}")
    check_choice(data, settings, None)
    check_fits_in_memory(len(data.queries.features), max(settings.k), BYTES_PER_NEIGHBOUR)
    hint_at_scaling(data, settings, machinery.note)


def run_prediction(
    data: Dataset, settings: Settings, machinery: Machinery, *, proba: bool, explain: bool
) -> dict[str, Sequence]:
    """The columns of the output, by name."""
    assert data.queries is not None
    (metric,), (weights,), (scale,) = settings.metric, settings.weights, settings.scale
    count, to_choose = len(data.queries.features), check_choice(data, settings, None)
    columns: dict[str, list] = {}
    with Lab(data, settings, machinery, count + to_choose) as lab:
        assert lab.data.queries is not None
        k = choose_k(lab, None)
        for found in lab.search(Fold(None, None), lab.data.queries.features, k, metric, scale):
            part = {"prediction": labelled(data, lab.vote(found, [k], weights)[0][0])}
            if proba and data.classes:
                shares = votes.vote_shares(
                    found.hood, found.ballots, k, lab.rule(weights)
                ).T.tolist()
                part |= {
                    f"proba_{name}": share for name, share in zip(data.classes, shares, strict=True)
                }
            if explain:
                part |= _explanation(data, found, k, settings.distance_tie == "share")
            for name, cells in part.items():
                columns.setdefault(name, []).extend(cells)
    if to_choose:
        machinery.note(f"chosen_k: {k}, by cross-validation on the training rows.")
        columns["chosen_k"] = [k] * count
    kept = {
        f"input_{name}" if name in columns else name: cells
        for name, cells in data.queries.kept.items()
    }
    return {**kept, **columns}


def _explanation(data: Dataset, found: Found, k: int, share: bool) -> dict[str, list]:
    hood, columns = found.hood, {}
    for place, positions in enumerate(found.training_positions(k).T):
        columns[f"neighbour_{place + 1}_row"] = data.train.rows[positions].tolist()
        columns[f"neighbour_{place + 1}_label"] = labelled(data, data.train.targets[positions])
        columns[f"neighbour_{place + 1}_distance"] = hood.distances[:, place].tolist()
    # Without this count, the neighbours that are listed would not account for a shared vote.
    voters = np.full(len(hood.rows), k)
    if share:
        last = hood.distances[:, k - 1 : k]
        voters = (hood.distances <= last).sum(axis=1)
        nearer = (hood.distances < last).sum(axis=1)[hood.open_queries]
        voters[hood.open_queries] = nearer + found.ballots.voters(hood.tallies)
    return columns | {"voters": voters.tolist()}
