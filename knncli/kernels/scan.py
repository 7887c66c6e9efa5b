"""Measure every row."""

import numpy as np

from knncli.kernels.distance import INFINITY, Job, distance, sum_ceiling
from knncli.kernels.lists import Found, offer


def scan_rows(job: Job, found: Found, ceilings: np.ndarray) -> None:
    distances = found[0]
    for query in range(len(distances)):
        ceilings[query] = sum_ceiling(distances[query, -1])
    for row in range(len(job[0])):
        for query in range(len(distances)):
            measured = distance(job, row, query, ceilings[query])
            if measured < INFINITY:
                offer(found, query, measured, row)
                ceilings[query] = sum_ceiling(distances[query, -1])


def all_distances(job: Job, result: np.ndarray) -> None:
    for row in range(result.shape[1]):
        for query in range(result.shape[0]):
            result[query, row] = distance(job, row, query, INFINITY)
