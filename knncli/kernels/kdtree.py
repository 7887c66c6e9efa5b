"""Walk a kd-tree, nearer child first, and pass over every box that is out of reach."""

import numpy as np

from knncli.kernels.distance import (
    FEW_COLUMNS,
    INFINITY,
    Job,
    add_power,
    distance_from_sum,
    gap,
    power_sum,
    sum_ceiling,
)
from knncli.kernels.lists import STRIDE, Found, offer
from knncli.kernels.vectors import maximum, minimum

GUESS_MARGIN = 1.15


def search_tree(job: Job, found: Found, tree: tuple, scratch: tuple) -> None:
    """The job's rows are in leaf order. Node 1 is the root, and node n has children 2n and 2n+1.

    tree: row_ids; and boxes (nodes, 2, columns), the lowest and highest values under each node.
    scratch: a (depth + 1, 2) stack of the nodes put off until later, with their bounds; and room
        for the sums and places of one leaf's rows.
    """
    distances = found[0]
    guess = INFINITY
    for query in range(len(distances)):
        # Neighbours tend to lie about as far off as the last query's did. Looking only that far
        # first keeps most of the rows that a long list would take in, and later drop, out of it.
        beyond, within = -1.0, guess
        while beyond < sum_ceiling(distances[query, -1]):
            walk(job, found, tree, scratch, query, beyond, within)
            beyond, within = within, INFINITY
        if distances.shape[1] > STRIDE:
            guess = sum_ceiling(distances[query, -1] * GUESS_MARGIN)


def walk(
    job: Job, found: Found, tree: tuple, scratch: tuple, query: int, beyond: float, within: float
) -> None:
    """Offer the rows whose sum of powers is above `beyond` and at most `within`."""
    distances, (row_ids, boxes), (stack, sums, places) = found[0], tree, scratch
    leaves = len(boxes) // 2
    stack[0, 0], stack[0, 1], waiting = 1, 0, 1
    while waiting:
        waiting -= 1
        node, bound = int(stack[waiting, 0]), stack[waiting, 1]
        ceiling = minimum(within, sum_ceiling(distances[query, -1]))
        while 0 < node < leaves and bound <= ceiling:
            left = box_bound(job, query, boxes, 2 * node)
            right = box_bound(job, query, boxes, 2 * node + 1)
            node, bound = 2 * node + (right < left), minimum(left, right)
            stack[waiting, 0], stack[waiting, 1] = node ^ 1, maximum(left, right)
            waiting += maximum(left, right) <= ceiling
        if bound > ceiling:
            continue
        # Picking out the near rows without a branch saves a misprediction for each of them.
        # `max` tells the compiler that no index counts from the end.
        first, near = max(node - leaves, 0) * len(sums), 0
        for place in range(first, first + len(sums)):
            powers = power_sum(job, place, query, 1.0)
            sums[near], places[near] = powers, place
            near += (beyond < powers) & (powers <= ceiling) & (row_ids[place] >= 0)
        for at in range(near):
            measured = distance_from_sum(job, places[at], query, sums[at])
            offer(found, query, measured, row_ids[places[at]])


def box_bound(job: Job, query: int, boxes: np.ndarray, node: int) -> float:
    """The sum of powers from the query to the nearest point of the node's box."""
    _, queries, units = job
    powers = 0.0
    for column in range(FEW_COLUMNS or queries.shape[1]):
        value = np.float64(queries[query, column])
        nearest = minimum(maximum(value, boxes[node, 0, column]), boxes[node, 1, column])
        powers = add_power(powers, gap(nearest, value, units, column))
    return powers
