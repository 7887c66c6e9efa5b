"""The model: preprocessing steps, neighbourhoods, votes and predictions, on plain arrays."""
