"""Measure every row."""

from knncli.kernels.distance import (
    COSINE,
    INFINITY,
    Operands,
    distance,
    distance_from_sum,
    power_sum,
    sum_ceiling,
)
from knncli.kernels.lists import Lists, offer, reach
from knncli.kernels.vectors import minimum

CHUNK_BYTES = 2**15  # of rows, which stay in the processor's cache from one query to the next


def scan_rows(operands: Operands, lists: Lists, start: int, stop: int) -> float:
    """Offer a span of rows. Return the sum of all their sums, which is finite if every value is."""
    rows = operands.rows
    chunk = 1 + CHUNK_BYTES // (rows.shape[1] * rows.itemsize)
    checksum = 0.0
    for number in range((stop - start + chunk - 1) // chunk):
        first = start + number * chunk
        for query in range(len(operands.queries)):
            ceiling = sum_ceiling(reach(lists, query))
            for row in range(first, minimum(first + chunk, stop)):
                if COSINE:
                    offer(lists, query, distance(operands, row, query, INFINITY), row)
                    continue
                powers = power_sum(operands, row, query, 1.0)
                checksum += powers
                if powers <= ceiling:
                    offer(lists, query, distance_from_sum(operands, row, query, powers), row)
                    ceiling = sum_ceiling(reach(lists, query))
    return checksum
