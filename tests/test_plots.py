import io
import os
import pickle
import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from knncli.report.curves import sweep_figure
from knncli.report.series import split_into_series
from knncli.spec.jobs import CurveOptions
from matplotlib.image import imread

from knncli.columns.dataset import Dataset, Part
from knncli.errors import InputError
from knncli.evaluation.scores import SCORES
from knncli.plots.boundary import draw_boundary
from knncli.plots.evaluation import draw_bars, draw_confusion
from knncli.plots.neighbours import draw_mistakes
from knncli.plots.rows import Example, RowLabels
from knncli.plots.style import (
    MAIN_FONT,
    check_colours,
    fitted,
    font_families,
    palette,
    tint,
    width_of,
    wrapped,
)

pytestmark = pytest.mark.filterwarnings("error")

AWKWARD = ["=1+1", "$x_{$", "山鸢尾", "_under", "tab\there\x00", "\udcff", "long" * 500]
AWKWARD[0] += "\u202e"


def sweep_rows(scores=(0.90, 0.95, 0.95, 0.85), score="accuracy", **settings):
    shared = {"dataset": "iris", "metric": "l2", "weights": "uniform", "scale": "none"}
    shared |= {"total": 100, "distance_tie": "share", "deskew": False, "shift": 0}
    shared |= {"split": "10 folds"} | ({"vote_tie": "nearest"} if score == "accuracy" else {})
    return [
        shared | {"k": k, score: value, "ci_low": value - 0.05, "ci_high": value} | settings
        for k, value in enumerate(scores, start=1)
    ]


def draw_sweep(rows, ending, **options):
    score = SCORES["accuracy" if "accuracy" in rows[0] else "rmse"]
    return sweep_figure(rows, score, CurveOptions(**options)).as_bytes(ending)


def confusion(counts, classes, ending):
    return draw_confusion(counts, classes=classes, title=["$"]).as_bytes(ending)


def texts(svg):
    """matplotlib draws letters as paths, and puts each string in a comment before them."""
    ElementTree.fromstring(svg)
    return re.findall(r"<!-- (.*?) -->", svg.decode())


def pixels(png):
    return np.round(255 * imread(io.BytesIO(png))[..., :3]).astype(int)


def where(image, colour):
    return np.argwhere((image == np.round(255 * np.array(colour))).all(axis=-1))


def striped_boundary(classes, ending, **options):
    """Class i fills the i-th stripe from the bottom, and has one point in the middle of it."""
    labels = np.arange(len(classes))
    cells = np.repeat(labels[:, None], 3, axis=1)
    points = np.column_stack([np.ones(len(labels)), labels])
    options |= {"classes": classes, "axis_names": ("across", "$up"), "title": ["Regions", "x"]}
    panels = [[("k = 1", cells)]]
    return draw_boundary(panels, np.arange(3), labels, points, labels, **options).as_bytes(ending)


def mistakes(labels, ending, neighbours=2, dtype=np.uint8):
    images = np.random.default_rng(0).integers(0, 2, (len(labels), 1 + neighbours, 4, 6))
    images = images.astype(dtype)
    count, step = images.shape[0] * images.shape[1], 1 + neighbours
    train = Part(images.reshape(count, 24), np.arange(count) // step, np.arange(count))
    rows = RowLabels(Dataset("d", train, None, "y", tuple(labels), (), image_shape=(4, 6)), None)
    examples = [
        Example(label, at * step, range(at * step + 1, (at + 1) * step))
        for at, label in enumerate(labels[::-1])
    ]
    return draw_mistakes(rows, examples, ["Mistakes"], []).as_bytes(ending)


def test_a_sweep_states_its_settings_and_its_smallest_best_k():
    drawn = texts(draw_sweep(sweep_rows(), ending="svg"))
    assert "Accuracy against k on iris" in drawn
    assert "best: 95.00% at k = 2" in drawn
    for setting in ("10 folds", "L2", "95% interval"):
        assert setting in " ".join(drawn)
    assert "ties" not in " ".join(drawn)
    assert "vote ties: lowest" in " ".join(texts(draw_sweep(sweep_rows(vote_tie="lowest"), "svg")))
    assert [text for text in drawn if re.fullmatch(r"[\d.]+", text)] == ["1", "2", "3", "4"]


def test_regression_marks_the_lowest_rmse_and_has_no_interval():
    drawn = texts(draw_sweep(sweep_rows((3.5, 3.25, 4.0), "rmse", r2=None), ending="svg"))
    assert "best: 3.25 at k = 2" in drawn
    assert not any("interval" in text or "vote ties" in text for text in drawn)


@pytest.mark.parametrize("style", ["line", "dots"])
@pytest.mark.parametrize("count", [1, 200])
def test_axes_hold_only_whole_ks_and_possible_accuracies(count, style):
    drawn = texts(draw_sweep(sweep_rows([1.0] * count), ending="svg", style=style))
    ks = [text for text in drawn if re.fullmatch(r"[\d.]+", text)]
    assert 1 <= len(ks) <= 20 and all(k.isdigit() for k in ks)
    assert max(float(text[:-1]) for text in drawn if re.fullmatch(r"[\d.]+%", text)) == 100


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        ([{"metric": "l1"}, {"metric": "linf"}], ["L1", "L∞"]),
        ([{"source": "a"}, {"source": "b"}], ["a", "b"]),
        ([{"source": "a"}, {"source": "a"}], ["a", "a (2)"]),
        ([{"source": "a"}, {"source": "b", "deskew": True}], ["raw pixels", "deskewed"]),
        (
            [{"source": "a"}, {"source": "b"}, {"source": "c", "vote_tie": "lowest"}],
            ["vote ties: nearest, a", "vote ties: nearest, b", "vote ties: lowest"],
        ),
    ],
)
def test_lines_are_named_by_what_tells_them_apart(settings, labels):
    series = split_into_series([row for each in settings for row in sweep_rows(**each)[::-1]], "k")
    assert [line.label for line in series] == labels
    assert all([row["k"] for row in line.rows] == [1, 2, 3, 4] for line in series)


def test_sweeps_of_different_scores_are_refused(knn):
    for name in ("iris", "auto-mpg"):
        knn(f"sweep-k --dataset {name} --no-plot --out {name}")
    done = knn("plot sweep iris.csv auto-mpg.csv")
    assert (done.code, "has no accuracy" in done.err) == (2, True)


def test_each_of_twelve_classes_has_its_point_inside_its_own_region():
    image = pixels(striped_boundary([f"class {index}" for index in range(12)], "png"))
    heights = []
    for colour in palette(12):
        region = where(image, tint(colour))
        inside = (where(image, colour) >= region.min(0)) & (where(image, colour) <= region.max(0))
        assert len(region) > 10_000 and inside.all(axis=1).sum() > 20
        heights.append(np.median(region[:, 0]))
    assert heights == sorted(heights, reverse=True)


def test_the_reference_colours_give_light_red_green_and_blue_regions():
    image = pixels(striped_boundary(list("abc"), "png", colors=("red", "lime", "blue")))
    for light in ((255, 170, 170), (170, 255, 170), (170, 170, 255)):
        assert (image == light).all(axis=-1).mean() > 0.1


@pytest.mark.parametrize("count", [1, 12, 1000])
def test_colours_stay_distinct_even_as_tints_and_start_with_the_users(count):
    colours = palette(count, ("red", "#00f"))
    assert colours[:2] == [(1, 0, 0), (0, 0, 1)][:count]
    assert len({tuple(np.round(255 * np.array(tint(colour)))) for colour in colours}) == count


def test_an_unknown_colour_is_refused_with_a_suggestion():
    with pytest.raises(InputError, match=r"'gren' is not a colour. Did you mean 'green'"):
        check_colours(("red", "gren"))


def test_one_error_shows_beside_a_heavy_diagonal_in_the_true_class_row():
    counts = np.array([[100_000, 1], [0, 100_000]])
    image = pixels(confusion(counts, ["a", "b"], "png"))
    right, wrong = (
        where(image, (0, 0x72 / 255, 0xB2 / 255)),
        where(image, (252 / 255, 227 / 255, 207 / 255)),
    )
    assert len(wrong) > 10_000
    (error_down, error_across), (middle_down, middle_across) = wrong.mean(0), right.mean(0)
    assert error_down < middle_down and error_across > middle_across


def test_a_huge_confusion_matrix_keeps_the_most_confused_classes(monkeypatch):
    monkeypatch.setattr("knncli.plots.evaluation._MOST_CLASSES", 35)
    counts = np.eye(400, dtype=int)
    counts[398, 399] = 1
    classes = [f"c{index}" for index in range(400)]
    drawn = texts(confusion(counts, classes, "svg"))
    assert {"The 35 most confused of 400 classes", "c398", "c399"} <= set(drawn)


@pytest.mark.parametrize(("neighbours", "dtype"), [(1, bool), (5, np.float16), (2, np.int64)])
def test_mistakes_show_every_image_and_label(neighbours, dtype):
    svg = mistakes(["4", "9"], "svg", neighbours, dtype)
    assert svg.count(b"<image") == 2 * (1 + neighbours)
    assert "4 read as 9" in texts(svg) and texts(svg).count("9") == neighbours


def test_no_mistakes_is_still_a_picture():
    assert "No image was misread." in texts(mistakes([], "svg"))


@pytest.mark.parametrize(
    "draw",
    [
        lambda ending: striped_boundary(AWKWARD, ending),
        lambda ending: mistakes(AWKWARD, ending),
        lambda ending: confusion(np.eye(7, dtype=int), AWKWARD, ending),
        lambda ending: draw_sweep(
            [row for name in AWKWARD for row in sweep_rows(source=name)], ending=ending
        ),
    ],
    ids=["boundary", "mistakes", "confusion", "sweep"],
)
def test_text_stays_text(draw):
    drawn = " ".join(texts(draw("svg")))
    for literal in (r"=1+1\u202e", "$x_{$", "山鸢尾", "_under", r"tab\there\x00", "…"):
        assert literal in drawn
    assert pixels(draw("png")).shape[1] < 2500
    assert draw("pdf").startswith(b"%PDF")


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


def test_bytes_repeat_in_another_process_whatever_the_date_or_matplotlibrc(tmp_path):
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nsavefig.dpi: 20\nfont.size: 30\n")
    script = (
        "import pickle, sys; from knncli.report.curves import sweep_figure, CurveOptions\n"
        "from knncli.evaluation.scores import SCORES\n"
        "job = pickle.load(sys.stdin.buffer), SCORES['accuracy'], CurveOptions()\n"
        "charts = [sweep_figure(*job).as_bytes(ending) for ending in ('png', 'svg', 'pdf')]\n"
        "assert 'matplotlib.pyplot' not in sys.modules\n"
        "pickle.dump(charts, sys.stdout.buffer)"
    )
    child = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps(sweep_rows()),
        env=os.environ | {"MATPLOTLIBRC": str(tmp_path), "SOURCE_DATE_EPOCH": "1000000000"},
        capture_output=True,
    )
    assert child.stderr == b""
    with matplotlib.rc_context({"lines.linewidth": 9}):
        charts = [draw_sweep(sweep_rows(), ending=ending) for ending in ("png", "svg", "pdf")]
        assert matplotlib.rcParams["lines.linewidth"] == 9
    assert pickle.loads(child.stdout) == charts
