"""Readers, which turn files and Python objects into data frames and arrays; and built-in data."""
