"""How neighbours vote. `--help` imports this, so it imports nothing heavy."""

from typing import NamedTuple

CHOICES = {
    "weights": ("uniform", "distance"),
    "vote_tie": ("nearest", "lowest", "highest"),
    "distance_tie": ("share", "first"),
}


class Rule(NamedTuple):
    weights: str
    vote_tie: str
    distance_tie: str
