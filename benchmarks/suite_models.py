"""One row at a time from a loaded model, beside a scikit-learn pipeline that does the same."""

import tempfile
from pathlib import Path

import measure
import numpy as np
import pandas as pd
import workloads
from sklearn.compose import make_column_transformer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import knncli

ROWS, CALLS = 20_000, 100
MODELS = {
    "Standard scaling, k = 5": {"scale": "standard"},
    "Curves, k = 100": {"learn": "curves", "weights": "softmax", "temperature": 0.8, "k": 100},
}


def main():
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(workloads.generated("skewed", ROWS + CALLS, 12)).add_prefix("x")
    words = {f"c{n}": random.choice(list("abcde"), len(numbers)) for n in range(4)}
    table, labels = numbers.assign(**words), (numbers.x0 > numbers.x1).astype(int)
    singles = [table[at : at + 1] for at in range(ROWS, ROWS + CALLS)]
    encode = make_column_transformer(
        (StandardScaler(), list(numbers)), (OneHotEncoder(sparse_output=False), list(words))
    )
    peer = make_pipeline(encode, KNeighborsClassifier()).fit(table[:ROWS], labels[:ROWS])
    measure.print_race_head()
    for name, options in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            knncli.fit((table[:ROWS], labels[:ROWS]), quiet=True, **options).save(
                Path(folder, "m.knn")
            )
            model = knncli.load_model(Path(folder, "m.knn"))
        ours = measure.seconds(
            lambda m=model: [m.predict(row, quiet=True).table for row in singles]
        )
        theirs = measure.seconds(lambda: [peer.predict(row) for row in singles])
        measure.print_race(name, ours / CALLS, {"scikit-learn, k = 5": theirs / CALLS}, "1x")


if __name__ == "__main__":
    main()
