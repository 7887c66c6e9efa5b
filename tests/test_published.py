"""Figures that others have published, or computed with other tools."""

import pytest

from knncli import load, nearest

FIRST = "--distance-tie first"
MNIST = {
    "--k 1..20": "9691 9691 9717 9716 9693 9709 9699 9700 9669 9683 "
    "9673 9677 9662 9649 9643 9646 9635 9644 9635 9631",
    "--k 1..20 --vote-tie lowest": "9691 9627 9705 9682 9688 9677 9694 9670 9659 9665 "
    "9668 9661 9653 9640 9633 9632 9630 9633 9632 9625",
    "--train-rows 5000:15000 --test-rows 100 --vote-tie highest": "100 100 98 94 96 95 96 95 94 94 "
    "94 93 94 95 94 94 95 94 95 94",
    f"--k 4 --weights distance {FIRST}": "9714",
    f"--k 4 --weights distance --shift 1 {FIRST}": "9763",
    f"--k 1,3,5 --metric l1 {FIRST}": "9631 9640 9629",
    f"--k 1,3,5 --metric cosine {FIRST}": "9723 9742 9737",
    f"--k 1..5 --folds loo {FIRST}": "58423 58423 58494 58545 58441",
}


@pytest.mark.parametrize("flags", MNIST)
def test_mnist(knn, flags):
    done = knn(f"sweep-k --dataset mnist --no-plot --json {flags}")
    assert done.column("correct") == [int(count) for count in MNIST[flags].split()]


def test_deskewed_mnist(knn):
    (correct,) = knn("evaluate --dataset mnist --deskew --k 3 --json").column("correct")
    assert correct == pytest.approx(9850, abs=15)


def test_neighbours_of_the_first_mnist_test_image():
    data = load("mnist")
    distances, rows = nearest(data.train.features, data.test.features[:1], 3)
    assert rows.tolist() == [[53843, 38620, 16186]]
    assert (distances**2).round().tolist() == [[457766, 630415, 744211]]


def test_iris_hold_out(knn):
    done = knn("evaluate --dataset iris --test-size 0.2 --seed 666 --json")
    assert (done.column("correct"), done.column("total")) == ([30], [30])


def test_iris_regions(knn, tmp_path):
    done = knn(
        "plot boundary --dataset iris --features sepal_width,petal_width --k 2,6 --metric l1,l2 "
        f"--vote-tie lowest {FIRST} --step 0.02 --out regions.png"
    )
    assert done.code == 0
    cells = [
        int(line.split(",")[-1]) for line in (tmp_path / "regions.csv").read_text().split()[1:]
    ]
    published = [6160, 5433, 5307, 6069, 5301, 5530, 5562, 5799, 5539, 5389, 5852, 5659]
    assert cells == pytest.approx(published, rel=0.01)
    assert sum(cells) == 4 * 130 * 130


def test_wine(knn):
    done = knn("sweep-k --dataset wine --folds loo --k 1 --scale none,standard --no-plot --json")
    assert done.column("correct") == [137, 170]


def test_auto_mpg(knn):
    uniform, weighted = knn(
        "sweep-k --dataset auto-mpg --features displacement,horsepower,weight,acceleration,model_year "
        f"--test-size 0.25 --scale standard --k 5 --weights uniform,distance {FIRST} --no-plot --json"
    ).json["rows"]
    scores = [uniform["rmse"], uniform["mae"], uniform["r2"], weighted["rmse"]]
    assert scores == pytest.approx([3.065295, 1.983265, 0.842058, 3.082453], abs=1e-6)
