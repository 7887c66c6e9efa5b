"""Files as people really keep them get the right target, features and rows, or a clear question."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from loading import advice, csv_of, in_own_folder, read, refusal, saved  # noqa: F401
from PIL import Image

import knncli
from knncli.columns.encoder import Encoder

CASES = Path(__file__).parent / "cases"
random = np.random.default_rng(0)


def noise(rows):
    return random.normal(size=rows).round(3)


@pytest.mark.parametrize(
    ("case", "target", "rows", "features"),
    [
        ("unbalanced-quotes/log.tsv", "label", 120, 2),
        ("unbalanced-quotes/log-one-quote.tsv", "label", 120, 2),
        ("short-row-counter/cheeses.csv", "state", 17, 2),
        ("sorted-code-column/shops.csv", "format", 180, 3),
        ("target-restated/seeds.csv", "target", 200, 3),
        ("embedding-in-cell/clips.csv", "label", 90, 13),
        ("embedding-in-cell/clips-alone.csv", "label", 90, 12),
        ("numbered-header/knots.csv", "Kind", 120, 4),
        ("numbered-header/knots-rare-kind.csv", "Kind", 120, 4),
        ("orange-headers/blank-types.tab", "timber", 60, 3),
        ("orange-headers/flags.tab", "timber", 60, 3),
    ],
)
def test_cases_that_are_read(case, target, rows, features):
    dataset = knncli.load(CASES / case)
    assert (dataset.target, dataset.train.features.shape) == (target, (rows, features))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("two-header-rows/pumps.csv", "has two header rows"),
        ("header-omits-label/pebbles.csv", "the header on line 1 has 3 names"),
        ("orange-headers/control-byte.tab", "is not one of Orange's flags"),
        ("mark-out-of-20/loaves.csv", "Pass --task regress or --task classify"),
        ("target-in-middle/kilns.csv", '--target "Glaze Crack"'),
        ("class-first/saplings.csv", "the likeliest: --target wilted"),
        ("class-first/saplings.data", "the likeliest: --target 1 "),
    ],
)
def test_cases_that_exit_2_with_the_cause(knn, case, cause):
    finished = knn("evaluate --dataset", CASES / case)
    assert finished.code == 2 and cause in finished.err


def test_one_of_several_text_columns_is_not_taken_in_silence():
    columns = {"fare": noise(60), "sex": random.choice(list("mf"), 60)}
    columns |= {
        name: random.choice(list(values), 60)
        for name, values in [("deck", "abcd"), ("port", "qrs")]
    }
    assert "several columns of text" in refusal(csv_of(columns))


def test_the_column_that_an_input_lacks_may_be_a_measure():
    frame = pd.DataFrame({name: noise(40) for name in ("a", "yield", "b", "c")})
    assert read(frame, input=frame.drop(columns="yield")).target == "yield"


@pytest.mark.parametrize("name", ["comments", "tabs", "weights"])
def test_arff_dialects_give_the_same_rows(name):
    dataset, plain = (read(CASES / f"arff-dialects/{each}.arff") for each in (name, "tabs"))
    assert dataset.classes == ("heavy", "light") and dataset.category_names == [["EU", "NA"]]
    np.testing.assert_array_equal(dataset.train.features, plain.train.features)


def test_arff_dates_and_strings():
    rows = "".join(
        f"'{row + 1:02}/01/2024','note {row}',{row % 5}.5,{'ab'[row % 2]}\n" for row in range(24)
    )
    path = saved(
        "@relation r\n@attribute day date 'dd/MM/yyyy'\n@attribute note string\n"
        f"@attribute x numeric\n@attribute kind {{a,b}}\n@data\n{rows}",
        "a.arff",
    )
    assert read(path).feature_names == ("x",)
    assert read(path, features="day").train.features[:2, 0].tolist() == [19723, 19724]


@pytest.mark.parametrize(("others", "missing"), [(["EU", "AS"], 40), (["Europe", "Asia"], 1)])
def test_a_class_named_na_stays_a_class(others, missing):
    x = ["NA"] * missing + [*noise(300 - missing)]
    dataset = read(csv_of({"x": x, "label": [*others, "NA"] * 100}))
    assert "NA" in dataset.classes and len(dataset.train.rows) == 300


def test_codes_that_look_like_one_number_stay_apart():
    codes = ["250.1", "250.10", "V10"] * 10
    dataset = read(
        csv_of({"code": codes[1:] + codes[:1], "x": noise(30), "label": codes}), features="1,2"
    )
    assert list(dataset.classes) == dataset.category_names[0] == ["250.1", "250.10", "V10"]
    path = csv_of({"x": noise(30), "label": ["1", "1.0", "2"] * 10})
    assert read(path).classes == ("1", "2")
    assert read(path, exact_labels=True).classes == ("1", "1.0", "2")


def test_a_rising_whole_number_is_an_id_only_where_it_gives_classes_away():
    ticket, labels = np.cumsum(random.integers(1, 5, 90)), np.repeat(list("abc"), 30)
    columns = {"ticket": ticket, "x": noise(90)}
    assert read(csv_of(columns | {"label": labels})).feature_names == ("x",)
    assert len(read(csv_of(columns | {"label": random.permutation(labels)})).feature_names) == 2
    assert len(read(csv_of(columns | {"label": np.sort(noise(90))})).feature_names) == 2
    assert read(csv_of({"ticket": ticket, "label": labels})).feature_names == ("ticket",)


def test_the_target_in_other_words_stays_if_it_is_asked_for_or_alone():
    path = CASES / "target-restated/seeds.csv"
    assert "came_up" in read(path, features="came_up,warmth").feature_names
    assert read(path, ignore="depth_mm,water_ml,warmth").feature_names == ("came_up",)


@pytest.mark.parametrize("form", ["[{}, {}, {}]", "[{} {} {}]", "({},{},{})"])
def test_vectors_written_in_a_cell(form):
    vectors = random.normal(size=(30, 3)).round(4)
    frame = pd.DataFrame({"v": [form.format(*row) for row in vectors], "label": list("ab") * 15})
    frame.to_csv("a.csv", index=False)
    dataset = read("a.csv", input=frame[:1])
    np.testing.assert_array_equal(dataset.train.features, vectors)
    np.testing.assert_array_equal(dataset.queries.features, vectors[:1])
    frame.assign(v=["[1, 2]", *frame.v[1:]]).to_csv("a.csv", index=False)
    assert "line 2, column 'v' holds 2 values, where most rows hold 3" in refusal("a.csv")


def test_intervals_are_categories():
    frame = pd.DataFrame({"band": pd.cut(noise(40), 3).astype(str), "label": list("ab") * 20})
    assert read(frame).categories == 1


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_an_input_that_ends_in_a_missing_row_says_what_became_of_it(columns):
    frame, notes = pd.DataFrame({"a": noise(20), "b": noise(20), "label": list("ab") * 10}), []
    pd.DataFrame([[1.0, 2.0], [np.nan, np.nan]], columns=["a", "b"])[columns].to_csv(
        "new.csv", index=False
    )
    dataset = read(frame[[*columns, "label"]], input="new.csv", notes=notes)
    assert len(dataset.queries.features) == 2 or any("left out 1 empty row" in n for n in notes)


def test_a_header_that_names_only_the_labels():
    rows = "".join(
        f"{'abc'[row % 3]},{row % 7},{row % 5},{row % 4},{row % 11}\n" for row in range(30)
    )
    dataset = read(saved("letter,,,,\n" + rows))
    assert (dataset.target, dataset.train.features.shape) == ("letter", (30, 4))


def test_hidden_labels_in_parquet_are_unlabelled_rows():
    pytest.importorskip("pyarrow")
    dataset = read(CASES / "parquet-hidden-labels/some-hidden")
    assert "-1" not in dataset.classes and len(dataset.test.rows) == 10


def test_parquet_with_a_validation_part_and_bmp_images():
    pytest.importorskip("pyarrow")
    pixels = random.integers(0, 256, (8, 4, 4), np.uint8)

    def bmp(image):
        Image.fromarray(image).save(content := io.BytesIO(), "BMP")
        return {"bytes": content.getvalue(), "path": None}

    frame = pd.DataFrame({"image": list(map(bmp, pixels)), "label": list("ab") * 4})
    Path("set").mkdir()
    frame[:6].to_parquet("set/train-0.parquet")
    frame[6:].reset_index(drop=True).to_parquet("set/validation-0.parquet")
    dataset = read("set")
    assert dataset.image_shape == (4, 4)
    np.testing.assert_array_equal(dataset.test.features, pixels[6:].reshape(2, -1))


def test_an_old_workbook():
    pytest.importorskip("xlrd")
    dataset = read(CASES / "old-workbook/pots.xls")
    assert (dataset.feature_names, dataset.classes) == (("height", "width"), ("jar", "jug"))
    assert dataset.train.features[:2].tolist() == [[10.5, 4], [11.5, 5]]


def test_formats_that_are_not_read_are_named():
    assert "is JSON" in refusal(saved('{"a": 1}\n', "a.ndjson"))
    Path("a.csv").write_bytes("长度,类别\n1,猫\n2,狗\n".encode("gbk"))
    assert "gbk" in refusal("a.csv") and read("a.csv", encoding="gbk").classes == ("狗", "猫")


def test_a_far_index_or_a_far_cell_costs_nothing():
    pytest.importorskip("sklearn")
    assert "past the limit of 2,000,000" in refusal(saved("1 1:1 20000000:1\n2 1:2\n", "a.svm"))
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [("x", "label"), (1, "a"), (2, "b")]:
        book.active.append(row)
    book.active["XFD1000000"].number_format = "0.00"
    book.save("a.xlsx")
    assert read("a.xlsx").train.features.tolist() == [[1], [2]]


def test_pixels_at_the_edge_get_no_note_about_units():
    pixels, notes = random.integers(0, 256, (40, 64)), []
    pixels[:, 0] = [1] + [0] * 39
    frame = pd.DataFrame(pixels).add_prefix("pixel").assign(label=list("ab") * 20)
    read(frame, input=frame.assign(pixel0=200), notes=notes)
    assert notes == []


def test_a_fitted_encoder_is_plain_json():
    frame = pd.DataFrame(
        {
            "share": [f"{row}%" for row in range(30)],
            "colour": ["red"] * 15 + ["Red"] + ["blue"] * 14,
            "seen": pd.date_range("2024-01-13", periods=30).strftime("%d/%m/%Y"),
            "made": pd.date_range("2020-01-01", periods=30),
            "shape": [[1.0, row] for row in range(30)],
            "label": list("ab") * 15,
        }
    )
    encoder = read(frame, features="share,colour,made,shape", time="seen").encoder
    assert Encoder.from_json(json.loads(json.dumps(encoder.to_json()))) == encoder
