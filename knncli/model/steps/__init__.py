"""The table of preparation steps, in the order in which they are applied."""

from knncli.model.steps.fill import FillGaps
from knncli.model.steps.images import Deskew, Edges, Shift
from knncli.model.steps.scale import Scale
from knncli.model.steps.step import Step

STEPS: list[type[Step]] = [Deskew, FillGaps, Shift, Edges, Scale]
