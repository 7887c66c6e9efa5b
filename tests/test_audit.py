"""An audit finds what was planted in the data, and little in data that is clean."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import knncli
from knncli.model.copies import copy_sets

CASES = Path(__file__).parent / "cases"
COLUMNS = ["issue", "part", "row", "label", "suggested", "score", "other_row", "distance"]


def blobs(rows=600, columns=12, classes=4, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    return random.normal(size=(rows, columns)) + 5 * np.eye(classes, columns)[labels], labels


def audit(data, **options):
    return knncli.audit(data, quiet=True, **options)


def found(result, issue, *columns):
    rows = result.table[result.table.issue == issue]
    if not columns:
        return sorted(rows.row)
    return sorted(rows[["row", *columns]].itertuples(index=False, name=None))


@pytest.fixture(scope="module")
def digits():
    train = knncli.load("mnist", train_rows=2500, test_rows=1, quiet=True).train
    return np.array(train.features).reshape(-1, 28, 28), train.targets.astype(int)


@pytest.fixture
def planted(table):
    """Writes a training table and a test table with one fault of each kind."""
    features, labels = blobs(300, 4)
    features, labels = features.round(3), np.array(["ant", "bee", "cat", "=dog"])[labels]
    labels[8] = "cat"
    features[21], features[250], features[30, 2] = features[1], features[2], 60
    rows = [[f"S{at}", *row, labels[at]] for at, row in enumerate(features.tolist())]
    table("test.csv", "key,a,b,c,d,label", rows[240:])
    table("train.csv", "key,a,b,c,d,label", rows[:240])
    return "audit --dataset train.csv --test test.csv --id key"


def test_the_command_names_each_planted_fault(knn, planted):
    done = knn(planted, "--out", "found")
    rows = list(csv.DictReader(Path("found.csv").read_text().splitlines()))
    assert done.code == 0 and list(rows[0]) == [*COLUMNS, "id", "other_id"]
    assert [[row[name] for name in (*COLUMNS[:5], "id")] for row in rows] == [
        ["label", "train", "8", "cat", "ant", "S8"],
        ["duplicate", "train", "21", "bee", "", "S21"],
        ["leak", "test", "10", "cat", "", "S250"],
        ["outlier", "train", "30", "cat", "", "S30"],
    ]
    assert [(row["other_row"], row["other_id"], row["distance"]) for row in rows[1:3]] == [
        ("1", "S1", "0"),
        ("2", "S2", "0"),
    ]
    document = json.loads(Path("found.json").read_text())
    assert document["counts"] == {"label": 1, "duplicate": 1, "leak": 1, "outlier": 1}
    assert "key" not in document["settings"]["features"]
    assert Path("found.png").read_bytes().startswith(b"\x89PNG")
    assert "test S250" in done.out and "for you to check" in done.out


def test_the_gate_fails_on_the_named_kinds_only_and_still_writes(knn, planted):
    done = knn(planted, "--no-plot", "--out", "a", "--fail-on", "leak,duplicate")
    assert done.code == 3 and "leaked test rows: 1" in done.err and Path("a.csv").exists()
    assert knn(planted, "--no-plot", "--test-rows", "11:", "--fail-on", "leak").code == 0


def test_a_gate_that_could_never_fail_is_refused(knn):
    done = knn("audit --dataset wine --no-plot --fail-on leak")
    assert done.code == 2 and "no test set" in done.err
    done = knn("audit --dataset wine --no-plot --fail-on leak,duplicate")
    assert done.code == 0 and "no test set" in done.err
    assert knn("audit --dataset iris --no-plot --fail-on leak,duplicate").code == 3


@pytest.mark.parametrize("words", ["--k 1..5", "--k 1,3", "--k 150", "--folds 5", "--fail-on typo"])
def test_options_that_make_no_sense_are_refused(knn, words):
    assert knn(f"audit --dataset iris {words}").code == 2


@pytest.mark.parametrize(
    ("changes", "least"),
    [
        (lambda y: (y + 1 + np.arange(len(y)) % 9) % 10, 0.75),
        (lambda y: np.where(y == 4, 9, 4), 0.5),
    ],
)
def test_changed_digits_lead_the_list(digits, changes, least):
    images, labels = digits
    is_changed = np.random.default_rng(0).permutation(len(labels)) < 50
    table = audit((images, np.where(is_changed, changes(labels), labels))).table
    table, scores = table[table.issue == "label"], np.zeros(len(labels))
    scores[table.row] = table.score
    assert average_precision_score(is_changed, scores) > least
    assert table.score.is_monotonic_decreasing
    hits = table[is_changed[table.row]]
    assert (hits.suggested == labels[hits.row]).mean() > 0.8


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "l1"}, {"metric": "cosine"}, {"pca": 6}, {"learn": "weights"}, {"k": 10}],
    ids=str,
)
def test_wrong_labels_and_leaks_under_any_distance(options):
    features, labels = blobs()
    features[590], labels[590], labels[[5, 77, 530]] = features[3], labels[3], [3, 0, 1]
    result = audit((features[:500], labels[:500]), test=(features[500:], labels[500:]), **options)
    expected = [(5, "train", 1), (30, "test", 2), (77, "train", 1)]
    assert found(result, "label", "part", "suggested") == expected
    assert found(result, "leak", "other_row") == [(90, 3)]


def test_a_learned_distance_does_not_vouch_for_the_labels_that_it_learned():
    random = np.random.default_rng(0)
    noise = random.normal(size=(100, 60)), np.arange(100) % 2
    assert audit(noise, learn="full").scores["all"]["accuracy"] < 0.7


def test_of_two_copies_that_conflict_only_the_wrong_one_is_doubted():
    features, labels = blobs()
    features[[100, 101, 202]] = features[[1, 6, 2]]
    labels[100] = labels[1]
    result = audit((features, labels))
    assert found(result, "label") == [101]
    copies = result.table[result.table.issue == "duplicate"]
    assert copies.row.tolist() == [101, 100, 202] and copies.other_row.tolist() == [6, 1, 2]
    assert copies.suggested.fillna(-1).tolist() == [2, -1, -1]


def test_a_rare_class_is_not_doubted_wholesale():
    features, _ = blobs(1000, classes=1)
    assert found(audit((features, (np.arange(1000) < 20) * 1)), "label") == []


def test_a_wild_amount_is_doubted_and_its_neighbours_are_not():
    random = np.random.default_rng(0)
    features = random.random((500, 2))
    truths = features @ [10, 5]
    amounts = truths + random.normal(0, 0.2, 500)
    amounts[[7, 300]] += [1e6, -4]
    result = audit((features, amounts))
    assert found(result, "label") == [7, 300]
    assert [each for _, each in found(result, "label", "suggested")] == pytest.approx(
        truths[[7, 300]], abs=0.7
    )


SPOILERS = {
    "exact": lambda rows, random: rows,
    "float16": lambda rows, random: rows.astype(np.float16),
    "noise": lambda rows, random: rows + random.normal(0, 0.02, rows.shape),
}


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize(("columns", "metric"), [(8, "l2"), (8, "l1"), (64, "cosine")])
@pytest.mark.parametrize("copies", [1, 30, 200])
def test_every_copy_is_a_leak_and_nothing_else_is(spoil, columns, metric, copies):
    features, labels = blobs(700, columns)
    test, test_labels = features[500:].copy(), labels[500:]
    test[:copies] = SPOILERS[spoil](features[:copies], np.random.default_rng(1))
    result = audit((features[:500], labels[:500]), test=(test, test_labels), metric=metric)
    assert found(result, "leak", "other_row") == [(row, row) for row in range(copies)]


@pytest.mark.parametrize("options", [{}, {"shift": 1}, {"pca": 30}], ids=str)
def test_noisy_copies_of_images_leak(digits, options):
    images, labels = digits
    chosen = np.r_[:40, 2000:2200]
    test = images[chosen]
    test[:40] = (test[:40] + np.random.default_rng(0).normal(0, 2, (40, 28, 28))).clip(0, 255)
    result = audit((images[:1000], labels[:1000]), test=(test, labels[chosen]), **options)
    assert found(result, "leak", "other_row") == [(row, row) for row in range(40)]


def test_duplicates_are_found_in_either_part_however_many_there_are():
    features, labels = blobs()
    features[100:140], features[200:400] = features[4], features[400:600] + 1e-4
    test, _ = blobs(50, seed=1)
    test[9] = test[3]
    result = audit((features, labels), test=(test, labels[:50]))
    expected = [(row, "train", 4) for row in range(100, 140)]
    expected += [(row, "train", row - 200) for row in range(400, 600)]
    assert found(result, "duplicate", "part", "other_row") == [(9, "test", 3), *expected]


@pytest.mark.parametrize(("name", "count"), [("tiles", 5), ("tiles-twelve", 11)])
def test_a_group_of_near_copies_fails_the_gate(knn, name, count):
    path = CASES / "group-of-near-copies" / f"{name}.csv"
    done = knn("audit --no-plot --json --fail-on duplicate --dataset", path)
    assert done.code == 3 and json.loads(done.out)["counts"]["duplicate"] == count


@pytest.mark.parametrize(
    ("size", "noise"), [(3, 0.003), (12, 0.003), (40, 0.003), (250, 0.003), (250, 0), (300, 0)]
)
def test_all_but_the_first_of_a_group_of_any_size_are_duplicates(size, noise):
    features, random = blobs(300, 20)[0], np.random.default_rng(1)
    group = np.sort(random.permutation(300)[:size])
    features[group] = features[group[0]] + random.normal(0, noise, (size, 20))
    pairs = np.array(found(audit(features), "duplicate", "other_row"))
    assert pairs[:, 0].tolist() == group[1:].tolist() and np.isin(pairs[:, 1], group).all()


def test_a_small_test_part_repeats_by_chance_as_the_training_part_does():
    features = np.random.default_rng(1).normal(size=(2700, 3)).round(1) + 0.0
    repeats = [pd.DataFrame(part).duplicated().sum() for part in np.split(features, [2000])]
    result = audit(features[:2000], test=features[2000:])
    assert result.counts["duplicate"] == 0
    assert result.by_chance["duplicate"] == sum(repeats) and min(repeats) > 0


@pytest.mark.parametrize("seed", range(3))
def test_measurements_that_follow_one_size_are_not_near_copies_in_either_part(seed):
    random = np.random.default_rng(seed)
    sizes = random.lognormal(0, 0.3, (3000, 1)) * random.normal(1, 0.01, (3000, 4))
    gems = pd.DataFrame(np.c_[sizes, random.standard_t(3, (3000, 2))].round(2)).add_prefix("x")
    for grade in ("cut", "colour", "clarity"):
        gems[grade] = np.array(list("abcdefgh"))[random.geometric(0.4, 3000).clip(max=7)]
    counts = audit(gems, unlabelled=True, test_size=0.3).counts
    assert counts["duplicate"] + counts["leak"] <= 3


CLEAN = {
    "dense whole numbers": lambda random: random.integers(0, 4, (1200, 3)),
    "whole numbers": lambda random: random.integers(1, 6, (1200, 5)),
    "sparse whole numbers": lambda random: random.integers(0, 5, (1200, 8)),
    "counts": lambda random: random.poisson(0.3, (1200, 12)),
    "one-hot": lambda random: np.eye(8)[random.integers(0, 8, (1200, 4))].reshape(1200, -1),
    "answers that agree": lambda random: (
        random.normal(size=(1200, 1)) + random.normal(0, 0.7, (1200, 14)) > 0
    ).astype(int),
    "codes and an amount": lambda random: np.c_[
        random.integers(0, 3, (1200, 5)), random.normal(size=1200)
    ],
    "one measurement": lambda random: random.normal(size=(1200, 1)),
    "two measurements": lambda random: random.normal(size=(1200, 2)),
    "long tails": lambda random: random.lognormal(0, 1.5, (1200, 4)),
}


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize("seed", range(3))
def test_rows_that_meet_by_chance_are_not_copies(kind, seed):
    features = CLEAN[kind](np.random.default_rng(seed))
    labels = (features[:, 0] > features[:, 0].mean()) * 1
    counts = audit((features[:900], labels[:900]), test=(features[900:], labels[900:])).counts
    assert (counts["leak"], counts["duplicate"]) == (0, 0)
    assert counts["label"] + counts["outlier"] < 40


def test_whole_numbers_do_leak_beyond_what_chance_explains():
    random = np.random.default_rng(0)
    features, labels = random.integers(0, 5, (1200, 9)), np.arange(1200) % 2
    features[900:940] = features[:40]
    train, test = (features[:900], labels[:900]), (features[900:], labels[900:])
    assert set(range(40)) <= set(found(audit(train, test=test), "leak"))
    crowded = features[:, :3], labels
    assert audit(crowded, test=crowded).counts["leak"] == 1200
    result = audit((features[:900, :3], labels[:900]), test=(features[900:, :3], labels[900:]))
    assert "not counting 300 equal" in result.report()


@pytest.mark.parametrize("name", ["iris", "wine", "breast-cancer", "penguins", "auto-mpg"])
def test_well_known_tables_raise_few_findings(name):
    result = audit(name)
    assert len(result.table) <= 0.03 * len(knncli.load(name).train.rows)
    # Fisher's table has one repeated flower.
    assert found(result, "duplicate", "other_row") == [(142, 101)] * (name == "iris")


@pytest.mark.parametrize(
    "drawn", [np.tile(np.arange(300), 2), np.random.default_rng(1).integers(0, 300, 300)]
)
def test_sets_of_copies_are_the_same_in_any_order_and_take_in_missing_cells(drawn):
    features, labels = blobs(300, 5)
    features[::3, 1] = np.nan
    table = pd.DataFrame(features).add_prefix("x").assign(label=labels).iloc[drawn]
    sets, backwards = (copy_sets(knncli.load(each, quiet=True)) for each in (table, table[::-1]))
    assert ((sets[:, None] == sets) == (drawn[:, None] == drawn)).all()
    assert (sets == backwards[::-1]).all()


@pytest.mark.parametrize("kind", CLEAN)
def test_rows_that_meet_by_chance_make_no_sets(kind):
    features = CLEAN[kind](np.random.default_rng(0))
    labels = (features[:, 0] > features[:, 0].mean()) * 1
    assert copy_sets(knncli.load((features, labels), quiet=True)) is None


def test_pictures_that_are_no_digits_are_outliers(digits):
    images = digits[0][:1000].copy()
    images[10], images[20] = 255 - images[10], np.random.default_rng(0).integers(0, 256, (28, 28))
    result = audit(images)
    assert found(result, "outlier") == [10, 20]
    assert list(result.counts) == ["duplicate", "outlier"] and result.table.label.isna().all()


def test_the_scores_are_those_of_evaluate_with_and_without_the_leaked_rows():
    features, _ = blobs(400, classes=1)
    labels = np.random.default_rng(0).integers(0, 2, 400)
    features[300:330], labels[300:330] = features[:30], labels[:30]
    train, model = (features[:300], labels[:300]), {"k": 7, "score": "accuracy,auc"}
    scores = audit(train, test=(features[300:], labels[300:]), **model).scores
    for name, first in (("all", 300), ("without_copies", 330)):
        test = features[first:], labels[first:]
        row = knncli.evaluate(train, test=test, weights="triangular", quiet=True, **model).row
        assert scores[name] == {key: row[key] for key in ("total", "accuracy", "auc")}
    assert scores["all"]["accuracy"] > scores["without_copies"]["accuracy"]


def test_a_hold_out_is_audited_as_evaluate_would_split_it():
    features, labels = blobs(100)
    twice = pd.DataFrame(np.tile(features, (2, 1))).add_prefix("x").assign(label=np.tile(labels, 2))
    tested = set(knncli.evaluate(twice, test_size=0.3, quiet=True).predictions.row)
    leaked = sorted(row for row in tested if (row + 100) % 200 not in tested)
    assert found(audit(twice, test_size=0.3), "leak") == leaked
    twice["person"] = np.tile(np.arange(100), 2)
    assert found(audit(twice, test_size=0.3, group="person"), "leak") == []


def test_a_test_row_whose_group_has_training_rows_is_a_leak(knn):
    features, labels = blobs(300, 4)
    features[290] = features[7]
    people = [f"P{at // 5}" for at in range(300)]
    people[260], people[270], people[290] = "P3", "P40", "P1"
    rows = pd.DataFrame(features, columns=list("abcd")).assign(person=people, label=labels)
    rows[:250].to_csv("train.csv", index=False)
    rows[250:].to_csv("test.csv", index=False)
    words = "audit --dataset train.csv --test test.csv --group person --fail-on leak --out found"
    done = knn(words)
    assert done.code == 3 and "3 (1 exact, 2 in a group that has training rows" in done.out
    leaks = pd.read_csv("found.csv").query("issue == 'leak'").sort_values("row")
    assert leaks.row.tolist() == [10, 20, 40]
    assert [people[row] for row in leaks.other_row] == ["P3", "P40", "P1"]
    assert json.loads(Path("found.json").read_text())["leaked_by_group"] == 2
    assert knn(words, "--no-plot", "--test-rows", ":10").code == 0
    rows[250:280].drop(columns="person").to_csv("test.csv", index=False)
    assert "groups are not checked" in knn(words, "--no-plot").err


def test_a_table_may_have_no_target():
    features, _ = blobs(100, 4)
    features[9] = features[2]
    result = audit(pd.DataFrame(features, columns=list("abcd")), unlabelled=True)
    assert result.document()["settings"]["features"] == tuple("abcd")
    assert found(result, "duplicate", "other_row") == [(9, 2)]


def test_a_test_set_may_lack_the_labels_of_the_training_rows(knn, planted):
    pd.read_csv("test.csv").drop(columns="label").to_csv("test.csv", index=False)
    rows = knn(planted, "--unlabelled", "--test-rows", "5:", "--no-plot", "--json").json["rows"]
    assert [(row["row"], row["id"]) for row in rows if row["issue"] == "leak"] == [(10, "S250")]
    features, labels = blobs(100)
    with pytest.raises(ValueError, match="--unlabelled"):
        audit((features, labels), test=features[:3])
    assert found(audit((features, labels), test=features[:3], unlabelled=True), "leak") == [0, 1, 2]
    assert found(audit(features, test=features[:3]), "leak") == [0, 1, 2]


def test_a_config_gives_the_distance_but_not_the_vote(knn):
    Path("best.toml").write_text('metric = "l1"\nk = 1\nweights = "softmax"\ntemperature = 2.0\n')
    words = "audit --dataset wine --no-plot --json"
    assert knn(words, "--config", "best.toml").json == knn(words, "--metric", "l1").json


def test_the_search_changes_no_byte(knn, planted):
    runs = [("--search", search, "--threads", 1 + at) for at, search in enumerate(["scan", "auto"])]
    assert len({knn(planted, "--no-plot", "--json", *run).out for run in runs}) == 1


@pytest.mark.parametrize("rows", [2, 3, 5, 10])
@pytest.mark.parametrize("step", [0, 1])
def test_tiny_and_constant_data(rows, step):
    data = np.arange(rows * 2.0).reshape(rows, 2) * step, np.arange(rows) % 2
    result = audit(data, test=(data[0][:1], data[1][:1]))
    assert list(result.table) == COLUMNS and result.table.score.between(0, 1).all()
    assert result.counts["outlier"] == 0
    assert result.counts["leak"] == 1 or not step


def test_evaluate_counts_identical_rows_with_no_second_search(monkeypatch):
    from knncli.search.index import Index

    asked, nearest = [], Index.nearest
    monkeypatch.setattr(
        Index,
        "nearest",
        lambda self, rows, *more: asked.append(len(rows)) or nearest(self, rows, *more),
    )
    features, labels = blobs(300)
    features[:3, 0], features[200:203] = 0.0, np.c_[-np.zeros(3), features[:3, 1:]]
    features[203] = features[3] + 1e-12
    test = features[200:], labels[200:]
    result = knncli.evaluate((features[:200], labels[:200]), test=test, quiet=True)
    assert (result.counts["identical_rows"], asked) == (3, [100])


def test_explanations_carry_ids(knn, planted):
    words = "predict --dataset train.csv --input test.csv --id key --explain --k 1"
    rows = knn(words).csv
    assert (rows[10]["key"], rows[10]["neighbour_1_id"]) == ("S250", "S2")
    assert all(row["neighbour_1_id"] == f"S{row['neighbour_1_row']}" for row in rows)


def test_top_lists_the_likeliest_of_each_part_and_only_sure_ones_fail_a_gate(knn, planted):
    rows = pd.DataFrame(knn(planted, "--top", 4, "--no-plot", "--json").json["rows"])
    ranked = rows[rows.issue.isin(["label", "outlier"])]
    assert ranked.groupby(["issue", "part"]).size().tolist() == [4] * 4
    assert rows[rows.sure].id.tolist() == ["S8", "S21", "S250", "S30"]
    done = knn("audit --dataset test.csv --id key --top 4 --fail-on label --out top")
    assert done.code == 0 and "below the usual bar" in Path("top.html").read_text("utf-8")


def test_a_column_that_restates_the_class_is_a_giveaway():
    features, labels = blobs(200, 4)
    frame = pd.DataFrame(features).assign(again=np.array(list("wxyz"))[labels], label=labels)
    result = audit(frame)
    assert result.counts["giveaway"] == 1 and result.table.column.iloc[-1] == "again"
    assert "column" not in audit(frame, ignore="again").table
