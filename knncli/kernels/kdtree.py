"""Walk a kd-tree, nearer child first, and pass over every box that is out of reach."""

from typing import NamedTuple

import numpy as np

from knncli.kernels.distance import (
    FEW_COLUMNS,
    INFINITY,
    Operands,
    add_power,
    distance_from_sum,
    gap,
    power_sum,
    sum_ceiling,
)
from knncli.kernels.lists import Lists, offer, reach, settle
from knncli.kernels.vectors import (
    assume,
    at_most,
    below,
    bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    repeat,
)

CHUNK = 32  # rows of a leaf that are compared with the reach at once
GUESS_MARGIN = 1.15
SHORTEST_GUESSED_LIST = 9


class Tree(NamedTuple):
    """Node 1 is the root, and node n has children 2n and 2n+1. The rows are in leaf order."""

    row_ids: np.ndarray  # (places,) the number of the row in each place, or -1
    boxes: np.ndarray  # (nodes, 2, columns) the lowest and highest values under each node


class TreeScratch(NamedTuple):
    """The working memory of one walk."""

    stack: np.ndarray  # (depth + 1, 2) the nodes put off until later, with their bounds
    sums: np.ndarray  # (leaf size + CHUNK,) the sums of powers of a leaf's rows, and then NaN


def search_tree(operands: Operands, lists: Lists, tree: Tree, scratch: TreeScratch) -> None:
    """Fill the list of every query."""
    if FEW_COLUMNS:
        assume(operands.rows.shape[1] == FEW_COLUMNS)
        assume(tree.boxes.shape[2] == FEW_COLUMNS)
    assume(tree.boxes.shape[1] == 2)
    guess = INFINITY
    for query in range(len(operands.queries)):
        # Neighbours tend to lie about as far off as the last query's did. Looking only that far
        # first keeps most of the rows that a long list would take in, and later drop, out of it.
        beyond, within = -1.0, guess
        while beyond < sum_ceiling(reach(lists, query)):
            walk(operands, lists, tree, scratch, query, beyond, within)
            settle(lists, query)
            beyond, within = within, INFINITY
        if lists.distances.shape[1] >= SHORTEST_GUESSED_LIST:
            guess = sum_ceiling(reach(lists, query) * GUESS_MARGIN)


def walk(
    operands: Operands,
    lists: Lists,
    tree: Tree,
    scratch: TreeScratch,
    query: int,
    beyond: float,
    within: float,
) -> None:
    """Offer the rows whose sum of powers is above `beyond` and at most `within`."""
    (row_ids, boxes), (stack, sums) = tree, scratch
    leaves = len(boxes) // 2
    leaf_size = len(row_ids) // leaves
    stack[0, 0], stack[0, 1], waiting = 1, 0, 1
    while waiting:
        waiting -= 1
        node, bound = int(stack[waiting, 0]), stack[waiting, 1]
        ceiling = minimum(within, sum_ceiling(reach(lists, query)))
        while 0 < node < leaves and bound <= ceiling:
            left = box_bound(operands, query, boxes, 2 * node)
            right = box_bound(operands, query, boxes, 2 * node + 1)
            node, bound = 2 * node + (right < left), minimum(left, right)
            stack[waiting, 0], stack[waiting, 1] = node ^ 1, maximum(left, right)
            waiting += maximum(left, right) <= ceiling
        if bound > ceiling:
            continue
        # This loop has no branch, so it is compiled to measure several rows at a time.
        first = (node - leaves) * leaf_size
        for at in range(leaf_size):
            sums[at] = power_sum(operands, first + at, query, 1.0)
        for start in range(0, leaf_size, CHUNK):
            some = load(sums, (start,), CHUNK)
            mask = bits(at_most(some, repeat(ceiling, CHUNK)))
            mask &= bits(below(repeat(beyond, CHUNK), some))
            while mask:
                at, mask = start + lowest_bit(mask), mask & (mask - 1)
                if row_ids[first + at] >= 0:
                    measured = distance_from_sum(operands, first + at, query, sums[at])
                    offer(lists, query, measured, row_ids[first + at])


def box_bound(operands: Operands, query: int, boxes: np.ndarray, node: int) -> float:
    """Return the sum of powers from the query to the nearest point of the node's box."""
    _, queries, units = operands
    powers = 0.0
    for column in range(FEW_COLUMNS or queries.shape[1]):
        value = np.float64(queries[query, column])
        nearest = minimum(maximum(value, boxes[node, 0, column]), boxes[node, 1, column])
        powers = add_power(powers, gap(nearest, value, units, column))
    return powers
