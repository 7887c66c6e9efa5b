"""Votes, scores, splits, scaling and image preparation: arrays in, arrays out."""
