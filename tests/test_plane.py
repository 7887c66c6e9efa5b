"""`--rule plane`, against a least-squares fit that is made afresh for each query, class and k."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import knncli

PENALTY = 0.3


def best_weights(offsets):
    """Minimise |w @ offsets|² and a penalty, over weights that sum to 1. Give both."""
    terms = np.vstack([offsets.T, np.sqrt(PENALTY) * np.diag(np.linalg.norm(offsets, axis=1))])
    others = np.linalg.lstsq(terms[:, 1:] - terms[:, :1], -terms[:, 0], rcond=None)[0]
    weights = np.append(1 - others.sum(), others)
    return weights, np.square(terms @ weights).sum()


def by_the_book(rows, targets, query, k, p=2, regress=False, first=False, columns=None):
    """Give the probabilities of the classes, or the predicted value."""
    offsets = rows - query
    distances = np.linalg.norm(offsets, p, axis=1).round(11)
    order = np.argsort(distances, kind="stable")
    used, nearest = order[:k], np.flatnonzero(distances == distances.min())
    if first:
        nearest = nearest[:k]
    elif k < len(rows):
        used = used[distances[used] < distances[order[k]]]
    if distances.min() == 0 or not len(used):
        plain = targets[nearest]
        return plain.mean() if regress else np.bincount(plain, minlength=3) / len(plain)
    if regress:
        return best_weights(offsets[used])[0] @ targets[used]
    members = [used[targets[used] == label] for label in range(3)]
    fits = np.array([1 / best_weights(offsets[m])[1] if len(m) else 0 for m in members])
    votes = fits ** (columns or len(query)) ** 0.25
    return votes / votes.sum()


def probabilities(rows, labels, queries, **options):
    options = {"scale": "none", "task": "classify"} | options
    table = knncli.predict((rows, labels), input=queries, rule="plane", proba=True, **options).table
    found = table.filter(like="proba_").to_numpy()
    predicted = table["prediction"].astype(int).to_numpy()
    if "threshold" not in options:
        np.testing.assert_allclose(found[np.arange(len(found)), predicted], found.max(axis=1))
    return found


def sample(kind, columns=5):
    rng = np.random.default_rng(0)
    values = {
        "floats": rng.normal(size=(100, columns)),
        "bytes": rng.integers(0, 256, (100, columns), np.uint8),
        "long bytes": 255 * rng.integers(0, 2, (100, 700), np.uint8),  # too long for float32
        "ties": rng.integers(0, 3, (100, 4)).astype(float),
    }[kind]
    return values[:80], np.arange(80) % 3, values[80:]


@pytest.mark.parametrize("kind", ["floats", "bytes", "long bytes", "ties"])
@pytest.mark.parametrize("k", [1, 4, 15, 80])
@pytest.mark.parametrize(("p", "tie"), [(2, "share"), (1, "share"), (2, "first")])
def test_probabilities_equal_a_least_squares_fit(kind, k, p, tie):
    rows, labels, queries = sample(kind)
    expected = [
        by_the_book(rows * 1.0, labels, query, k, p, first=tie == "first") for query in queries
    ]
    found = probabilities(rows, labels, queries, k=k, metric=f"l{p}", distance_tie=tie)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["floats", "ties"])
@pytest.mark.parametrize("k", [1, 6, 30])
def test_regression_averages_the_targets_by_the_rebuilding_weights(kind, k):
    rows, _, queries = sample(kind)
    targets = 1000 + np.random.default_rng(1).normal(size=len(rows))
    options = {"k": k, "rule": "plane", "scale": "none", "task": "regress"}
    found = knncli.predict((rows, targets), input=queries, **options).table["prediction"]
    expected = [by_the_book(rows, targets, query, k, regress=True) for query in queries]
    np.testing.assert_allclose(found.astype(float), expected, atol=1e-6, rtol=0)


def test_scales_and_categories_place_the_rows_as_the_distance_does():
    rows, labels, queries = sample("floats", 2)
    numbers = np.vstack([rows, queries]) * [1, 500]
    colours = np.random.default_rng(1).integers(0, 4, len(numbers))
    frame = pd.DataFrame(numbers, columns=["a", "b"]).assign(colour=[f"c{n}" for n in colours])
    points = np.hstack([numbers / numbers[:80].std(axis=0), np.eye(4)[colours] / np.sqrt(2)])
    expected = [by_the_book(points[:80], labels, query, 25, columns=3) for query in points[80:]]
    found = probabilities(frame[:80], labels, frame[80:], k=25, scale="standard")
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_cosine_fits_planes_to_directions():
    rows, labels, queries = sample("floats")
    on_sphere = [part / np.linalg.norm(part, axis=1, keepdims=True) for part in (rows, queries)]
    expected = [by_the_book(on_sphere[0], labels, query, 12) for query in on_sphere[1]]
    stretched = rows * np.logspace(-8, 8, len(rows))[:, None]
    found = probabilities(stretched, labels, queries, k=12, metric="cosine")
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_the_unit_of_the_rows_does_not_matter(unit):
    rows, labels, queries = sample("floats")
    np.testing.assert_array_equal(
        probabilities(rows * unit, labels, queries * unit, k=20),
        probabilities(rows, labels, queries, k=20),
    )


def test_a_query_almost_on_a_row_takes_its_class():
    rows, labels, _ = sample("floats", 2)
    found = probabilities(rows, labels, rows[:20] * (1 + 1e-14), k=60)
    np.testing.assert_allclose(found, np.eye(3)[labels[:20]], atol=1e-12)


def test_a_row_in_the_query_s_own_direction_wins_under_cosine():
    rows, labels, _ = sample("floats")
    found = probabilities(rows, labels, rows[:30] * 0.1, k=20, metric="cosine")
    np.testing.assert_allclose(found, np.eye(3)[labels[:30]], atol=1e-12)


def test_a_query_between_two_rows_goes_to_their_class_though_another_is_nearer():
    rows = np.array([[-1, 0], [1.1, 0], [0, 0.8], [0.1, 0.85]])
    found = probabilities(rows, np.array([0, 0, 1, 1]), np.zeros((1, 2)), k=4)
    assert found.argmax() == 0


@pytest.mark.parametrize("k", [3, 10, 40])
def test_row_order_does_not_matter(k):
    rows, labels, queries = sample("ties")
    order = np.random.default_rng(2).permutation(len(rows))
    shuffled = probabilities(rows[order], labels[order], queries, k=k)
    np.testing.assert_allclose(shuffled, probabilities(rows, labels, queries, k=k), atol=1e-12)


@pytest.mark.parametrize("kind", ["floats", "ties"])
def test_a_sweep_equals_each_k_alone_and_leaves_each_row_out(kind):
    rows, labels, _ = sample(kind)
    options = {"rule": "plane", "scale": "none", "folds": "loo", "score": "brier"}
    swept = knncli.sweep((rows, labels), k=[1, 2, 7, 30], **options).table
    for k, brier in zip(swept["k"], swept["brier"], strict=True):
        found = [
            by_the_book(np.delete(rows, n, 0), np.delete(labels, n), rows[n], k) for n in range(80)
        ]
        assert brier == pytest.approx(np.square(found - np.eye(3)[labels]).sum(axis=1).mean())


def test_the_same_bytes_from_any_search_and_any_threads(knn, method, monkeypatch):
    monkeypatch.setattr("knncli.model.rules.PAIRS_AT_ONCE", 2000)
    rows, labels, queries = sample("floats", 40)
    np.savez("t.npz", x_train=rows, y_train=labels)
    np.save("q.npy", queries)
    words = "predict --dataset t.npz --input q.npy --rule plane --k 20 --proba"
    threaded = knn(f"{words} --search {method} --threads 3").csv
    monkeypatch.setattr("knncli.model.rules.PAIRS_AT_ONCE", 1)
    assert threaded == knn(f"{words} --search scan --threads 1").csv


def test_class_weights_and_a_threshold_act_on_the_probabilities():
    rows, _, queries = sample("floats")
    labels = (np.arange(80) % 4 == 0).astype(int)
    plain = probabilities(rows, labels, queries, k=20)
    weighed = plain / [60, 20]
    balanced = probabilities(rows, labels, queries, k=20, class_weights="balanced")
    np.testing.assert_allclose(balanced, weighed / weighed.sum(axis=1, keepdims=True), atol=1e-6)
    cut = float(np.median(plain[:, 1]))
    table = knncli.predict(
        (rows, labels), input=queries, k=20, rule="plane", scale="none", threshold=cut
    ).table
    np.testing.assert_array_equal(table["prediction"].astype(int), plain[:, 1] >= cut)


def test_a_finished_fold_frees_its_rows():
    data = np.random.default_rng(0).normal(size=(300, 1000)), np.arange(300) % 2

    def peak(folds):
        """Quantiles make each fold keep its own sorted copy of the rows."""
        tracemalloc.start()
        knncli.sweep(data, rule="plane", k=3, scale="quantile", folds=folds, threads=1, quiet=True)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(4) > 0.6 * peak(16)


@pytest.mark.parametrize(
    ("flags", "remedy"), [("--weights distance", "Leave out --weights"), ("--k 1001", "1,000")]
)
def test_refusals(knn, flags, remedy):
    np.savez("t.npz", x_train=np.arange(2000.0)[:, None], y_train=np.arange(2000) % 2)
    done = knn(f"evaluate --dataset t.npz --rule plane {flags}")
    assert done.code == 2
    assert remedy in done.err


def test_results_name_the_rule_only_where_it_is_used(knn):
    assert knn("evaluate --dataset iris --rule plane --json").column("rule") == ["plane"]
    assert "rule" not in knn("evaluate --dataset iris --json").json["rows"][0]
