"""`nearest` against exact arithmetic, and every method against the definition, bit for bit."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist

from knncli import nearest
from knncli.jit import machine
from knncli.kernels.distances import polish_root
from knncli.search import index as shards
from knncli.search.index import Index
from knncli.search.metrics import TABLE, parse_metric
from knncli.search.searcher import SearchOptions
from knncli.search.space import Norm, Space

# A new entry of the table joins these tests by itself. test_images.py has those that need images,
# and test_metrics.py those for places and series.
ELSEWHERE = ("idm", "haversine", "dtw")
METRICS = [each.name for each in TABLE if each.name not in ELSEWHERE] + ["l0.5", "l2.5", "l200"]


def serves(method, metric):
    return method != "kdtree" or parse_metric(metric).kdtree != "never"


def awkward_rows(kind, rng, count, columns):
    shape = count, columns
    small = rng.integers(0, 3, shape).astype(float)
    smooth = rng.normal(size=(count, 4)) @ np.random.default_rng(1).normal(size=(4, columns))
    return {
        "ties": small,
        "duplicates": np.random.default_rng(1).normal(size=(9, columns))[rng.integers(0, 9, count)],
        "offset": small + 1.7e15,
        "mixed": rng.normal(size=shape) * np.logspace(-9, 9, columns),
        "outliers": smooth * np.where(rng.random((count, 1)) < 0.01, 1e30, 1),
        "sentinels": np.where(rng.random(shape) < 0.04, -999999, smooth),
        "far clusters": smooth * 1e-6 + rng.integers(0, 3, (count, 1)) * 1e6,
        "huge": small * 2.0**600,
        "tiny": small * 2.0**-1060,
        "low rank": smooth + 0.01 * rng.normal(size=shape),
        "constant": np.full(shape, 0.1),
    }[kind]


KINDS = ["ties", "duplicates", "offset", "mixed", "outliers", "sentinels", "far clusters", "huge", "tiny", "low rank", "constant"]  # fmt: skip


def by_definition(space, train, queries, k):
    plain = Index(space, train, SearchOptions(), None)
    everyone = np.tile(np.arange(len(train)), (len(queries), 1))
    distances = plain.measure(queries, everyone)
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1), rows


def assert_same(found, expected):
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_array_equal(found[1], expected[1])


@pytest.mark.parametrize("metric", ["l1", "l2", "l3", "linf", "cosine"])
def test_rows_equal_exact_arithmetic(method, metric):
    if not serves(method, metric):
        return pytest.skip("no kd-tree for this metric")
    kinds = ["ties", "duplicates", "huge", "tiny", "low rank"]
    for seed, kind in enumerate(kinds + ([] if metric == "cosine" else ["offset", "mixed"])):
        rng = np.random.default_rng(seed)
        rows = awkward_rows(kind, rng, 64, int(rng.choice([2, 3, 9, 17])))
        if kind == "tiny" and metric != "cosine":
            rows *= 2.0**60  # so that the distances themselves keep all their digits
        train, queries = rows[:60], rows[60:]
        found = nearest(train, queries, 7, metric=metric, search=method)
        assert found.rows.tolist() == oracle.nearest_rows(train, queries, 7, metric), kind


def by_scipy(train, queries, metric):
    if isinstance(parse_metric(metric).formula, Norm):
        return cdist(queries, train, "minkowski", p=float(metric[1:]))
    return cdist(queries, train, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_finds_scipys_neighbours(method, metric):
    """The columns differ in size and hold zeros, so that no metric ranks rows as another does."""
    if not serves(method, metric):
        pytest.skip("no kd-tree for this metric")
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(930, 19)) * np.geomspace(0.01, 3, 19) * (rng.random((930, 19)) < 0.8)
    for typed in (rows, np.abs(rows * 3).astype(np.uint8) | np.eye(1, 19, dtype=np.uint8)):
        train, queries = typed[:900], typed[900:]
        found = nearest(train, queries, 9, metric=metric, search=method)
        expected = by_scipy(train, queries, metric)
        assert_same(found, by_definition(Space(parse_metric(metric)), train, queries, 9))
        for distances in (np.sort(expected)[:, :9], np.take_along_axis(expected, found.rows, 1)):
            np.testing.assert_allclose(found.distances, distances, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("shortcut", [{"kdtree": "if fastest"}, {"takes_units": True}])
def test_an_entry_cannot_opt_in_to_what_its_formula_would_ignore(shortcut):
    with pytest.raises(TypeError, match="only a `Norm` can"):
        replace(parse_metric("canberra"), **shortcut)


def test_canberra_refuses_whole_numbers_that_it_would_round():
    with pytest.raises(ValueError, match=r"row 1, column 0 .* cannot be compared exactly"):
        nearest(np.array([[2**60], [2**60 + 1]]), [[0]], 1, metric="canberra")


def test_canberra_in_the_commands(knn, table):
    rng = np.random.default_rng(0)
    rows, labels = rng.random((60, 3)) * [1, 50, 9000] + 5, rng.integers(0, 2, 60)
    data = table("data.csv", "a,b,c,label", np.column_stack([rows, labels]).tolist())
    others = cdist(rows, rows, "canberra") + np.diag([np.inf] * 60)
    done = knn(f"sweep-k --dataset {data} --metric canberra --k 1 --folds loo --no-plot --json")
    assert done.column("scale") == ["none"]
    assert done.column("accuracy") == [pytest.approx((labels[others.argmin(1)] == labels).mean())]
    for command in ("evaluate", "tune", "audit", "nearest", f"predict --input {data}"):
        assert knn(f"{command} --dataset {data} --metric canberra").code == 0


@pytest.mark.parametrize("metric", ["l1", "l2", "canberra"])
def test_the_timing_note_names_a_value_of_search(knn, method, metric):
    if not serves(method, metric):
        pytest.skip("no kd-tree for this metric")
    done = knn(f"evaluate --dataset iris --k 3 --metric {metric} --search {method}")
    used = "scan" if metric == "canberra" else method.replace("auto", "pruned")
    assert f"(search method: {used})" in done.err


@pytest.mark.parametrize("metric", METRICS)
def test_every_method_gives_the_bits_of_the_definition(method, metric):
    if not serves(method, metric):
        pytest.skip("no kd-tree for this metric")
    space = Space(parse_metric(metric))
    for seed, kind in enumerate(KINDS):
        rng = np.random.default_rng(seed)
        rows = awkward_rows(kind, rng, 1330, int(rng.choice([1, 2, 5, 8, 19, 41])))
        if kind == "huge" and not space.metric.prepare:  # as large as the formula takes
            rows /= 2.0 ** max(0, 602 - int(space.formula.largest_exponent(rows.shape[1])))
        train, queries, k = rows[:1300], rows[1290:], int(rng.choice([1, 6, 40]))
        built = Index(space, train, SearchOptions(method, threads=2, batch_size=17), None)
        built._method_for(10**7, k)  # as for so many queries that projecting pays
        assert_same(built.nearest(queries, k), by_definition(space, train, queries, k))


@pytest.mark.parametrize("metric", ["l1", "l2", "linf", "cosine", "l3"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_projected_sketches_lose_no_neighbour(metric, dtype):
    rng = np.random.default_rng(0)
    rows = np.clip(awkward_rows("low rank", rng, 1540, 301) * 40 + 99, 0, 255).astype(dtype)
    train, queries, space = rows[:1500], rows[1495:], Space(parse_metric(metric))
    built = Index(space, train, SearchOptions("pruned", threads=2), None)
    built._method_for(10**7, 10)
    assert built._latest.sketcher.width < 301
    assert_same(built.nearest(queries, 10), by_definition(space, train, queries, 10))


def test_projected_outliers_and_rare_columns_lose_no_neighbour():
    """Long points must not overflow their products, and left-out columns must still count."""
    rng, space = np.random.default_rng(0), Space(parse_metric("l2"))
    rows = awkward_rows("low rank", rng, 1560, 301)
    rows[::70] *= rng.choice([3, 6, 20, 1e9], (23, 1))
    rows[1500:1523] = rows[::70] * 1.01
    rows[:, :90] = (rng.random((1560, 90)) < 0.002) * 5.0
    built = Index(space, rows[:1500], SearchOptions("pruned"), None)
    sketcher = built._method_for(10**7, 3).sketcher
    assert len(sketcher.projection.columns) < 140
    assert sketcher.sketch(rows, 1)[1] > sketcher.sketch(rows[1:2], 1)[1]  # some are shortened
    assert_same(built.nearest(rows[1500:], 3), by_definition(space, rows[:1500], rows[1500:], 3))


@pytest.mark.parametrize("metric", ["l1", "l2", "linf"])
@pytest.mark.parametrize("columns", [2, 33, 100])
def test_neighbours_that_rounding_would_reorder(method, metric, columns):
    """Rows lie in clumps about as small as a step of the rounding, and some far out."""
    rng, space = np.random.default_rng(columns), Space(parse_metric(metric))
    sizes = np.geomspace(1e-5, 1e-1, 30)[:, None, None]
    rows = rng.normal(size=(30, 1, columns)) + sizes * rng.normal(size=(30, 40, columns))
    rows[::7] = np.sign(rows[::7]) * 1e3 + rows[::7]
    train, queries = rows[:, 3:].reshape(-1, columns), rows[:, :3].reshape(-1, columns)
    found = Index(space, train, SearchOptions(method), None).nearest(queries, 5)
    assert_same(found, by_definition(space, train, queries, 5))


@pytest.mark.parametrize("metric", ["l1", "l2", "linf", "l1.5"])
@pytest.mark.parametrize(("columns", "tail", "k"), [(1, 60, 3), (3, 2, 120), (7, 2, 9), (14, 9, 1)])
def test_long_tails_make_deep_trees(metric, columns, tail, k):
    """Neighbouring queries then differ in their reach, and in which child is the nearer."""
    rng, space = np.random.default_rng(columns), Space(parse_metric(metric))
    rows = np.exp(tail * rng.normal(size=(3150, columns))) * (rng.random((3150, columns)) < 0.7)
    train, queries = rows[:3000], rows[3000:]
    found = nearest(train, queries, k, metric=metric, search="kdtree", threads=1)
    assert_same(found, by_definition(space, train, queries, k))


@pytest.mark.parametrize("count", [1, 3, 4, 5, 127, 129, 600])
def test_queries_that_leave_a_block_at_different_stages(count):
    """Any number of queries can survive a stage, so the next one's last group may not be full."""
    rng, space = np.random.default_rng(count), Space(parse_metric("l2"))
    rows = rng.normal(size=(1500 + count, 96)) / np.arange(1, 97) ** 0.7
    index = Index(space, rows[:1500], SearchOptions("pruned", threads=1), None)
    assert len(index._method_for(10**5, 4).sketcher.stage_ends) >= 3
    assert_same(index.nearest(rows[1500:], 4), by_definition(space, rows[:1500], rows[1500:], 4))


@pytest.mark.parametrize("metric", ["l1", "l2"])
def test_units_and_categories(method, metric):
    rng = np.random.default_rng(0)
    rows = np.hstack([rng.integers(0, 4, (900, 10)) + 1e9, rng.integers(0, 7, (900, 2))])
    space = Space(parse_metric(metric), rng.choice([0.3, 3.0, 7.0], 10), categories=2)
    found = Index(space, rows[:850], SearchOptions(method), None).nearest(rows[850:], 9)
    assert_same(found, by_definition(space, rows[:850], rows[850:], 9))
    other = rows[found.rows[0, 0]]
    sizes = np.append(np.abs(rows[850] - other)[:10] / space.units, (rows[850] != other)[10:])
    assert found.distances[0, 0] == pytest.approx(np.linalg.norm(sizes, space.metric.p))


@pytest.mark.parametrize("metric", ["l1", "l2", "linf"])
@pytest.mark.parametrize("numeric", [0, 1, 40])
def test_any_codes_beside_any_numbers(method, metric, numeric):
    """Codes may be few, many, negative or too large for a sketch, and numbers may dwarf them."""
    rng = np.random.default_rng(numeric)
    codes = rng.integers(-1, [2, 2, 3, 9, 40, 5000, 10**6], (1500, 7))
    for size in (1e-6, 1, 1e6):
        rows = np.hstack([awkward_rows("low rank", rng, 1500, numeric) * size, codes])
        space = Space(parse_metric(metric), np.full(numeric, 3.0), categories=7)
        index = Index(space, rows[:1450], SearchOptions(method), None)
        index._method_for(10**7, 9)
        assert_same(
            index.nearest(rows[1440:], 9), by_definition(space, rows[:1450], rows[1440:], 9)
        )


def test_rows_that_share_no_category_fill_a_list(method):
    rows = np.random.default_rng(0).integers(0, 900, (1250, 6)) * 1.0
    space = Space(parse_metric("l2"), np.ones(0), categories=6)
    found = Index(space, rows[:1200], SearchOptions(method), None).nearest(rows[1200:], 8)
    assert 0 < (found.distances[:, -1] == np.sqrt(6)).sum() < 50
    assert_same(found, by_definition(space, rows[:1200], rows[1200:], 8))


@pytest.mark.parametrize("p", [0.5, 1, 2, 2.5, 3, 7, np.inf])
def test_distances_are_the_p_norms(p):
    train, queries = np.random.default_rng(0).normal(size=(2, 30, 21))
    space = Space(parse_metric(f"l{p}"))
    expected = np.linalg.norm(train - queries, p, axis=1)
    np.testing.assert_allclose(space.distances(train, queries), expected, rtol=1e-14)


def test_whole_roots_do_not_rest_on_the_last_bits_of_pow():
    sums = np.random.default_rng(0).uniform(1e-3, 1e9, 10_000)
    guess = sums ** (1 / 3)
    rounded_otherwise = np.nextafter(guess, np.inf)
    assert (polish_root(guess, sums, 3) == polish_root(rounded_otherwise, sums, 3)).all()


def test_shards_and_long_lists_change_nothing(method, monkeypatch):
    rows = awkward_rows("ties", np.random.default_rng(0), 2530, 5)
    train, queries = rows[:2500], rows[2500:]
    for k, shard_rows in [(10, 700), (800, 700), (1200, 2500), (2500, 1300)]:
        monkeypatch.setattr(shards, "SHARD_ROWS", shard_rows)
        expected = by_definition(Space(parse_metric("l2")), train, queries, k)
        assert_same(nearest(train, queries, k, search=method), expected)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "i8", "u8", "f2", ">f8", object])
def test_any_type_and_layout_of_numbers(dtype):
    rows = np.random.default_rng(0).integers(0, 2, (50, 6))
    given = np.asfortranarray(rows.astype(dtype))
    given.flags.writeable = False
    assert_same(nearest(given[::2], given[1::2], 4), nearest(rows[::2] * 1.0, rows[1::2] * 1.0, 4))


def test_nanosecond_times_are_exact(method):
    start = 1_700_000_000_000_000_000
    found = nearest([[start + 3], [start + 1], [start - 10**12]], [[start]], 2, search=method)
    assert found.rows.tolist() == [[1, 0]]
    assert found.distances.tolist() == [[1, 3]]


def test_whole_numbers_that_are_exact_are_not_refused():
    assert nearest([[2**70], [2**71]], [[2**71]], 2).rows.tolist() == [[1, 0]]
    objects = np.array([[2**60], [2**60 + 1]], object)
    assert nearest(objects, objects[1:], 2).rows.tolist() == [[1, 0]]


@pytest.mark.parametrize("metric", ["l1", "l2", "linf"])
@pytest.mark.parametrize("is_wide", [False, True])
def test_blocks_of_either_size_on_any_processor(metric, is_wide, monkeypatch):
    monkeypatch.setattr(machine, "has_wide_registers", lambda: is_wide)
    rows, space = (
        awkward_rows("low rank", np.random.default_rng(0), 1400, 70),
        Space(parse_metric(metric)),
    )
    index = Index(space, rows[:1330], SearchOptions("pruned"), None)
    assert_same(index.nearest(rows[1330:], 12), by_definition(space, rows[:1330], rows[1330:], 12))
    assert index._latest.block == (32 if is_wide else 16)


def test_repeated_queries_and_one_query_shared_among_threads(method):
    rng, space = np.random.default_rng(0), Space(parse_metric("l2"))
    for count, asked in ((300, 1200), (400_000, 1)):
        train, queries = rng.integers(0, 40, (count, 2)) / 2, rng.integers(0, 4, (asked, 2))
        found = nearest(train, queries, 30, search=method, threads=3)
        assert_same(found, by_definition(space, train, queries, 30))


@pytest.mark.parametrize("metric", METRICS)
def test_every_method_refuses_nan(method, metric):
    train = np.ones((50, 9))
    train[41, 3] = np.nan
    with pytest.raises(ValueError, match="row 41, column 3"):
        nearest(
            train, train[:1], 1, metric=metric, search=method if serves(method, metric) else "auto"
        )


def test_nan_found_by_a_worker_thread_in_a_large_array():
    train = np.ones((50_000, 100), np.float32)
    train[5, 5] = np.nan
    with pytest.raises(ValueError, match="row 5, column 5"):
        nearest(train, train[10:22], 3, search="scan", threads=2)


def test_a_one_row_view_with_a_negative_stride(method):
    rows = np.arange(20.0).reshape(4, 5)
    assert nearest(rows[::-1][:1], rows[3:], 1, search=method).distances.tolist() == [[0]]


def test_no_queries():
    assert nearest([[1.0]], np.empty((0, 1)), 1).rows.shape == (0, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": [[0, 1], [np.nan, 2]]}, "training rows hold NaN at row 1, column 0"),
        ({"queries": [[0, -np.inf]]}, "queries hold -inf at row 0, column 1"),
        ({"queries": [0, 1]}, "reshape"),
        ({"queries": [[0, 1, 2]]}, "3 columns"),
        ({"train": [["a", "b"]]}, "real numbers"),
        ({"train": [[0, 1], [2]]}, "rectangular"),
        ({"train": [[2**62, 0], [1, 0]]}, "cannot be compared exactly"),
        ({"train": [[1e308, 0], [-1e308, 0]]}, "would not fit a float"),
        ({"queries": [[2**53 + 1, 0]]}, "cannot be compared exactly"),
        ({"train": [[2**70, 0], [2**70 + 1, 0]]}, "row 1, column 0 .* cannot be compared exactly"),
        ({"queries": np.array([[0, 2**70 + 1]])}, "cannot be compared exactly"),
        ({"queries": [[2**60 + 1, 0.5]]}, "cannot be compared exactly"),
        ({"queries": [[10**400, 0]]}, "too large"),
        ({"k": 0}, "whole number"),
        ({"k": 1.5}, "whole number"),
        ({"k": 3}, "k = 3 is more than the 2 training rows"),
        ({"metric": "l0"}, "above 0"),
        ({"metric": "euclidian"}, "Did you mean 'euclidean'"),
        ({"metric": "cosine", "search": "kdtree"}, "does not work with cosine"),
        ({"metric": "idm"}, "height, width"),
        ({"search": "ball"}, "Unknown search"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {"train": [[0, 1], [2, 3]], "queries": [[0, 0]], "k": 1} | change
    with pytest.raises(ValueError, match=message):
        nearest(**arguments)


def test_lists_that_cannot_fit_in_memory_are_refused():
    many = np.broadcast_to(0.0, (10**7, 1))
    with pytest.raises(ValueError, match="GB of memory"):
        nearest(many, many, 10**6)
