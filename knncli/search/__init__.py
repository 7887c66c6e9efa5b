"""Exact nearest neighbours: one definition of distance, and faster ways to the same answer."""
