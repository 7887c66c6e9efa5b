"""Charts. Every module but `rows` imports matplotlib, so import one only when it is to draw."""
