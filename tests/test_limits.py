"""Work and memory stay in proportion, and what cannot is refused before any search."""

import tracemalloc

import numpy as np
import pytest

from knncli.commands import predict


def peak_bytes(work):
    tracemalloc.start()
    try:
        assert work().code == 0
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_choosing_k_for_each_of_many_groups_is_refused_at_once(knn, table):
    table("t.csv", "x,g,label", [(n * n % 97, n // 2, "ab"[n % 2]) for n in range(4000)])
    done = knn("evaluate --dataset t.csv --group g --folds loo --k 1..20")
    assert (done.code, "Use --folds 10" in done.err, "Found the neighbours" in done.err) == (
        2,
        True,
        False,
    )


@pytest.mark.parametrize(
    "words", ["evaluate", "evaluate --scale standard", "evaluate --scale minmax", "plot boundary"]
)
def test_a_column_as_wide_as_a_float_is_refused(knn, table, words):
    table("t.csv", "x,y,label", [((-1) ** n * 1e308, n % 5, "ab"[n % 3 % 2]) for n in range(30)])
    done = knn(f"{words} --dataset t.csv")
    assert (done.code, "1e+308" in done.err) == (2, True)


@pytest.mark.parametrize("flags", ["--out p.csv", "--json"])
def test_explaining_takes_no_more_memory_than_was_checked_for(knn, monkeypatch, flags):
    rng, checked = np.random.default_rng(0), []
    np.savez("t.npz", x_train=rng.random((300, 2)), y_train=rng.random(300))
    np.save("q.npy", rng.random((600 if "out" in flags else 60, 2)))
    monkeypatch.setattr(
        predict, "check_fits_in_memory", lambda *sizes: checked.append(np.prod(sizes))
    )
    words = f"predict --dataset t.npz --input q.npy --explain {flags} --k"
    knn(f"{words} 1")  # so that no import is counted
    assert peak_bytes(lambda: knn(f"{words} 100")) < max(checked)


def test_one_long_label_does_not_widen_every_row(knn, table):
    rows = [(n, "a" if n else "b" * 10_000, "a", n > 0) for n in range(5000)]
    table("p.csv", "row,truth,prediction,correct", rows)
    knn("compare p.csv p.csv")
    assert peak_bytes(lambda: knn("compare p.csv p.csv")) < 10_000_000


def test_more_repeats_take_no_more_memory(knn, table):
    table("t.csv", "x,label", [(n * 7 % 5003 / 8, "ab"[n % 2]) for n in range(5000)])
    words = "sweep-k --dataset t.csv --test-size 0.9 --sample 40 --score brier --no-plot --repeats"
    knn(words, 2)
    assert peak_bytes(lambda: knn(words, 20)) < 1.2 * peak_bytes(lambda: knn(words, 2))
