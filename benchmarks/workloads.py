"""The data that the benchmarks search."""

import numpy as np

import knncli


def image_set(name):
    data = knncli.load(name)
    return np.array(data.train.features), np.array(data.test.features)


def generated(kind, rows, columns, seed=0):
    """Whole numbers as bytes, floats as `float32`."""
    rng = np.random.default_rng([seed, columns])

    def noise(count, width=columns):
        return rng.standard_normal((count, width), np.float32)

    if kind == "uniform":
        return rng.random((rows, columns), np.float32)
    if kind == "noise":
        return noise(rows)
    if kind == "clusters":
        result = noise(rows)
        result += 4 * noise(50)[rng.integers(0, 50, rows)]
        return result
    if kind == "skewed":  # correlated, long-tailed and rounded, much as in real tables
        factors = (
            noise(rows, 1 + columns // 3) + noise(8, 1 + columns // 3)[rng.integers(0, 8, rows)]
        )
        mixed = factors @ noise(factors.shape[1]) / factors.shape[1] ** 0.5 + noise(rows) / 3
        values = np.exp(mixed / 2).round(2)
        return (values - values.mean(axis=0)) / values.std(axis=0)
    if kind == "long tails":  # independent and log-normal, much as amounts of money are
        values = np.exp(1.5 * noise(rows))
        return (values - values.mean(axis=0)) / values.std(axis=0)
    if kind == "spectrum":  # variance falls as 1/i, in random directions, much as in embeddings
        turn = np.linalg.qr(noise(columns))[0]
        return noise(rows) @ (turn / np.sqrt(np.arange(1, columns + 1, dtype="f4"))[:, None])
    if kind == "pixels":  # smooth, and clipped at black and white
        waves = np.cos(np.outer(np.arange(1, 25), np.linspace(0, 6, columns)), dtype="f4")
        light = noise(rows, 24) @ (waves * 70 / np.sqrt(np.arange(1, 25, dtype="f4"))[:, None])
        light += rng.integers(50, 80, light.shape, np.uint8)
        return light.clip(0, 255, out=light).astype(np.uint8)
    if kind == "small whole":
        return rng.integers(0, 5, (rows, columns), np.uint8)
    if kind == "duplicates":
        distinct = noise(10 + rows // 200)
        return distinct[rng.integers(0, len(distinct), rows)]
    raise ValueError(kind)


def split(kind, rows, queries, columns):
    both = generated(kind, rows + queries, columns)
    return both[:rows], both[rows:]
