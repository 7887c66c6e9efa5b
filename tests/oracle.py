"""Slow, obvious answers in exact arithmetic. Nothing here comes from `knncli`."""

import math
from collections import defaultdict
from fractions import Fraction


def rank_key(row, query, metric):
    """An exact value that rises with the distance."""
    row, query = [Fraction(x) for x in row], [Fraction(x) for x in query]
    if metric == "cosine":
        dot = sum(a * b for a, b in zip(row, query, strict=True))
        squares = sum(a * a for a in row) * sum(b * b for b in query)
        return -dot * abs(dot) / squares if squares else 0
    gaps = [abs(a - b) for a, b in zip(row, query, strict=True)]
    return max(gaps) if metric == "linf" else sum(gap ** int(metric[1:]) for gap in gaps)


def nearest_rows(train, queries, k, metric):
    train = train.tolist()
    return [
        sorted(range(len(train)), key=lambda r: (rank_key(train[r], query, metric), r))[:k]
        for query in queries.tolist()
    ]


def time_warping(one, other, window):
    """The whole table, by a plain double loop. NaN pads a series at its end."""
    one, other = ([x for x in series if not math.isnan(x)] for series in (one, other))
    steps = math.ceil(Fraction(str(window)) * max(len(one), len(other)))
    longer_by = len(other) - len(one)
    table = defaultdict(lambda: math.inf, {(-1, -1): 0.0})
    for i, x in enumerate(one):
        for j, y in enumerate(other):
            if min(longer_by, 0) - steps <= j - i <= max(longer_by, 0) + steps:
                best = min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
                table[i, j] = (x - y) * (x - y) + best
    return math.sqrt(table[len(one) - 1, len(other) - 1])


def votes_of_rows(distances, k, weights, distance_tie, temperature=0.07):
    """Each row's vote, from exact distances."""
    order = sorted(range(len(distances)), key=lambda row: (distances[row], row))
    votes = {row: Fraction(1) for row in order[:k]}
    if distance_tie == "share":
        last = distances[order[k - 1]]
        tied = [row for row in order if distances[row] == last]
        left = k - sum(distance < last for distance in distances)
        votes |= {row: Fraction(left, len(tied)) for row in tied}
    nearest = distances[order[0]]
    beyond = min((distances[row] for row in order if row not in votes), default=math.inf)

    def weight(distance):
        if weights == "distance":
            return Fraction(1, distance) if nearest else distance == 0
        if weights == "softmax":
            return Fraction(math.exp((nearest - distance) / temperature))
        if weights == "triangular" and nearest < beyond < math.inf:
            return 1 - Fraction(distance, beyond)
        return 1

    return {row: vote * weight(distances[row]) for row, vote in votes.items()}


def balanced(votes, labels):
    return {row: vote / labels.count(labels[row]) for row, vote in votes.items()}


def class_probabilities(votes, labels):
    probabilities, total = defaultdict(Fraction), sum(votes.values())
    for row, vote in votes.items():
        probabilities[labels[row]] += vote / total
    return probabilities


def leaders(probabilities):
    most = max(probabilities.values())
    return sorted(label for label, value in probabilities.items() if value == most)


def winner(probabilities, votes, labels, distances, vote_tie):
    tied = leaders(probabilities)
    if vote_tie == "nearest" and len(tied) > 1:
        return min(tied, key=lambda c: min(distances[row] for row in votes if labels[row] == c))
    return tied[-1] if vote_tie == "highest" else tied[0]


def image_distortion(query, image, warp, cap):
    """The formula, pixel by pixel. Images are black beyond their edges."""
    height, width = len(query), len(query[0])

    def gradients(pixels):
        def at(y, x):
            return int(pixels[y][x]) if 0 <= y < height and 0 <= x < width else 0

        smooth = ((-1, 1), (0, 2), (1, 1))
        return {
            (y, x): (
                sum(w * (at(y + d, x + 1) - at(y + d, x - 1)) for d, w in smooth),
                sum(w * (at(y + 1, x + d) - at(y - 1, x + d)) for d, w in smooth),
            )
            for y in range(-warp - 1, height + warp + 1)
            for x in range(-warp - 1, width + warp + 1)
        }

    def square(reach):
        return [(y, x) for y in range(-reach, reach + 1) for x in range(-reach, reach + 1)]

    ours, theirs = gradients(query), gradients(image)
    total = 0
    for y in range(height):
        for x in range(width):
            costs = (
                sum(
                    round(math.dist(ours[y + cy, x + cx], theirs[y + sy + cy, x + sx + cx]) ** 2)
                    for cy, cx in square(1)
                )
                for sy, sx in square(warp)
            )
            total += min(cap, *costs)
    return total
