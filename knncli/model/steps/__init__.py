"""The table of preparation steps, in the order in which they are applied."""

from knncli.model.steps.fill import FillGaps
from knncli.model.steps.images import Deskew, Edges, Shift
from knncli.model.steps.learn import LearnMap, LearnWeights
from knncli.model.steps.pca import Pca
from knncli.model.steps.scale import Rank, Scale
from knncli.model.steps.step import Step

STEPS: list[type[Step]] = [Deskew, FillGaps, Shift, Edges, Rank, Scale, Pca, LearnWeights, LearnMap]
