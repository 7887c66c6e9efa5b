"""What the charts show, read back from the files that the commands write."""

import io
import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import knncli
from knncli.plots.evaluation import draw_bars
from knncli.plots.style import MAIN_FONT, fitted, font_families, palette, tint, width_of, wrapped

pytestmark = pytest.mark.filterwarnings("error")

AWKWARD = ["=1+1", "$x_{$", "山鸢尾", "_under", "tab\there\x01", "long" * 500]
AWKWARD[0] += "\u202e"


def sweep_rows(scores=(0.90, 0.95, 0.95, 0.85), score="accuracy", **settings):
    shared = {"dataset": "iris", "metric": "l2", "weights": "uniform", "scale": "none"}
    shared |= {"total": 100, "distance_tie": "share", "deskew": False, "shift": 0}
    shared |= {"split": "10 folds"} | ({"vote_tie": "nearest"} if score == "accuracy" else {})
    return [
        shared | {"k": k, score: value, "ci_low": value - 0.05, "ci_high": value} | settings
        for k, value in enumerate(scores, start=1)
    ]


@pytest.fixture
def chart(knn):
    """Runs `knn plot`, and gives the bytes of its chart."""

    def run(ending, *words):
        done = knn("plot", *words, "--out", f"chart.{ending}")
        assert done.code == 0, done.err
        return Path(f"chart.{ending}").read_bytes()

    return run


@pytest.fixture
def draw_sweep(chart):
    """Saves each list of rows as a CSV file, in a folder of its own, and draws them."""

    def run(ending, *sweeps, names="abcdefgh", flags=""):
        paths = [Path(str(number), f"{names[number]}.csv") for number in range(len(sweeps))]
        for path, rows in zip(paths, sweeps, strict=True):
            path.parent.mkdir(exist_ok=True)
            pd.DataFrame(rows).to_csv(path, index=False)
        return chart(ending, "sweep", *paths, *flags.split())

    return run


@pytest.fixture
def striped_boundary(chart, table):
    """Class i fills the i-th stripe from the bottom, and has two points in the middle of it."""

    def run(ending, classes, *flags):
        rows = [(x, at + 0.5, name) for at, name in enumerate(classes) for x in (0.5, 0.75)]
        words = ["boundary", "--k", "1", "--scale", "none", "--features", "across,$up", "--dataset"]
        return chart(ending, *words, table("t.csv", "across,$up,label", rows), *flags)

    return run


def misreading(classes, truths, predicted, k=1):
    """Evaluate images whose k nearest training rows are all of the `predicted` class."""
    images = np.random.default_rng(0).random((len(classes), 4, 6))
    labels = np.array(classes, object)
    train, test = (
        (images.repeat(k, axis=0), labels.repeat(k)),
        (images[predicted] * 0.99, labels[truths]),
    )
    return knncli.evaluate(train, test=test, k=k, task="classify", quiet=True)


def texts(svg):
    """matplotlib draws letters as paths, and puts each string in a comment before them."""
    ElementTree.fromstring(svg)
    return re.findall(r"<!-- (.*?) -->", svg.decode())


def pixels(png):
    return np.round(255 * imread(io.BytesIO(png))[..., :3]).astype(int)


def where(image, colour):
    return np.argwhere((image == np.round(255 * np.array(colour))).all(axis=-1))


def test_a_sweep_states_its_settings_and_its_smallest_best_k(draw_sweep):
    drawn = texts(draw_sweep("svg", sweep_rows()))
    assert "Accuracy against k on Iris" in drawn
    assert "best: 95.00% at k = 2" in drawn
    for setting in ("10 folds", "L2", "95% interval"):
        assert setting in " ".join(drawn)
    assert "ties" not in " ".join(drawn)
    assert "vote ties: lowest" in " ".join(texts(draw_sweep("svg", sweep_rows(vote_tie="lowest"))))
    assert [text for text in drawn if re.fullmatch(r"[\d.]+", text)] == ["1", "2", "3", "4"]


def test_regression_marks_the_lowest_rmse_and_has_no_interval(draw_sweep):
    drawn = texts(draw_sweep("svg", sweep_rows((3.5, 3.25, 4.0), "rmse", r2=None)))
    assert "best: 3.250 at k = 2" in drawn
    assert not any("interval" in text or "vote ties" in text for text in drawn)


@pytest.mark.parametrize("style", ["line", "dots"])
@pytest.mark.parametrize("count", [1, 200])
def test_axes_hold_only_whole_ks_and_possible_accuracies(draw_sweep, count, style):
    drawn = texts(draw_sweep("svg", sweep_rows([1.0] * count), flags=f"--style {style}"))
    ks = [text for text in drawn if re.fullmatch(r"[\d.]+", text)]
    assert 1 <= len(ks) <= 20 and all(k.isdigit() for k in ks)
    assert max(float(text[:-1]) for text in drawn if re.fullmatch(r"[\d.]+%", text)) == 100


@pytest.mark.parametrize(
    ("names", "settings", "labels"),
    [
        ("aa", [{"metric": "l1"}, {"metric": "linf"}], ["L1", "L∞"]),
        ("ab", [{}, {}], ["a", "b"]),
        ("aa", [{}, {}], ["a", "a (2)"]),
        ("ab", [{}, {"deskew": True}], ["raw pixels", "deskewed"]),
        (
            "abc",
            [{}, {}, {"vote_tie": "lowest"}],
            ["vote ties: nearest, a", "vote ties: nearest, b", "vote ties: lowest"],
        ),
    ],
)
def test_lines_are_named_by_what_tells_them_apart(draw_sweep, names, settings, labels):
    svg = draw_sweep("svg", *(sweep_rows(**each) for each in settings), names=names)
    assert [text for text in texts(svg) if "at k" in text] == [
        f"{n}: 95.00% at k = 2" for n in labels
    ]
    assert draw_sweep("svg", *(sweep_rows(**each)[::-1] for each in settings), names=names) == svg


def test_sweeps_of_different_scores_are_refused(knn):
    for name in ("iris", "auto-mpg"):
        knn(f"sweep-k --dataset {name} --no-plot --out {name}")
    done = knn("plot sweep iris.csv auto-mpg.csv")
    assert (done.code, "has no accuracy" in done.err) == (2, True)


def test_each_of_twelve_classes_has_its_point_inside_its_own_region(striped_boundary):
    image = pixels(striped_boundary("png", list("abcdefghijkl")))
    heights = []
    for colour in palette(12):
        region = where(image, tint(colour))
        inside = (where(image, colour) >= region.min(0)) & (where(image, colour) <= region.max(0))
        assert len(region) > 10_000 and inside.all(axis=1).sum() > 20
        heights.append(np.median(region[:, 0]))
    assert heights == sorted(heights, reverse=True)


def test_the_reference_colours_give_light_red_green_and_blue_regions(striped_boundary):
    image = pixels(striped_boundary("png", list("abc"), "--colors", "red,lime,blue"))
    for light in ((255, 170, 170), (170, 255, 170), (170, 170, 255)):
        assert (image == light).all(axis=-1).mean() > 0.1


@pytest.mark.parametrize("count", [1, 12, 1000])
def test_colours_stay_distinct_even_as_tints_and_start_with_the_users(count):
    colours = palette(count, ("red", "#00f"))
    assert colours[:2] == [(1, 0, 0), (0, 0, 1)][:count]
    assert len({tuple(np.round(255 * np.array(tint(colour)))) for colour in colours}) == count


def test_an_unknown_colour_is_refused_with_a_suggestion(knn):
    done = knn("plot boundary --dataset iris --colors red,gren")
    assert done.code == 2 and "'gren' is not a colour. Did you mean 'green'" in done.err


def test_one_error_shows_beside_a_heavy_diagonal_in_the_true_class_row():
    right = [0, 1] * 20_000
    image = pixels(
        misreading(["a", "b"], [*right, 0], [*right, 1]).figure("confusion").as_bytes("png")
    )
    right, wrong = (
        where(image, (0, 0x72 / 255, 0xB2 / 255)),
        where(image, (252 / 255, 227 / 255, 207 / 255)),
    )
    assert len(wrong) > 10_000
    (error_down, error_across), (middle_down, middle_across) = wrong.mean(0), right.mean(0)
    assert error_down < middle_down and error_across > middle_across


def test_a_huge_confusion_matrix_keeps_the_most_confused_classes(monkeypatch):
    monkeypatch.setattr("knncli.plots.evaluation._MOST_CLASSES", 35)
    result = misreading([f"c{n}" for n in range(400)], [*range(400), 398], [*range(400), 399])
    drawn = texts(result.figure("confusion").as_bytes("svg"))
    assert {"The 35 most confused of 400 classes", "c398", "c399"} <= set(drawn)


@pytest.mark.parametrize(("neighbours", "dtype"), [(1, bool), (5, np.float16), (2, np.int64)])
def test_mistakes_show_every_image_and_label(chart, neighbours, dtype):
    images = np.random.default_rng(0).integers(0, 2, (2, 4, 6)).astype(dtype)
    train = {"x_train": images.repeat(neighbours, axis=0), "y_train": np.repeat([4, 9], neighbours)}
    np.savez("t.npz", **train, x_test=images, y_test=[9, 4])
    svg = chart("svg", "mistakes", "--dataset", "t.npz", "--task", "classify", "--k", neighbours)
    assert svg.count(b"<image") == 2 * (1 + neighbours)
    assert "4 read as 9" in texts(svg) and texts(svg).count("9") == neighbours


def test_no_mistakes_is_still_a_picture():
    assert "No image was misread." in texts(
        misreading(["a", "b"], [0], [0]).figure("mistakes").as_bytes("svg")
    )


@pytest.mark.parametrize("kind", ["boundary", "mistakes", "confusion", "sweep"])
def test_text_stays_text(kind, striped_boundary, draw_sweep):
    def draw(ending):
        if kind == "boundary":
            return striped_boundary(ending, AWKWARD)
        if kind == "sweep":
            return draw_sweep(ending, *(sweep_rows(dataset=name) for name in AWKWARD))
        labels = np.arange(len(AWKWARD))
        return misreading(AWKWARD, labels, labels[::-1]).figure(kind).as_bytes(ending)

    drawn = " ".join(texts(draw("svg")))
    for literal in (r"=1+1\u202e", "$x_{$", "山鸢尾", "_under", r"tab\there\x01", "…"):
        assert literal in drawn
    assert pixels(draw("png")).shape[1] < 2500
    assert draw("pdf").startswith(b"%PDF")


def test_a_byte_of_a_name_that_is_no_letter_is_drawn_as_its_code(draw_sweep):
    assert r"\udcff" in " ".join(texts(draw_sweep("svg", sweep_rows(), flags="--legend \udcff")))


def test_other_fonts_are_sought_only_for_letters_that_the_main_one_lacks():
    assert font_families(["plain", "é ∞ я\n"]) == [MAIN_FONT]
    main, fallback = font_families(["\N{SCRIPT SMALL G}"])  # matplotlib's own STIX fonts have it
    assert main == MAIN_FONT and not fallback.startswith("Last Resort")


def test_a_bar_that_rounds_to_zero_has_no_minus_sign():
    chart = draw_bars([("a", 0.5), ("b", -0.0001), ("c", -0.02)], "harm", ["title"], [])
    assert [text.get_text() for text in chart.axes[0].texts] == [" 0.500", " 0.000", " −0.020"]


def test_long_text_fits_and_keeps_its_ends():
    short = fitted("start" + "-" * 5000 + "end", 1.5, 9)
    assert short.startswith("start") and short.endswith("end") and width_of(short, 9) <= 1.5
    assert wrapped("a b · c d · " + "word " * 9 + "end", 1.5, 9)[0] == "a b · c d"


@pytest.mark.parametrize("ending", ["png", "svg", "pdf"])
def test_bytes_repeat_in_another_process_whatever_the_date_or_matplotlibrc(
    draw_sweep, process, ending
):
    with matplotlib.rc_context({"lines.linewidth": 9}):
        expected = draw_sweep(ending, sweep_rows())
        assert matplotlib.rcParams["lines.linewidth"] == 9
    Path("matplotlibrc").write_text("text.usetex: True\nsavefig.dpi: 20\nfont.size: 30\n")
    child = subprocess.run(
        [*process, "plot", "sweep", "0/a.csv", "--out", f"again.{ending}"],
        env=os.environ | {"SOURCE_DATE_EPOCH": "1000000000", "PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
    )
    assert Path(f"again.{ending}").read_bytes() == expected
    assert b"matplotlib.figure" in child.stderr and b"pyplot" not in child.stderr
    assert b"Warning" not in child.stderr


def test_the_legend_follows_the_lines_and_the_title_spans_them():
    scales = ["none", "standard"]
    result = knncli.sweep("wine", k=[1, 3], scale=scales, quiet=True)
    low, high = (result.table.accuracy[result.table.scale == scale].max() for scale in scales)
    figure = result.figure()
    legend = [text.get_text().split(":")[0] for text in figure.legends[0].get_texts()]
    assert legend[:2] == ["standard scaling", "unscaled"]
    heading = f"Accuracy on Wine: from {low:.2%} (unscaled) to {high:.2%} (standard scaling)"
    assert figure.texts[-1].get_text() == heading


def test_a_lone_training_score_has_a_colour_of_its_own():
    figure = knncli.sweep("iris", k=[1, 3], train_score=True, quiet=True).figure()
    lines = [line for line in figure.axes[0].lines if len(line.get_xdata()) == 2]
    assert lines[0].get_color() != lines[1].get_color()
