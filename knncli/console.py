"""How a job talks to the person who is waiting for it."""

from collections.abc import Callable, Sequence

Note = Callable[[str], None]
"""It receives one line for each decision that was made on the user's behalf."""

Ask = Callable[[str, Sequence[str]], int]
"""It puts a question and its possible answers, and returns the place of the chosen one."""
