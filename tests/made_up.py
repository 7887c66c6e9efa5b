"""Made-up data that several test files use."""

import numpy as np
import pandas as pd


def noisy_table(rows=300, noise=12, seed=0):
    """Make a table whose class is the sign of `a` times the sign that `kind` stands for."""
    random = np.random.RandomState(seed)
    table = pd.DataFrame(random.normal(size=(rows, noise))).add_prefix("noise")
    table["a"], table["kind"] = random.normal(size=rows), random.choice(list("pqrs"), rows)
    table["colour"] = random.choice(["red", "green", "blue"], rows)
    table["label"] = np.where((table["a"] > 0) == table["kind"].isin(["p", "q"]), "yes", "no")
    return table
