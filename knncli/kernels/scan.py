"""Measure every row."""

from knncli.kernels.distance import (
    COSINE,
    INFINITY,
    Job,
    distance,
    distance_from_sum,
    power_sum,
    sum_ceiling,
)
from knncli.kernels.lists import Found, offer

CHUNK_BYTES = 2**15  # of rows, which stay in the processor's cache from one query to the next


def scan_rows(job: Job, found: Found, start: int, stop: int) -> float:
    """Returns the sum of all the sums of powers, which is finite only if every value was."""
    rows, distances = job[0], found[0]
    chunk = 1 + CHUNK_BYTES // (rows.shape[1] * rows.itemsize)
    checksum = 0.0
    for first in range(start, stop, chunk):
        for query in range(len(distances)):
            ceiling = sum_ceiling(distances[query, -1])
            # `max` tells the compiler that no index counts from the end.
            for row in range(max(first, 0), min(first + chunk, stop)):
                if COSINE:
                    offer(found, query, distance(job, row, query, INFINITY), row)
                    continue
                powers = power_sum(job, row, query, 1.0)
                checksum += powers
                if powers <= ceiling:
                    offer(found, query, distance_from_sum(job, row, query, powers), row)
                    ceiling = sum_ceiling(distances[query, -1])
    return checksum
