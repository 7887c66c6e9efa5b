"""Walk a kd-tree, nearer child first, and pass over every box that is out of reach."""

import numpy as np

from knncli.kernels.distance import (
    FEW_COLUMNS,
    INFINITY,
    Job,
    add_power,
    distance,
    gap,
    sum_ceiling,
)
from knncli.kernels.lists import Found, offer


def walk_tree(
    job: Job, found: Found, row_ids: np.ndarray, boxes: np.ndarray, stack: np.ndarray
) -> None:
    """The job's rows are in leaf order. Node 1 is the root, and node n has children 2n and 2n+1.

    boxes: (nodes, 2, columns), the lowest and highest values under each node.
    stack: (depth + 1, 2) scratch, for the nodes put off until later and their bounds.
    """
    distances = found[0]
    leaves = len(boxes) // 2
    leaf_size = len(row_ids) // leaves
    for query in range(len(distances)):
        ceiling = sum_ceiling(distances[query, -1])
        stack[0, 0], stack[0, 1], waiting = 1, 0, 1
        while waiting:
            waiting -= 1
            node, bound = int(stack[waiting, 0]), stack[waiting, 1]
            while node < leaves and bound <= ceiling:
                left = box_bound(job, query, boxes, 2 * node)
                right = box_bound(job, query, boxes, 2 * node + 1)
                node, bound = 2 * node + (right < left), min(left, right)
                stack[waiting, 0], stack[waiting, 1] = node ^ 1, max(left, right)
                waiting += max(left, right) <= ceiling
            if bound > ceiling:
                continue
            first = (node - leaves) * leaf_size
            for place in range(first, first + leaf_size):
                measured = distance(job, place, query, ceiling)
                if measured < INFINITY and row_ids[place] >= 0:
                    offer(found, query, measured, row_ids[place])
                    ceiling = sum_ceiling(distances[query, -1])


def box_bound(job: Job, query: int, boxes: np.ndarray, node: int) -> float:
    """The sum of powers from the query to the nearest point of the node's box."""
    _, queries, units = job
    powers = 0.0
    for column in range(FEW_COLUMNS or queries.shape[1]):
        value = np.float64(queries[query, column])
        nearest = min(max(value, boxes[node, 0, column]), boxes[node, 1, column])
        powers = add_power(powers, gap(nearest, value, units, column))
    return powers
