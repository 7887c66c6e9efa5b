"""Loading a table, against `pandas.read_csv` on the same file.

pandas only parses. `knncli.load` also checks the file, gives each column its role and builds the
matrix, so the ratio is what that work costs. The two take turns, and each keeps its best time.
"""

import tempfile
from functools import partial
from pathlib import Path

import measure
import numpy as np
import pandas as pd

import knncli

TURNS = 7


def numbers(rows, columns, blank_share=0.01):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, columns)).round(4)
    values[rng.random(values.shape) < blank_share] = np.nan
    return pd.DataFrame(values).add_prefix("x").assign(label=rng.choice(list("abc"), rows))


def digits(rows):
    train = knncli.load("mnist", train_rows=rows).train
    return pd.DataFrame(train.features).add_prefix("pixel").assign(label=train.targets)


def tables():
    """Yield a name, the text of a file, and the separator that pandas needs for it."""
    yield "100,000 x 20, 1% blank", numbers(100_000, 20).to_csv(index=False), ","
    yield "200 x 20,000, 1% blank", numbers(200, 20_000).to_csv(index=False), ","
    yield "10,000 MNIST digits", digits(10_000).to_csv(index=False), ","
    aligned = numbers(100_000, 20, 0).to_csv(index=False).replace(",", "   ")
    yield "100,000 x 20, runs of spaces", aligned, r"\s+"


def main():
    measure.print_head("Table", "knn", "pandas.read_csv", "Times as long")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.txt")
        for name, text, separator in tables():
            path.write_text(text, newline="")
            rivals = (
                partial(knncli.load, path, quiet=True),
                partial(pd.read_csv, path, sep=separator),
            )
            turns = [[measure.seconds(work, most=1) for work in rivals] for _ in range(TURNS)]
            ours, theirs = np.min(turns, axis=0)
            times = map(measure.duration, (ours, theirs))
            measure.print_row(name, *times, f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
