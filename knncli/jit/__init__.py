"""How the kernels are compiled, cached and called.

`language.py` says what a kernel may contain, and `machine.py` runs one. Only if its code is not
in the cache yet are `lowering.py`, `quick.py` and numba imported.
"""
