"""Each module draws one chart from plain arrays and words."""
