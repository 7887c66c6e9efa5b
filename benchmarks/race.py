"""Race `knncli.nearest` against the peers' exact searches, on equal terms.

A heat on a few queries estimates each peer's time. The peers that could win then run the whole job
exactly as often as we do, and everyone's best time counts. All take turns, in rounds, so that a
slow spell of the machine cannot fall on one side only. Builds are included, and converting the
input to a peer's preferred type is not.
"""

import time
from functools import partial

import measure
import numpy as np
import peers

import knncli

HEAT_SHARE = 25  # a heat has one in so many of the queries
FINALIST_MARGIN = 1.3
CHECKED_QUERIES = 40
ROUNDS = 3


def race(train, queries, k, rivals, metric="l2", sample=None, budget=1.0, method="auto"):
    """Return our seconds, and those of the fastest peers by name.

    Very slow peers are timed on `sample` queries and scaled up, less their time for one query.
    """
    p = metric if metric == "cosine" else float(metric[1:])
    ours = partial(knncli.nearest, train, queries, k, metric=metric, search=method)
    distances = ours().distances  # this compiles, and the heat imports the peers
    floats = train.astype("f4", copy=False), queries[:sample].astype("f4", copy=False)
    entries = {}
    for name, search in rivals.items():
        rows, asked = (train, queries[:sample]) if search is peers.numkong_bytes else floats
        entries[name] = partial(search, rows, k=k, p=p), asked
    heats = {name: heat(*entry) for name, entry in entries.items()}
    best = min(whole for _, whole in heats.values())
    runs = int(np.clip(budget / best / ROUNDS, 1, 10))
    finalists = {}
    for name, (_, whole) in sorted(heats.items(), key=lambda entry: entry[1][1]):
        # Short heats are too rough to rule a peer out.
        if whole <= FINALIST_MARGIN * min(finalists.values(), default=np.inf) + 0.02:
            search, asked = entries[name]
            finalists[name], rows = best_of(partial(search, asked), runs)
            check_neighbours(name, train, asked, rows, distances, p)
    our_best = best_of(ours, runs)[0]
    for _ in range(ROUNDS - 1):
        for name, seconds in finalists.items():
            finalists[name] = min(seconds, best_of(partial(*entries[name]), runs)[0])
        our_best = min(our_best, best_of(ours, runs)[0])
    return our_best, {
        name: seconds + (seconds - heats[name][0]) * (len(queries) / len(entries[name][1]) - 1)
        for name, seconds in finalists.items()
    }


def heat(search, queries):
    """Return a peer's time for one query, and an estimate for all of them."""
    rows, k = search.args[0], search.keywords["k"]
    search.func(rows[: k + 600], queries[:1], **search.keywords)
    few = min(len(queries), max(16, len(queries) // HEAT_SHARE))
    fixed = measure.seconds(partial(search, queries[:1]), budget=0.02)
    if few == 1:
        return fixed, fixed
    some = measure.seconds(partial(search, queries[:few]), budget=0.02)
    fixed = min(fixed, some)
    return fixed, fixed + (some - fixed) * len(queries) / few


def best_of(work, runs):
    """Return the best time of so many runs, and the last result."""
    time.sleep(0.1)  # the idle threads of whatever ran before spin for a while
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return min(times), result


def check_neighbours(name, train, queries, rows, distances, p):
    """Ties and `float32` let a peer list other rows, but they must be as near as ours."""
    asked = queries[:CHECKED_QUERIES, None].astype(float)
    found = train[rows.reshape(len(queries), -1)[: len(asked)]].astype(float)
    if p == peers.COSINE:
        lengths = np.linalg.norm(found, axis=2) * np.linalg.norm(asked, axis=2)
        theirs = 1 - (found * asked).sum(axis=2) / lengths
    else:
        theirs = np.linalg.norm(found - asked, p, axis=2)
    expected = distances[: len(asked)]
    if not np.allclose(np.sort(theirs), expected, rtol=1e-2, atol=1e-2 * expected.mean() + 1e-6):
        raise SystemExit(f"{name} found other neighbours than knn did.")
