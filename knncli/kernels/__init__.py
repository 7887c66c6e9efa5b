"""The loops that are compiled. `jit/language.py` says what they may contain."""
