"""Load, split, prepare, search once, vote for every k, score, and write the results."""
