"""What a careful user would write without knn: python peer_scripts.py JOB [ARGUMENT...]

Each job imports only what it needs.
"""

import sys
from pathlib import Path

import numpy as np

EMBEDDED = Path(__file__).parent.parent / "knncli" / "data" / "embedded"
KS = range(1, 21)


def correct_by_k(neighbour_labels, truths):
    counts, each = np.zeros((len(truths), neighbour_labels.max() + 1), int), np.arange(len(truths))
    for column in neighbour_labels.T:
        counts[each, column] += 1
        yield (counts.argmax(axis=1) == truths).sum()


def write_sweep(accuracies, total):
    from matplotlib.figure import Figure

    np.savetxt("peer.csv", np.column_stack([KS, accuracies]), "%.9g", ",", header="k,accuracy")
    half = 1.96 * np.sqrt(accuracies * (1 - accuracies) / total)
    axes = Figure().subplots()
    axes.plot(KS, accuracies, marker="o")
    axes.fill_between(KS, accuracies - half, accuracies + half, alpha=0.2)
    axes.set(xlabel="k", ylabel="accuracy", title="Accuracy against k", xticks=KS)
    axes.figure.savefig("peer.png", dpi=150)


def mnist_sweep(peer):
    import gzip

    import peers

    def read(name, offset):
        content = gzip.decompress((EMBEDDED / "mnist" / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=offset)

    train, test = (
        read(f"{p}-images-idx3", 16).reshape(-1, 784).astype("f4") for p in ("train", "t10k")
    )
    labels, truths = (read(f"{part}-labels-idx1", 8) for part in ("train", "t10k"))
    rows = getattr(peers, peer)(train, test, max(KS))
    write_sweep(np.fromiter(correct_by_k(labels[rows], truths), int) / len(test), len(test))


def read_table(path):
    import pandas as pd

    frame = pd.read_csv(path)
    return frame.iloc[:, :-1].to_numpy(), pd.factorize(frame.iloc[:, -1], sort=True)[0]


def ten_folds():
    from sklearn.model_selection import StratifiedKFold

    return StratifiedKFold(10, shuffle=True, random_state=0)


def grid_search(path):
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier

    x, y = read_table(path)
    search = GridSearchCV(
        KNeighborsClassifier(), {"n_neighbors": KS}, cv=ten_folds(), n_jobs=2, refit=False
    )
    write_sweep(search.fit(x, y).cv_results_["mean_test_score"], len(y))


def search_once_a_fold(path):
    import peers

    x, y = read_table(path)
    labels = np.empty((len(y), max(KS)), int)
    for train, test in ten_folds().split(x, y):
        labels[test] = y[train][peers.scikit_learn(x[train], x[test], max(KS))]
    write_sweep(np.fromiter(correct_by_k(labels, y), int) / len(y), len(y))


def evaluate_iris(draw=""):
    from sklearn.datasets import load_iris
    from sklearn.metrics import ConfusionMatrixDisplay, classification_report, confusion_matrix
    from sklearn.model_selection import cross_val_predict
    from sklearn.neighbors import KNeighborsClassifier

    x, y = load_iris(return_X_y=True)
    predictions = cross_val_predict(KNeighborsClassifier(), x, y, cv=ten_folds())
    print(classification_report(y, predictions), confusion_matrix(y, predictions))
    if draw:
        ConfusionMatrixDisplay.from_predictions(y, predictions).figure_.savefig("peer.png", dpi=150)


def iris_boundary():
    from sklearn.datasets import load_iris
    from sklearn.inspection import DecisionBoundaryDisplay
    from sklearn.neighbors import KNeighborsClassifier

    x, y = load_iris(return_X_y=True)
    x = x[:, [1, 3]]
    shown = DecisionBoundaryDisplay.from_estimator(
        KNeighborsClassifier().fit(x, y), x, grid_resolution=130, response_method="predict"
    )
    shown.ax_.scatter(*x.T, c=y)
    shown.figure_.savefig("peer.png", dpi=150)


def predict(path, new_path):
    from sklearn.neighbors import KNeighborsClassifier

    model = KNeighborsClassifier(n_jobs=-1).fit(*read_table(path))
    np.savetxt("peer.csv", model.predict(read_table(new_path)[0]), "%d", header="prediction")


def compare(baseline, candidate):
    import pandas as pd
    from scipy.stats import binomtest

    old, new = (pd.read_csv(path)["correct"] for path in (baseline, candidate))
    print(binomtest(int((old & ~new).sum()), int((old != new).sum())).pvalue)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
