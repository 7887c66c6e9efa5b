"""The loops that numba compiles, and the means to compile, store and call them.

Only `lowering` and the modules that it imports need numba, and only if no code is stored yet.
"""
