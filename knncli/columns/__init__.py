"""From what was read to a `Dataset`: the target, the kinds of column, and the fitted encoder."""
