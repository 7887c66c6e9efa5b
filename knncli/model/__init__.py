"""The model: preparation steps, votes, scores and splits. Arrays go in, and arrays come out."""
