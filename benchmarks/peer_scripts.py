"""What a careful user would write without knn: python peer_scripts.py JOB [ARGUMENT...]

Each job imports only what it needs.
"""

import sys
from pathlib import Path

import numpy as np

EMBEDDED = Path(__file__).parent.parent / "knncli" / "io" / "embedded"
KS = range(1, 21)


def correct_by_k(neighbour_labels, truths):
    counts, each = np.zeros((len(truths), neighbour_labels.max() + 1), int), np.arange(len(truths))
    for column in neighbour_labels.T:
        counts[each, column] += 1
        yield (counts.argmax(axis=1) == truths).sum()


def write_sweep(accuracies, total, xs=KS):
    from matplotlib.figure import Figure

    np.savetxt("peer.csv", np.column_stack([xs, accuracies]), "%.9g", ",", header="x,accuracy")
    half = 1.96 * np.sqrt(accuracies * (1 - accuracies) / total)
    axes = Figure().subplots()
    axes.plot(xs, accuracies, marker="o")
    axes.fill_between(xs, accuracies - half, accuracies + half, alpha=0.2)
    axes.set(xlabel="k", ylabel="accuracy", title="Accuracy against k")
    axes.figure.savefig("peer.png", dpi=150)


def read_mnist(packed):
    """From the gzipped files, as on a first run; or from arrays that were unpacked before."""
    import gzip

    def read(name, dimensions):
        if not packed:
            return np.load(f"{name}.npy")
        path = EMBEDDED / "mnist" / f"{name}-idx{dimensions}-ubyte.gz"
        return np.frombuffer(
            gzip.decompress(path.read_bytes()), np.uint8, offset=4 + 4 * dimensions
        )

    for part in ("train", "t10k"):
        yield read(f"{part}-images", 3).reshape(-1, 784).astype("f4")
        yield read(f"{part}-labels", 1)


def mnist_sweep(peer, packed=""):
    import peers

    train, labels, test, truths = read_mnist(packed)
    rows = getattr(peers, peer)(train, test, max(KS))
    write_sweep(np.fromiter(correct_by_k(labels[rows], truths), int) / len(test), len(test))


def mnist_curve():
    import peers

    (train, labels, test, truths), sizes, best = read_mnist(""), (100, 1000, 10_000, 60_000), []
    for size in sizes:
        search = peers.faiss_panorama if size > 10_000 else peers.faiss_flat
        best.append(max(correct_by_k(labels[search(train[:size], test, 5)], truths)))
    write_sweep(np.array(best) / len(test), len(test), sizes)


def read_table(path):
    import pandas as pd

    frame = pd.read_csv(path)
    return frame.iloc[:, :-1].to_numpy(), pd.factorize(frame.iloc[:, -1], sort=True)[0]


def ten_folds():
    from sklearn.model_selection import StratifiedKFold

    return StratifiedKFold(10, shuffle=True, random_state=0)


def neighbour_labels(x, y, k, p=2):
    """Standardise each fold, and search it once with scikit-learn's fastest method here."""
    import peers

    labels = np.empty((len(y), k), int)
    for train, test in ten_folds().split(x, y):
        scaled = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
        labels[test] = y[train][peers.scikit_learn(scaled[train], scaled[test], k, p)]
    return labels


def search_once_a_fold(path):
    x, y = read_table(path)
    write_sweep(np.fromiter(correct_by_k(neighbour_labels(x, y, max(KS)), y), int) / len(y), len(y))


def rare_sweep(path):
    x, y = read_table(path)
    ks = np.arange(1, 101)
    finds = neighbour_labels(x, y, 100).cumsum(axis=1) / ks > y.mean()
    write_sweep((finds[y == 1].mean(axis=0) + 1 - finds[y == 0].mean(axis=0)) / 2, len(y), ks)


def evaluate_table(path, p=2):
    from sklearn.metrics import classification_report, confusion_matrix

    x, y = read_table(path)
    predictions = np.eye(y.max() + 1)[neighbour_labels(x, y, 5, int(p))].sum(axis=1).argmax(axis=1)
    print(classification_report(y, predictions), confusion_matrix(y, predictions))


def evaluate_arrays(path):
    from sklearn.neighbors import KNeighborsClassifier

    data = np.load(path)
    model = KNeighborsClassifier(n_jobs=-1).fit(data["x_train"], data["y_train"])
    print(model.score(data["x_test"], data["y_test"]))


def probe(folder):
    import faiss

    train, labels, test, truths = (
        np.load(f"{folder}/{name}.npy") for name in ("x_train", "y_train", "x_test", "y_test")
    )
    faiss.normalize_L2(train)
    faiss.normalize_L2(test)
    similarities, rows = faiss.knn(test, train, 200, faiss.METRIC_INNER_PRODUCT)
    cells, weights = (
        np.arange(len(test))[:, None] * 1000 + labels[rows],
        np.exp(similarities / 0.07),
    )
    for k in (10, 20, 100, 200):
        votes = np.bincount(cells[:, :k].ravel(), weights[:, :k].ravel(), len(test) * 1000)
        votes = votes.reshape(len(test), -1)
        ranks = (votes > votes[np.arange(len(test)), truths, None]).sum(axis=1)
        print(k, (ranks < 1).mean(), (ranks < 5).mean())


def fit_cars():
    import pandas as pd
    from sklearn.metrics import PredictionErrorDisplay
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    cars = pd.read_csv(EMBEDDED / "auto-mpg.csv")
    x, model = (
        pd.get_dummies(cars.iloc[:, :-2]),
        make_pipeline(StandardScaler(), KNeighborsRegressor()),
    )
    predicted = cross_val_predict(model, x, cars.mpg, cv=KFold(10, shuffle=True, random_state=0))
    shown = PredictionErrorDisplay.from_predictions(cars.mpg, predicted, kind="actual_vs_predicted")
    shown.figure_.savefig("peer.png", dpi=150)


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

    (x, y), (new, _) = read_table(path), read_table(new_path)
    model = KNeighborsClassifier(algorithm="brute", n_jobs=-1).fit(x / x.std(axis=0), y)
    np.savetxt("peer.csv", model.predict(new / x.std(axis=0)), "%d", header="prediction")


def compare(baseline, candidate):
    import pandas as pd
    from scipy.stats import binomtest

    old, new = (pd.read_csv(path)["correct"] for path in (baseline, candidate))
    print(binomtest(int((old & ~new).sum()), int((old != new).sum())).pvalue)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
