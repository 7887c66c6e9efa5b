"""This package turns a name, a path or a Python object into a `Dataset`; `load.py` leads."""
