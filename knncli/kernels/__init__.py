"""The loops that numba compiles, and the means to compile, store and call them.

Only `lowering` and `intrinsics` import numba, and only a job that finds no stored code needs them.
"""
