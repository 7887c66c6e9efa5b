"""Each query's best rows so far, in order of (distance, row).

`found` is the tuple (distances, rows, next_copy, ties):

distances, rows: (queries, k), which start as infinity and `NO_ROW`.
next_copy: for each row, the next one with the same values, or -1. Empty if there are no copies.
ties: empty for a search. Otherwise the lists stay as they are, and every row that lies exactly at
    a list's last distance is noted here as `query << 32 | row`, after a count in `ties[0]`.
"""

import numpy as np

from knncli.kernels.vectors import load, store

Found = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
STRIDE = 8


def offer(found: Found, query: int, distance: float, row: int) -> None:
    """Put `row`, and then its copies, in the query's list for as long as they belong there."""
    distances, rows, next_copy, ties = found
    last = distances.shape[1] - 1
    while distance < distances[query, last] or (
        distance == distances[query, last] and row < rows[query, last]
    ):
        if len(ties) == 0:
            place = last
            while place >= STRIDE and distances[query, place - STRIDE] > distance:
                place -= STRIDE
                store(distances, (query, place + 1), load(distances, (query, place), STRIDE))
                store(rows, (query, place + 1), load(rows, (query, place), STRIDE))
            while place > 0:
                before, before_row = distances[query, place - 1], rows[query, place - 1]
                if before < distance or (before == distance and before_row < row):
                    break
                distances[query, place], rows[query, place] = before, before_row
                place -= 1
            distances[query, place], rows[query, place] = distance, row
        elif distance == distances[query, last]:
            ties[0] += 1
            if ties[0] < len(ties):
                ties[ties[0]] = query << 32 | row
        if len(next_copy) == 0 or next_copy[row] < 0:
            break
        row = next_copy[row]
