"""Release 48037f9 ran this to write the table, the pickles and their answers."""

import pickle
from pathlib import Path

import numpy as np

import knncli

rng = np.random.RandomState(0)
size, colour = rng.normal(10, 3, 90).round(2), rng.choice(["red", "blue", "green"], 90)
weight = (size * 40 + rng.normal(0, 60, 90)).round(1)
kind = np.where(size + 2 * (colour == "red") + rng.normal(0, 1, 90) > 12.5, "ripe", "raw")
lines = [
    f"F{n},{n // 3},{2000 + n},{'' if n % 17 == 5 else size[n]},{weight[n]},{colour[n]},{kind[n]}"
    for n in range(90)
]
lines += [lines[3].replace("F", "G"), "G1,30,2090,3.5,150.5,blue,ripe", "G2,30,2091,40,90,red,ripe"]
Path("fruit.csv").write_text("\n".join(["tag,tree,day,size,weight,colour,label", *lines, ""]))

rows, queries = rng.normal(size=(40, 3)).round(1), rng.normal(size=(6, 3)).round(1)
labels = np.array(["a", "b", "c"])[(rows[:, 0] > 0) + (rows[:, 1] > 0).astype(int)]
estimators = {
    "classifier": knncli.KNNClassifier(3, weights="distance", p=1).fit(rows, labels),
    "cosine": knncli.KNNClassifier(4, metric="cosine", search="pruned").fit(rows, labels),
    "weighted": knncli.KNNRegressor(metric_params={"w": [1, 4, 9]}, n_jobs=1).fit(
        rows, rows.sum(axis=1) / 3 + 1e6
    ),
    "integers": knncli.KNNRegressor(2).fit((rows * 10).astype(int), np.zeros(40)),
    "unfitted": knncli.KNNClassifier(7, vote_tie="lowest"),
}
answers = {"queries": queries}
for name, estimator in estimators.items():
    Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator, protocol=4))
    if name != "unfitted":
        answers[name] = estimator.predict(queries)
        answers[f"{name}_distances"], answers[f"{name}_rows"] = estimator.kneighbors(queries)
np.savez("answers.npz", **answers)
