"""What `tune` tries. A candidate is a way to prepare and compare rows, with the votes to try on it."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

from knncli.columns.dataset import Dataset
from knncli.errors import InputError
from knncli.model.linear import coordinate_count
from knncli.model.model import Model
from knncli.model.options import ModelOptions
from knncli.model.scaling import FEWEST_VECTOR_VALUES
from knncli.model.tasks import Task
from knncli.spec.tune import TuneOptions

KS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 70)
WEIGHTS = ("uniform", "distance", "triangular")
WIDE = 256  # from this many columns on, ranks, L1 and a map of them all are not worth their time
LARGEST_PLANE = 200  # its time grows with the cube of k
DIRECTIONS = 64  # that a map of wide rows is learned on

Candidate = list[Model]
"""These models differ only in their vote, so one search serves them all."""


class Recipe(NamedTuple):
    """These are a candidate's options. The plane rule is slow, so only some try it."""

    scale: str
    metric: str = "l2"
    learn: str = "none"
    pca: int = 0
    deskew: bool = False
    edges: bool = False
    tries_plane: bool = False


# Every further candidate is a further chance to win by luck. With over twice as many of these
# combinations, the choice is no better.
FOR_TABLES = (
    Recipe("none"),
    Recipe("standard", tries_plane=True),
    Recipe("standard", "l1"),
    Recipe("quantile", "l1"),
    Recipe("standard", learn="weights"),
    Recipe("quantile", "l1", learn="weights"),
    Recipe("standard", learn="full", tries_plane=True),
    Recipe("quantile", learn="full"),
)
FOR_WIDE_TABLES = (
    Recipe("none", tries_plane=True),
    Recipe("standard"),
    Recipe("standard", learn="weights"),
    Recipe("standard", learn="full", pca=DIRECTIONS, tries_plane=True),
)
FOR_EMBEDDINGS = (Recipe("none", "cosine", tries_plane=True),)
FOR_IMAGES = tuple(
    Recipe("none", deskew=deskew, edges=edges, tries_plane=True)
    for edges, deskew in product((False, True), repeat=2)
)


def candidates(spec: TuneOptions, base: ModelOptions, data: Dataset, task: Task) -> list[Candidate]:
    """List the candidates that suit the data, and the options that narrow the search."""
    found: dict[Recipe, Candidate] = {}
    refusals = []
    for recipe in _recipes(spec, data):
        settings = {name: getattr(recipe, name) for name in Recipe._fields if name in vars(base)}
        try:
            asked = replace(base, **settings)
            model = Model.of(asked, data, task, None)
        except InputError as refusal:  # as cosine does where there are categories
            refusals.append(refusal)
            continue
        votes = [replace(asked, weights=name) for name in spec.weights or WEIGHTS]
        if recipe.tries_plane and not spec.weights and max(spec.k, default=0) <= LARGEST_PLANE:
            votes.append(replace(asked, rule="plane"))
        alike = found.setdefault(recipe._replace(tries_plane=False), [])
        alike += [replace(model, options=vote) for vote in votes[len(alike) :]]
    if not found:
        raise refusals[0]
    return list(found.values())


def complexity(spec: ModelOptions) -> tuple[int, ...]:
    """Rank a setting by how much there is to understand in it. Lower is simpler."""
    learning = ("none", "weights", "full").index(spec.learn)
    return learning + spec.deskew + spec.edges, spec.rule != "vote"


def _recipes(spec: TuneOptions, data: Dataset) -> list[Recipe]:
    if data.image_shape:
        recipes = list(FOR_IMAGES)
    else:
        recipes = list(FOR_WIDE_TABLES if coordinate_count(data) >= WIDE else FOR_TABLES)
        recipes += FOR_EMBEDDINGS if data.vector_width >= FEWEST_VECTOR_VALUES else ()
    for name in ("scale", "metric", "learn"):  # each listed value takes the place of the usual
        if listed := [str(value) for value in getattr(spec, name)]:
            recipes = [each._replace(**{name: value}) for value in listed for each in recipes]  # type: ignore[arg-type]
    if len(data.feature_names) == data.categories:  # there is nothing to scale
        recipes = [each._replace(scale="none") for each in recipes]
    return [each._replace(pca=min(each.pca, len(data.train.rows) // 4)) for each in recipes]
