"""Walk a kd-tree, nearer child first, passing over every box that is out of reach.

A *packet* of queries that lie close together walks at once, one query in each lane of a vector. They
reach much the same nodes, and a lone query would spend most of its time waiting for the next box.
"""

from typing import Any, NamedTuple

import numpy as np

from knncli.jit.language import (
    PER_JOB,
    as_float64,
    bit_count,
    bits,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    repeat,
    store,
    where,
)
from knncli.kernels.distances import (
    CATEGORIES,
    FEW_COLUMNS,
    INFINITY,
    MARGIN,
    RADIUS,
    SCALED,
    SMALLEST_SAFE_SUM,
    Operands,
    distance,
    distance_from_sum,
    whole_power,
)
from knncli.kernels.topk import Lists, offer, reach, settle

POWER: int = PER_JOB  # the whole p of the norm that the tree bounds by, or 0 for L-infinity
SUMS_ARE_EXACT: bool = PER_JOB  # the tree's sums are the formula's, bit for bit

LANES = 16  # the queries of a packet, and the rows of a leaf that are bounded at once
GUESS_MARGIN = 1.4  # times the last packet's largest ceiling
FAR_NEARER = 4.0  # times, in sums of powers
ABSENT = np.nan  # the bound of a query that has no part in a visit; it is within no ceiling


class Tree(NamedTuple):
    """Node 1 is the root, and nodes 2n and 2n+1 are siblings.

    Args:
        points: (columns, places + LANES) the rows, or the points of their `Bound`, in leaf order.
        row_ids: (places,) the number of the row in each place.
        spans: (nodes, 2) where each node's places start and stop.
        children: (nodes,) each node's first child, or 0 for a leaf.
        boxes: (nodes, 2, columns) the lowest and highest values under each node.
    """

    points: np.ndarray
    row_ids: np.ndarray
    spans: np.ndarray
    children: np.ndarray
    boxes: np.ndarray


class Walk(NamedTuple):
    """The queries as the tree sees them, and the working memory of their walks.

    Args:
        points: (columns, queries + LANES) the queries, or the points of their `Bound`.
        units: (numeric columns,) what differences between points are divided by.
        ceilings: (queries + LANES,) the largest sum of powers that can matter to each; at first -1.
        nodes: (2 * depth + 1,) a stack of those to visit.
        bounds: (2 * depth + 1, LANES) the sums of powers from the packet to their boxes.
    """

    points: np.ndarray
    units: np.ndarray
    ceilings: np.ndarray
    nodes: np.ndarray
    bounds: np.ndarray


def search_tree(operands: Operands, lists: Lists, tree: Tree, walk: Walk) -> None:
    """Fill the list of every query.

    Each walk offers the rows whose sum of powers is above `beyond` and at most `within`. Neighbours
    tend to lie about as far off as the last packet's did. Looking only that far first keeps most of
    the rows that a list would take in, and later drop, out of it.
    """
    (points, row_ids, spans, children, boxes), (asked, units, ceilings, nodes, bounds) = tree, walk
    columns, zeros, absent = FEW_COLUMNS or len(asked), repeat(0.0, LANES), repeat(ABSENT, LANES)
    first, beyond, within = 0, -1.0, INFINITY
    while first < len(operands.queries):
        query = first
        while query < minimum(first + LANES, len(operands.queries)):
            settle(lists, query)
            ceilings[query], query = tree_ceiling(lists, query, columns), query + 1
        limits = load(ceilings, (first,), LANES)
        if largest(limits) <= beyond:
            first, beyond, within = first + LANES, -1.0, largest(limits) * GUESS_MARGIN
            continue
        top = push(nodes, bounds, 0, 1, where(beyond < limits, zeros, absent), limits)
        while top:
            top, limits = top - 1, minimum(load(ceilings, (first,), LANES), repeat(within, LANES))
            is_within = load(bounds, (top, 0), LANES) <= limits
            node, mask = nodes[top], bits(is_within)
            if mask and children[node]:
                node, column, left, right = children[node], 0, zeros, zeros
                while column < columns:
                    values = load(asked, (column, first), LANES)
                    left = add_column(left, gaps(values, boxes, node, column), units, column)
                    right = add_column(right, gaps(values, boxes, node + 1, column), units, column)
                    column += 1
                left, right = where(is_within, left, absent), where(is_within, right, absent)
                # The child that is nearer to most comes first. A query to which the other is far
                # nearer comes back to it afterwards.
                is_right = 2 * bit_count(bits(right < left)) > bit_count(mask)
                near, far = where(is_right, right, left), where(is_right, left, right)
                is_later, node, mask = far * FAR_NEARER < near, node + is_right, 0
                top = push(nodes, bounds, top, node, where(is_later, near, absent), limits)
                top = push(nodes, bounds, top, node ^ 1, far, limits)
                top = push(nodes, bounds, top, node, where(is_later, absent, near), limits)
            while mask:  # the queries that reach a leaf
                query, mask = first + lowest_bit(mask), mask & (mask - 1)
                start, stop = spans[node, 0], spans[node, 1]
                while start < stop:
                    sums, column = zeros, 0
                    while column < columns:
                        values = as_float64(load(points, (column, start), LANES))
                        sums = add_column(sums, values - asked[column, query], units, column)
                        column += 1
                    found = bits(sums <= minimum(ceilings[query], within))
                    if found:
                        found &= bits(beyond < sums) & ((1 << minimum(stop - start, LANES)) - 1)
                        store(bounds, (top, 0), sums)  # the place of this node is free
                        while found:
                            at, found = lowest_bit(found), found & (found - 1)
                            row = row_ids[start + at]
                            if SUMS_ARE_EXACT:
                                measured = distance_from_sum(operands, row, query, bounds[top, at])
                            else:
                                measured = distance(operands, row, query, INFINITY)
                            offer(lists, query, measured, row)
                        ceilings[query] = tree_ceiling(lists, query, columns)
                    start += LANES
        beyond, within = within, INFINITY


def tree_ceiling(lists: Lists, query: int, columns: int) -> float:
    """Return a sum of powers that the point of no row within the query's reach exceeds."""
    radius = reach(lists, query)
    if RADIUS is not None:
        radius = RADIUS(radius, columns)
    radius = radius * MARGIN + SMALLEST_SAFE_SUM
    return (whole_power(radius, POWER) if POWER else radius) * MARGIN + SMALLEST_SAFE_SUM


def push(nodes: np.ndarray, bounds: np.ndarray, top: int, node: int, some: Any, limits: Any) -> int:
    """Stack a node if `some` bound is within its limit, and return the next free place."""
    nodes[top] = node
    store(bounds, (top, 0), some)
    return top + (bits(some <= limits) != 0)


def gaps(values: Any, boxes: np.ndarray, node: int, column: int) -> Any:
    """Return the differences in one column from a packet to the nearest points of a box."""
    lows, highs = repeat(boxes[node, 0, column], LANES), repeat(boxes[node, 1, column], LANES)
    return minimum(maximum(values, lows), highs) - values


def add_column(sums: Any, differences: Any, units: np.ndarray, column: int) -> Any:
    """Add the powers of a vector of differences in one column."""
    sizes = abs(differences)
    if CATEGORIES and column >= len(units):
        sizes = minimum(sizes, repeat(1.0, LANES))
    elif SCALED:
        sizes = sizes / units[column]
    return sums + whole_power(sizes, POWER) if POWER else maximum(sums, sizes)
