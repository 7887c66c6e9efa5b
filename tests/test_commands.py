"""What each command prints, writes and refuses."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import LeaveOneOut, cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsClassifier

from knncli.options import KS


def read_csv(name):
    with Path(name).open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def blobs(table):
    rng = np.random.default_rng(3)
    labels = rng.integers(0, 3, 90)
    rows = rng.normal(size=(90, 2)) + labels[:, None]
    table(
        "blobs.csv",
        "x,y,label",
        [(*row, label) for row, label in zip(rows.tolist(), labels, strict=True)],
    )
    return rows, labels


@pytest.mark.parametrize(
    ("text", "ks"),
    [("5", [5]), ("1..3", [1, 2, 3]), ("1..6:2", [1, 3, 5]), ("9, 1..2,2", [1, 2, 9])],
)
def test_ways_to_write_k(text, ks):
    assert list(KS.parse(text)) == ks


def test_sweep_writes_its_three_files(knn):
    done = knn("sweep-k --dataset iris --json")
    assert Path("results/iris-sweep.json").read_text() == done.out
    assert Path("results/iris-sweep.png").read_bytes().startswith(b"\x89PNG")
    rows = read_csv("results/iris-sweep.csv")
    assert ",".join(rows[0]).startswith(
        "dataset,metric,weights,scale,k,correct,total,accuracy,ci_low,ci_high"
    )
    assert [float(row["accuracy"]) for row in rows] == done.column("accuracy")
    assert (done.json["format"], done.column("k")) == (1, list(range(1, 21)))


def test_different_experiments_get_different_names(knn, blobs):
    for flags in ("iris", "iris --k 1..20", "iris --seed 1", "iris --ignore 1", "blobs.csv"):
        knn(f"sweep-k --no-plot --dataset {flags}")
    Path("blobs.csv").write_text(Path("blobs.csv").read_text() + "0,0,1\n")
    knn("sweep-k --no-plot --dataset blobs.csv")
    assert len(list(Path("results").glob("*.csv"))) == 5


def test_a_grid_searches_once_for_each_metric_and_scale(knn, monkeypatch):
    from knncli.search.index import Shards

    searches, search = [], Shards.nearest
    monkeypatch.setattr(Shards, "nearest", lambda *given: searches.append(1) or search(*given))
    grid = "--metric l1,manhattan,l2 --weights uniform,distance --scale none,minmax --k 1..3"
    done = knn(f"sweep-k --dataset auto-mpg --folds loo {grid} --out grid.csv")
    assert (len(searches), len(read_csv("grid.csv"))) == (4, 24)
    assert "Baseline (mean)" in done.out
    assert knn("plot sweep grid.csv --out grid.svg").code == 0


def test_the_default_k_stops_at_the_training_rows(knn, table):
    table("t.csv", "x,label", [(n * n, "ab"[n % 2]) for n in range(6)])
    assert knn("sweep-k --dataset t.csv --no-plot --json").column("k") == [1, 2, 3, 4, 5]


def test_evaluate_agrees_with_scikit_learn_and_chooses_k_on_training_rows(knn, blobs):
    train, test, labels, truths = train_test_split(*blobs, test_size=0.3, random_state=0)
    loo = [
        cross_val_score(KNeighborsClassifier(k), train, labels, cv=LeaveOneOut()).sum()
        for k in range(1, 9)
    ]
    k = 1 + int(np.argmax(loo))
    predictions = KNeighborsClassifier(k).fit(train, labels).predict(test)
    report = knn(
        "evaluate --dataset blobs.csv --test-size 0.3 --k 1..8 --vote-tie lowest --json"
    ).json
    assert report["chosen_k"] == k
    assert report["confusion"] == metrics.confusion_matrix(truths, predictions).tolist()
    assert report["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(truths, predictions)
    )
    for name, score in (("precision", metrics.precision_score), ("recall", metrics.recall_score)):
        assert [entry[name] for entry in report["per_class"]] == pytest.approx(
            score(truths, predictions, average=None)
        )
    assert report["baseline"]["correct"] == (truths == np.bincount(labels).argmax()).sum()


@pytest.mark.parametrize("flags", ["", "--metric cosine"])
def test_evaluate_counts_ties_and_identical_rows(knn, table, flags):
    table("t.csv", "x,y,label", [(1, 0, "a"), (0, 1, "b"), (5, -9, "b")])
    table("q.csv", "x,y,label", [(1, 0, "a"), (2, 0, "a"), (1, 1, "a")])
    report = knn(f"evaluate --dataset t.csv --test q.csv --k 1 --json {flags}").json
    assert [report[name] for name in ("identical_rows", "tied_votes", "tied_distances")] == [
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("flags", ["--k 1", "--folds loo", "--test-size 0.3", "--k 1..3"])
def test_groups_cannot_vote_for_themselves(knn, table, flags):
    rows = [(10 * group + n / 9, f"p{group}", f"c{group}") for group in range(12) for n in range(5)]
    table("t.csv", "x,person,label", rows)
    assert knn("evaluate --dataset t.csv --k 1 --json").column("accuracy") == [1]
    done = knn(f"evaluate --dataset t.csv --group person --json {flags}")
    assert done.column("accuracy") == [0]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("iris --min-accuracy 0.9", 0),
        ("iris --min-accuracy 0.999", 3),
        ("auto-mpg --max-rmse 9", 0),
        ("auto-mpg --max-rmse 1", 3),
    ],
)
def test_gates_still_print_and_write(knn, flags, code):
    done = knn(f"evaluate --out kept --dataset {flags}")
    assert (done.code, "Baseline" in done.out) == (code, True)
    assert len(read_csv("kept.csv")) == len(json.loads(Path("kept.json").read_text())["rows"]) == 1


@pytest.mark.parametrize("name", ["wine", "auto-mpg"])
def test_compare(knn, name):
    knn(f"evaluate --dataset {name} --predictions raw.csv --scale none")
    knn(f"evaluate --dataset {name} --predictions scaled.csv --scale standard --seed 1")
    knn(f"evaluate --dataset {name} --predictions part.csv --test-size 0.5")
    knn(f"evaluate --dataset {name} --predictions other.csv --test-size 0.5 --seed 1")
    assert knn("compare raw.csv scaled.csv --fail-if-worse --json").json["verdict"] == "better"
    assert (
        knn("compare raw.csv raw.csv --fail-if-worse --json").json["verdict"]
        == "no clear difference"
    )
    assert knn("compare scaled.csv raw.csv").code == 0
    assert knn("compare scaled.csv raw.csv --fail-if-worse").code == 3
    for pair in ("raw.csv part.csv", "part.csv other.csv"):
        done = knn(f"compare {pair}")
        assert (done.code, "different test rows" in done.err) == (2, True)


def test_large_targets_keep_their_small_differences(knn, table):
    table("t.csv", "x,target", [(n * n, 1.7e9 + n / 8) for n in range(60)])
    for k in (2, 25):
        knn(f"evaluate --dataset t.csv --features x --k {k} --predictions {k}.csv")
    assert knn("compare 2.csv 25.csv --fail-if-worse").code == 3
    predicted = knn("predict --dataset t.csv --features x --input t.csv --k 1").csv
    assert predicted[1] == {"prediction": "1700000000.125"}


def test_an_unused_test_set_is_reported(knn, blobs):
    assert (
        "test set is not used" in knn("evaluate --dataset blobs.csv --test blobs.csv --folds 3").err
    )


def test_predict_keeps_order_and_columns(knn, table):
    table("t.csv", "x,label", [(0, "low"), (1.5, "low"), (9, "high")])
    table("q.csv", "ticket,x", [("007", 8), ("008", 0.5)])
    assert (
        knn(
            "predict --dataset t.csv --input q.csv --k 1 --keep ticket --proba --explain --out p.csv"
        ).out
        == ""
    )
    assert Path("p.csv").read_text().split() == [
        "ticket,prediction,proba_high,proba_low,neighbour_1_row,neighbour_1_label,neighbour_1_distance,voters",
        "007,high,1,0,2,high,1,1",
        "008,low,0,1,0,low,0.5,1",
    ]


def test_text_stays_text(knn, table):
    labels = ["=1+1", "-1", "$x_{$", "山鸢尾", "\x1b[2J", "'=2"]
    table("=t.csv", "x,y,label", [(n // 2 * 9 + n % 2, n % 3, labels[n // 2]) for n in range(12)])
    done = knn("evaluate --dataset =t.csv --k 1 --scale none --predictions p.csv --out e")
    assert "\x1b" not in done.out + done.err
    assert [row["prediction"] for row in read_csv("p.csv")[::2]] == ["'=1+1", *labels[1:5], "''=2"]
    assert read_csv("e.csv")[0]["dataset"] == "'=t"
    assert knn("compare p.csv p.csv --json").json["baseline"]["correct"] == 12
    for chart in ("boundary", "confusion"):
        assert knn(f"plot {chart} --dataset =t.csv --k 1").code == 0


def test_boundary_picks_two_features_and_says_which(knn):
    done = knn("plot boundary --dataset iris")
    assert "'petal_length' against 'petal_width'" in done.err
    assert len(read_csv("results/iris-boundary.csv")) == 3


def test_mistakes_draws_each_misread_image_beside_its_own_neighbours(knn):
    import knncli

    data = knncli.load("mnist", train_rows=300, test_rows=20)
    train, test = (part.features.astype(float) for part in (data.train, data.test))
    near = np.argsort(metrics.pairwise_distances(test, train), axis=1)[:, :3]
    result = knncli.evaluate(data, k=3)
    wrong = np.flatnonzero(~result.predictions.correct)
    expected = [tile for row in wrong for tile in (test[row], *train[near[row]])]
    drawn = [image.get_array().ravel() for image in result.figure("mistakes").axes[0].images]
    assert len(wrong) > 1
    np.testing.assert_array_equal(drawn, expected)
    assert (
        knn("plot mistakes --dataset mnist --train-rows 300 --test-rows 20 --out m.svg").code == 0
    )
    assert b"<svg" in Path("m.svg").read_bytes()


def test_thousands_of_categories(knn, table):
    table(
        "t.csv",
        "shop,x,label",
        [(f"s{n % 3000}", n % 7 / 100, n % 3000 % 2) for n in range(12_000)],
    )
    assert knn("evaluate --dataset t.csv --k 1 --folds loo --scale none --json").column(
        "accuracy"
    ) == [1]


def test_only_a_lone_word_on_the_first_line_is_taken_for_a_header(knn, table):
    assert "--skip-rows" not in knn("evaluate --dataset iris --task regress").err
    rows = [[0, "kg"]] + [[number, number / 7] for number in range(1, 30)]
    table("t.csv", "x,y", rows)
    assert "--skip-rows 1" in knn("evaluate --task regress --dataset t.csv --target y").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sweep-k --dataset iris --k 0", "at least 1"),
        ("sweep-k --dataset iris --k 20..1", "Write 1..20"),
        ("sweep-k --dataset iris --k 1..1000000000", "over 10,000 values"),
        ("sweep-k --dataset iris --k 136", "135 training rows"),
        ("evaluate --dataset iris --k 1..135", "134 training rows"),
        ("sweep-k --dataset mnsit", "Did you mean 'mnist'"),
        ("evalute --dataset iris", "Did you mean 'evaluate'"),
        ("sweep --dataset iris", "Did you mean 'sweep-k'"),
        ("sweep-k --dataset iris --train-rows 9:9", "selects none"),
        ("sweep-k --dataset iris --out blobs.csv/x", "Cannot write"),
        ("sweep-k --dataset blobs.csv --out blobs", "is an input"),
        ("predict --dataset blobs.csv --input blobs.csv --out ./blobs.csv", "is an input"),
        ("evaluate --dataset iris --out same --predictions same.csv", "both be written"),
        ("evaluate --dataset iris --predictions p.xlsx", "plain CSV"),
        ("sweep-k --dataset iris --metric l0", "above 0"),
        ("sweep-k --dataset iris --metric l0.5 --search kdtree", "does not work with l0.5"),
        ("sweep-k --dataset penguins --metric cosine", "cannot compare categories"),
        ("sweep-k --dataset iris --features petal", "petal"),
        ("sweep-k --dataset iris --colors bleu", "bleu"),
        ("sweep-k --dataset iris --folds 151", "151 folds"),
        ("sweep-k --dataset iris --folds 3 --test-size 0.2", "only one"),
        ("evaluate --dataset iris --metric l1,l2", "one value"),
        ("evaluate --dataset iris --min-accuracy 97", "from 0 to 1"),
        ("evaluate --dataset iris --min-accuracy nan", "from 0 to 1"),
        ("evaluate --dataset auto-mpg --min-accuracy 0.9", "cannot apply"),
        ("plot boundary --dataset iris --step 1e-7", "too fine"),
        ("plot boundary --dataset auto-mpg", "regression"),
        ("plot confusion --dataset iris --out x.gif", ".png, .svg or .pdf"),
        ("plot sweep blobs.csv", "has no column"),
        ("compare blobs.csv absent.csv", "has no column"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(knn, blobs, words, message):
    before = Path("blobs.csv").read_bytes()
    done = knn(words)
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert "Found the neighbours" not in done.err
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_lists_of_columns_given_twice_add_up(knn):
    words = "evaluate --dataset iris --ignore 1 --ignore petal_width --k 3 --k 3 --json"
    assert knn(words).json["settings"]["features"] == ["sepal_width", "petal_length"]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("sweep-k --k 1 --k 3", "--k 1,3"),
        ("sweep-k --metric l1 --metric l2", "--metric l1,l2"),
        ("sweep-k --seed 1 --seed 2", "Keep one"),
        ("evaluate --dataset wine", "Keep one"),
        ("evaluate --header --no-header", "Keep one"),
    ],
)
def test_another_option_given_twice_is_refused(knn, words, advice):
    done = knn(f"{words} --dataset iris")
    assert (done.code, advice in done.err) == (2, True)
    if advice.startswith("--"):
        assert knn(f"sweep-k {advice} --dataset iris --no-plot").code == 0


def test_a_spelling_is_suggested_only_when_it_is_close(knn, table):
    table("train.csv", "x,label", [(1, "a"), (2, "b")])
    assert "Did you mean 'train.csv'" in knn("evaluate --dataset trian.csv").err
    for words in ("--dataset test.csv", "--dataset cifar", "--dataset iris --metric hamming"):
        assert "Did you mean" not in knn(f"evaluate {words}").err


def test_a_report_leaves_out_default_tie_rules_and_counts_of_zero(knn, blobs):
    assert "tie" not in knn("evaluate --dataset blobs.csv --k 1").out
    report = knn("evaluate --dataset blobs.csv --k 2 --vote-tie lowest").out
    assert "vote ties: lowest" in report and "decided by a tied vote" in report


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        ("--k 1..6", (2, 3)),
        ("--k 2,6 --metric l1,l2", (2, 2)),
        ("--k 1,5,15 --scale none,standard", (2, 3)),
        ("--k 1..6 --weights uniform,distance", (3, 4)),
    ],
)
def test_boundary_panels_fit_a_slide(knn, monkeypatch, flags, shape):
    from matplotlib.figure import Figure

    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: saved.append(figure))
    assert knn(f"plot boundary --dataset iris --step 0.5 {flags}").code == 0
    panels = saved[0].axes
    corners = np.array([panel.get_position().p0 for panel in panels]).round(6)
    assert (len(set(corners[:, 1])), len(set(corners[:, 0]))) == shape
    assert len({panel.get_title() for panel in panels}) == len(panels)
