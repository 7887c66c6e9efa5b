"""Splits, the fold runner, scores, intervals and tests, and the choice among settings."""
