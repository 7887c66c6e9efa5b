"""The pruned search: make sketches of rows, bound distances by them, and measure what is left.

A *sketch* is a short row of `int16`, handled in pairs, one pair a *step*. Its numeric steps come
first, and then the codes of its categories. A *bound* is the distance between two sketches in the
norm `NORM` (squared for L2), or any part of that sum. A bound that overflows comes out too small,
which costs time but never a neighbour. `search_tiles`, at the end, is the main loop.
"""

from typing import Any, NamedTuple

import numpy as np

from knncli.jit.language import (
    CACHE_LINE,
    GROUP,
    PER_JOB,
    any_at_most,
    assume,
    bit_count,
    bits,
    broadcast,
    broadcast_pair,
    consecutive,
    element,
    float_bits,
    for_each,
    lane_numbers,
    load,
    load_pairs,
    lowest_bit,
    maximum,
    minimum,
    out_of_line,
    pair_maxima,
    pair_products,
    pair_sums,
    pairs,
    prefetch,
    repeat,
    square_root,
    store,
    where,
)
from knncli.kernels.distances import CATEGORIES, INFINITY, RADIUS, Operands, distance, sum_ceiling
from knncli.kernels.topk import Lists, offer, reach, settle

NORM: float = PER_JOB
BLOCK: int = PER_JOB  # the rows whose bounds fill two vector registers
LARGEST: int = PER_JOB  # coordinate of a sketch

ZEROS, ONES, MINUS_TWOS = np.array([0, 0, 1, 1, -2, -2], np.int16).view(np.int32)  # as pairs


# Sketches. Projecting in whole numbers is exact, and twice as fast as in floats.

LARGEST_INPUT = 2**15 - 1  # coordinate of a point that is to be projected
ROUNDER = 1.5 * 2**52  # adding this leaves the nearest whole number in the low bits


def place_points(
    rows: np.ndarray, centre: np.ndarray, weights: np.ndarray, sketches: np.ndarray
) -> None:
    """Sketch the first `len(centre)` of the (rows, columns) as they are, with no projection."""
    for row in range(len(rows)):
        place_row(rows, row, centre, weights, LARGEST, sketches, row)


def place_row(
    rows: np.ndarray,
    row: int,
    centre: np.ndarray,
    weights: np.ndarray,
    largest: int,
    points: np.ndarray,
    point: int,
) -> None:
    """Centre, scale, clip and round a row's numbers into one of the `int16` points."""
    for column in range(len(centre)):
        value = (rows[row, column] - centre[column]) * weights[column]
        points[point, column] = rounded(value, largest)


def rounded(value: float, largest: int) -> np.int16:
    """Return the nearest whole number that is at most `largest` in size."""
    clipped = minimum(maximum(value, -1.0 * largest), 1.0 * largest)
    return np.int16(float_bits(clipped + ROUNDER))


class Projection(NamedTuple):
    """A matrix of `int16`, without the pairs of columns that it ignores.

    Args:
        columns: (pairs,) the first column of each pair that it reads.
        blocks: (blocks, pairs, 2 * BLOCK) those pairs, for `BLOCK` directions at a time.
        radius: Longer points are shortened to this, so that no product leaves 32 bits.
        factor: What turns a product into a coordinate of the sketch.
    """

    columns: np.ndarray
    blocks: np.ndarray
    radius: float
    factor: float


class ProjectionScratch(NamedTuple):
    """Working memory for one group of rows."""

    points: np.ndarray  # (GROUP, columns rounded up to even) `int16`
    products: np.ndarray  # (GROUP, blocks * BLOCK)


def project_rows(
    rows: np.ndarray,
    centre: np.ndarray,
    weights: np.ndarray,
    projection: Projection,
    scratch: ProjectionScratch,
    sketches: np.ndarray,
    width: int,
) -> float:
    """Fill the first `width` columns of `sketches`. Return how often a point has been rounded."""
    roundings, first = 1.0, 0
    while first < len(rows):
        members = minimum(len(rows) - first, GROUP)
        for member in range(members):
            place_row(rows, first + member, centre, weights, LARGEST_INPUT, scratch.points, member)
            if shorten(scratch.points, member, projection.radius):
                roundings = 2.0
        multiply(scratch.points, projection.columns, projection.blocks, scratch.products)
        for member in range(members):
            for column in range(width):
                value = scratch.products[member, column] * projection.factor
                sketches[first + member, column] = rounded(value, LARGEST)
        first += GROUP
    return roundings


def shorten(points: np.ndarray, point: int, radius: float) -> bool:
    """Move a point to the nearest within `radius` of the origin, and tell whether it had to."""
    squares = np.int64(0)
    for column in range(points.shape[1]):
        squares += np.int32(points[point, column] * points[point, column])
    factor = radius / square_root(squares + 0.0)
    for column in range(points.shape[1] * (factor < 1)):
        points[point, column] = rounded(points[point, column] * factor, LARGEST_INPUT)
    return factor < 1


def multiply(
    points: np.ndarray, columns: np.ndarray, blocks: np.ndarray, products: np.ndarray
) -> None:
    """Multiply the group's points by the matrix."""
    members = consecutive(0)
    for block in range(len(blocks)):
        sums = for_each(repeat(ZEROS, BLOCK))
        for pair in range(len(columns)):
            values = broadcast_pair(points, (members, columns[pair]), BLOCK)
            sums = sums + pair_products(load_pairs(blocks, (block, pair, 0), BLOCK), values)
        store(products, (members, block * BLOCK), sums)


# Bounds, for a block of rows and a group of queries at once


class Tiles(NamedTuple):
    """The sketches of the rows, in tiles of near rows. All tiles have the same number of blocks.

    Args:
        blocks: (blocks, steps, 2 * BLOCK) the sketches.
        offsets: (blocks, stages, BLOCK) the part of each stage's bound that rests on the row alone:
            its sum of squares for L2, and its sum for L1; see `add_step`. L-infinity has none.
        row_ids: (blocks * BLOCK,) the number of the row in each place, or -1.
        boxes: (tiles, 2, head steps) the lowest and highest of the most telling coordinates.
        box_rules: (2, head steps) a cap and then a factor for the difference to a box, so that any difference in
            a category counts as one mismatch.
        stage_ends: (stages,) the steps before which a query leaves a block if no row of it is
            within reach. The last is the number of numeric steps.
        mismatch: The difference between two different categories.
    """

    blocks: np.ndarray
    offsets: np.ndarray
    row_ids: np.ndarray
    boxes: np.ndarray
    box_rules: np.ndarray
    stage_ends: np.ndarray
    mismatch: int


class Probes(NamedTuple):
    """The sketches of a batch of queries. The last three are padded to a multiple of `BLOCK`.

    Args:
        sketches: (queries, 2 * steps). For L2 the numeric steps are multiplied by -2.
        offsets: (stages, queries) as for the rows, before that multiplication.
        heads: (head steps, queries) the coordinates that the boxes have.
        homes: (queries,) the tile that each query falls in.
        limits: (queries,) the largest bound that a row can have and still matter.
    """

    sketches: np.ndarray
    offsets: np.ndarray
    heads: np.ndarray
    homes: np.ndarray
    limits: np.ndarray


class Sieve(NamedTuple):
    """The working memory in which queries meet a block.

    Args:
        queries: (2 * (queries + GROUP),) lists those that a tile concerns, and then from the middle
            on those that are still within reach of the block.
        is_within: The same shape: 1 where the query in that place has survived a stage.
        bounds: (queries, BLOCK) each query's bounds so far.
    """

    queries: np.ndarray
    is_within: np.ndarray
    bounds: np.ndarray


def reach_box(tiles: Tiles, tile: int, probes: Probes, first: int) -> int:
    """Return a mask of the `BLOCK` queries from `first` on whose limits reach the tile's box."""
    bounds = zeros = repeat(ZEROS, BLOCK)
    for step in range(len(probes.heads)):
        values = pairs(load(probes.heads, (step, first), BLOCK))
        below = pairs(broadcast(tiles.boxes, (tile, 0, step), BLOCK)) - values
        above = values - pairs(broadcast(tiles.boxes, (tile, 1, step), BLOCK))
        differences = maximum(maximum(below, above), pairs(zeros))
        if CATEGORIES:
            differences = minimum(differences, pairs(broadcast(tiles.box_rules, (0, step), BLOCK)))
            differences = differences * pairs(broadcast(tiles.box_rules, (1, step), BLOCK))
        bounds = add_differences(bounds, differences)
    return bits(bounds <= load(probes.limits, (first,), BLOCK))


def sift(
    tiles: Tiles, block: int, probes: Probes, sieve: Sieve, first: int, stop: int
) -> tuple[int, int]:
    """Bound a block for `sieve.queries[first:stop]`, and return where the survivors are listed.

    Each stage lists the queries that survive it, and the next takes its groups from that list. So
    no query is carried along by the others of its group, and no branch depends on one bound.
    """
    (queries, is_within, so_far), stage, step = sieve, 0, 0
    assume(so_far.shape[1] == BLOCK)
    while first < stop and stage < len(tiles.stage_ends):
        end, place = tiles.stage_ends[stage], first
        while place < stop:
            # The last group is filled up with repeats of the last query.
            group = element(queries, (minimum(consecutive(place), stop - 1),))
            if stage:
                bounds = load(so_far, (group, 0), BLOCK)
            else:
                bounds = bound_categories(tiles, block, probes.sketches, group)
            if NORM != INFINITY:
                bounds = bounds + load(tiles.offsets, (block, stage, 0), BLOCK)
                bounds = bounds + broadcast(probes.offsets, (stage, group), BLOCK)
            at = step
            while at < end:
                values = load_pairs(tiles.blocks, (block, at, 0), BLOCK)
                asked = broadcast_pair(probes.sketches, (group, 2 * at), BLOCK)
                bounds, at = add_step(bounds, values, asked), at + 1
            store(so_far, (group, 0), bounds)
            limits = element(probes.limits, (group,))
            store(is_within, (consecutive(place),), any_at_most(bounds, limits))
            place += GROUP
        kept = len(queries) // 2
        while first < stop:
            queries[kept] = queries[first]
            kept, first = kept + is_within[first], first + 1
        first, stop, stage, step = len(queries) // 2, kept, stage + 1, end
    return first, stop


def bound_categories(tiles: Tiles, block: int, sketches: np.ndarray, group: Any) -> Any:
    """Return a group's bounds from the codes alone. Each `int16` lane counts mismatches."""
    if not CATEGORIES:
        return for_each(repeat(ZEROS, BLOCK))
    first, stop = tiles.stage_ends[len(tiles.stage_ends) - 1], tiles.blocks.shape[1]
    counts = for_each(pairs(repeat(np.int32((stop - first) * ONES), BLOCK)))
    for step in range(first, stop):
        codes = load_pairs(tiles.blocks, (block, step, 0), BLOCK)
        are_same = codes == broadcast_pair(sketches, (group, 2 * step), BLOCK)
        counts = where(are_same, counts - 1, counts)
    mismatches, difference = pair_sums(counts), tiles.mismatch
    if NORM == INFINITY:
        mismatches = minimum(mismatches, repeat(np.int32(1), BLOCK))
    return mismatches * (difference * difference if NORM == 2 else difference)


def add_step(bounds: Any, values: Any, query: Any) -> Any:
    """Add two coordinates, but for what the offsets hold.

    L2 needs only -2xq here, since (x - q)² = x² + q² - 2xq. Likewise, |x - q| = x + q - 2 min(x, q).
    """
    if NORM == 2:
        return bounds + pair_products(values, query)
    if NORM == 1:
        return bounds + pair_products(minimum(values, query), pairs(repeat(MINUS_TWOS, BLOCK)))
    return add_differences(bounds, abs(values - query))


def add_differences(bounds: Any, differences: Any) -> Any:
    """Add two `int16` differences, which are not negative, to each `int32` bound."""
    if NORM == 2:
        return bounds + pair_products(differences, differences)
    if NORM == INFINITY:
        return maximum(bounds, pair_maxima(differences))
    return bounds + pair_sums(differences)


# Candidates are measured in rounds of rising bounds, until the query's limit rules out the rest.

NO_LIMIT = 2**31 - 1
WORD = 64  # candidates that are compared at once, for one mask
FETCH_AHEAD = 8  # rows


class Margins(NamedTuple):
    """What turns a distance into a limit on bounds; derived in docs/search.md."""

    stretch: float
    slack: float
    columns: int


class Candidates(NamedTuple):
    """The rows that wait to be measured.

    Args:
        counts: (queries,) how many each query has.
        bounds: (queries, room), where the room is for `enough`, a tile and a `WORD`.
        places: The same shape: where the candidates are in `Tiles.row_ids`.
        enough: How many are worth measuring.
        rows: (room,) working memory for one round.
        distances: The same.
    """

    counts: np.ndarray
    bounds: np.ndarray
    places: np.ndarray
    enough: int
    k: int
    rows: np.ndarray
    distances: np.ndarray


@out_of_line
def measure(
    operands: Operands,
    lists: Lists,
    row_ids: np.ndarray,
    query: int,
    margins: Margins,
    waiting: Candidates,
) -> int:
    """Offer a query what matters of its candidates, and return its new limit."""
    rows, distances, count = waiting.rows, waiting.distances, waiting.counts[query]
    waiting.counts[query] = 0
    store(waiting.bounds, (query, count), repeat(np.int32(NO_LIMIT), WORD))
    lowest, wanted = -NO_LIMIT - 1, waiting.k
    while True:
        limit = limit_for(reach(lists, query), margins)
        if lowest > limit:
            return limit
        highest = cut_off(waiting.bounds, query, count, wanted, maximum(lowest, 0), limit)
        chosen = pick_rows(waiting, query, count, lowest, highest, row_ids)
        # Measuring them all before any is offered lets the processor overlap the work.
        ceiling = sum_ceiling(reach(lists, query))
        for at in range(-FETCH_AHEAD, chosen):
            if at + FETCH_AHEAD < chosen:
                fetch_row(operands.rows, rows[at + FETCH_AHEAD])
            if at >= 0:
                distances[at] = distance(operands, rows[at], query, ceiling)
        for at in range(chosen):
            offer(lists, query, distances[at], rows[at])
        settle(lists, query)
        lowest, wanted = highest + 1, 2 * wanted


def cut_off(bounds: np.ndarray, query: int, count: int, wanted: int, low: int, high: int) -> int:
    """Bisect for a value up to `high` with about `wanted` of the first `count` bounds within."""
    value = high
    while count > wanted:
        within = first = 0
        while first < count:
            is_within = load(bounds, (query, first), WORD) <= value
            within, first = within + bit_count(bits(is_within)), first + WORD
        low, high = where(within < wanted, value + 1, low), where(within < wanted, high, value)
        if (wanted <= within) & (within <= wanted + wanted // 8 + 2) | (
            high - low <= high // 256 + 1
        ):
            break
        value = int(square_root((low + 1.0) * high))  # bounds can be of any size
    return high


def pick_rows(
    waiting: Candidates, query: int, count: int, lowest: int, highest: int, row_ids: np.ndarray
) -> int:
    """List the rows whose bounds lie from `lowest` to `highest`, and return how many they are."""
    chosen = first = 0
    while first < count:
        some = load(waiting.bounds, (query, first), WORD)
        mask = bits((lowest <= some) & (some <= highest))
        mask &= ~(-2 << (minimum(count - first, WORD) - 1))  # since `1 << 64` is undefined
        while mask:
            row = row_ids[waiting.places[query, first + lowest_bit(mask)]]
            waiting.rows[chosen] = row
            chosen, mask = chosen + (row >= 0), mask & (mask - 1)
        first += WORD
    return chosen


def fetch_row(rows: np.ndarray, row: int) -> None:
    """Start fetching a row from memory."""
    column = 0
    while column < rows.shape[1]:
        prefetch(rows, (row, column))
        column += CACHE_LINE // rows.itemsize


def limit_for(distance: float, margins: Margins) -> int:
    """Return the largest bound that a row within `distance` can have."""
    if RADIUS is not None:
        distance = RADIUS(distance, margins.columns)
    limit = distance * margins.stretch + margins.slack
    if NORM == 2:
        limit *= limit
    return int(limit) if limit < NO_LIMIT else NO_LIMIT


# The main loop. Measuring a row costs as much as bounding hundreds, so candidates wait until a query
# has several times k of them: the likeliest then lower its limit, which rules out most others.

CHUNK = 128  # queries whose sketches and bounds stay in the first-level cache


class Route(NamedTuple):
    """Some visits to tiles. A long search comes in several routes, so that it can be interrupted.

    A visit to `~tile` is for the queries whose home it is, so that their limits fall early. A visit
    to `tile` is for all the others.
    """

    visits: np.ndarray  # (visits,)
    is_last: bool  # then no candidate may be left waiting
    margins: Margins


def search_tiles(
    operands: Operands,
    lists: Lists,
    tiles: Tiles,
    probes: Probes,
    route: Route,
    waiting: Candidates,
    sieve: Sieve,
) -> None:
    """Gather candidates along the route, and measure them whenever a query has enough."""
    queries, (visits, is_last, margins) = len(operands.queries), route
    blocks = len(tiles.blocks) // len(tiles.boxes)
    for query in range(queries):
        probes.limits[query] = limit_for(reach(lists, query), margins)
    for visit in range(len(visits)):
        at_home, tile = visits[visit] < 0, maximum(visits[visit], ~visits[visit])
        count = list_active(tiles, tile, probes, queries, at_home, sieve.queries)
        enough, first = waiting.k if at_home else waiting.enough, 0
        while first < count:
            stop = minimum(first + CHUNK, count)
            for block in range(tile * blocks, (tile + 1) * blocks):
                start, end = sift(tiles, block, probes, sieve, first, stop)
                for at in range(start, end):
                    gather(sieve.bounds, block, sieve.queries[at], probes.limits, waiting)
            for at in range(first, stop):
                query = sieve.queries[at]
                if waiting.counts[query] >= enough:
                    probes.limits[query] = measure(
                        operands, lists, tiles.row_ids, query, margins, waiting
                    )
            first = stop
    for query in range(queries * is_last):
        measure(operands, lists, tiles.row_ids, query, margins, waiting)


def list_active(
    tiles: Tiles, tile: int, probes: Probes, queries: int, at_home: bool, active: np.ndarray
) -> int:
    """List the queries that a visit concerns, and return how many they are."""
    count = first = 0
    while first < queries:
        mask = bits(load(probes.homes, (first,), BLOCK) == tile)
        if not at_home:
            mask = ~mask & reach_box(tiles, tile, probes, first)
        mask &= (1 << minimum(queries - first, BLOCK)) - 1
        while mask:
            active[count] = first + lowest_bit(mask)
            count += 1
            mask &= mask - 1
        first += BLOCK
    return count


def gather(
    bounds: np.ndarray, block: int, query: int, limits: np.ndarray, waiting: Candidates
) -> None:
    """Add the block's rows that are within the query's limit to its candidates."""
    some, end, start = load(bounds, (query, 0), BLOCK), waiting.counts[query], block * BLOCK
    mask = bits(some <= limits[query])
    if mask == (1 << BLOCK) - 1:  # as in all of a query's first tile
        store(waiting.bounds, (query, end), some)
        store(waiting.places, (query, end), start + lane_numbers(BLOCK))
        mask, end = 0, end + BLOCK
    while mask:
        waiting.bounds[query, end] = bounds[query, lowest_bit(mask)]
        waiting.places[query, end] = start + lowest_bit(mask)
        mask, end = mask & (mask - 1), end + 1
    waiting.counts[query] = end
