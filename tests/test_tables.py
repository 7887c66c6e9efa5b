"""Tables as people save them give the clean file's result, or say what is wrong."""

import bz2
import gzip
import io
import lzma
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from loading import load

from knncli.errors import InputError, MissingExtraError
from knncli.io import cells, limits
from knncli.io.options import LoadOptions
from knncli.io.registry import REGISTRY

IRIS = REGISTRY["iris"].table.read_text()
HEADER, BODY = IRIS.split("\n", 1)
EUROPEAN = IRIS.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(LoadOptions(str(path), **options), lambda line: None)

    return read


def assert_is_iris(dataset):
    iris = load(LoadOptions("iris"), print)
    np.testing.assert_array_equal(dataset.train.features, iris.train.features, strict=True)
    np.testing.assert_array_equal(dataset.train.targets, iris.train.targets)
    assert dataset.classes == iris.classes


def each_line(text, pattern):
    return "".join(pattern.format(line, row) + "\n" for row, line in enumerate(text.splitlines()))


def quote_all(text, separator):
    return re.sub(f"[^{separator}\n]+", r'"\g<0>"', text)


SAVED = {
    "semicolons and decimal commas": EUROPEAN,
    "semicolons, decimal commas, no header": EUROPEAN.split("\n", 1)[1],
    "quoted decimal commas": quote_all(EUROPEAN, ";").replace(";", ","),
    "tabs": IRIS.replace(",", "\t"),
    "bars": IRIS.replace(",", "|"),
    "aligned with spaces": each_line(IRIS.replace(",", "   "), "  {}"),
    "byte-order mark": "\ufeff" + quote_all(IRIS, ","),
    "CRLF": IRIS.replace("\n", "\r\n"),
    "CR": IRIS.replace("\n", "\r"),
    "no last line end": IRIS.rstrip(),
    "blank rows": "\n" + IRIS.replace("\n", "\n\n,,,,\n \n"),
    "title": "Iris, as measured in 1936\n\n" + IRIS,
    "padded titles": "Iris,,,,\nExported:,2024,,,\n,,,,\n" + IRIS,
    "title and no header": "Iris\n" + BODY,
    "comment as wide as the table": "# a, b, c, d, e\n" + IRIS,
    "NumPy's header": "# " + IRIS.replace(",", " "),
    "Excel's separator line": "sep=;\n" + EUROPEAN,
    "trailing separator": each_line(IRIS, "{},"),
    "trailing separator on rows": HEADER + "\n" + each_line(BODY, "{},"),
    "trailing separator on the header": HEADER + ",\n" + BODY,
    "empty first column": each_line(IRIS, ",{}"),
    "spaces after separators": IRIS.replace(",", ", "),
    "spaces around quotes": quote_all(IRIS, ",").replace(",", " , "),
    "no header": BODY,
    "pandas' numbered header": "0,1,2,3,4\n" + BODY,
    "pandas' header and a label": "0,1,2,3,species\n" + BODY,
    "capitals": HEADER.upper() + "\n" + BODY,
    "header repeated": IRIS.replace("\n7,3.2,", f"\n{HEADER}\n7,3.2,"),
    "Id": "Id," + HEADER + "\n" + each_line(BODY, "{1},{0}"),
    "pandas' index": "," + HEADER + "\n" + each_line(BODY, "{1},{0}"),
    "counter and no header": each_line(BODY, "{1},{0}"),
    "R's row names": each_line(IRIS, "{1},{0}").removeprefix("0,"),
    "R's names for some rows": HEADER + "\n" + each_line(BODY, "{1}5,{0}").replace("05,", "1,", 1),
    "R's names in words": HEADER + "\n" + each_line(BODY, "plant {1},{0}"),
    "runs of tabs": IRIS.replace(",", "\t").replace("4.7\t", "4.7\t\t"),
    "a row of totals": IRIS + "Total,458.6,563.7,179.9,\n",
    "a stray spelling and no header": BODY.replace("setosa", "SETOSA", 1),
    "label first": re.sub(r"(.*),(.*)", r"\2,\1", IRIS).replace("species", "Label"),
}


@pytest.mark.parametrize("way", SAVED)
def test_iris_saved_another_way(read, way):
    assert_is_iris(read(SAVED[way]))


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("iris.csv", content)
    return buffer.getvalue()


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_whole_and_cut(read, ending):
    packed = PACKERS[ending](IRIS.encode())
    dataset = read(packed, f"iris.csv.{ending}")
    assert_is_iris(dataset)
    assert dataset.name == "iris"
    with pytest.raises(InputError, match="Cannot read"):
        read(packed[:-20], f"iris.csv.{ending}")


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(EUROPEAN.encode())))
    dataset = load(LoadOptions("-"), print)
    assert_is_iris(dataset)
    assert dataset.name == "stdin"
    assert not sys.stdin.closed


def test_standard_input_compressed_or_closed(monkeypatch):
    packed = io.TextIOWrapper(io.BytesIO(gzip.compress(IRIS.encode())))
    for stream, message in [(packed, "compressed.*zcat"), (None, "is closed")]:
        monkeypatch.setattr(sys, "stdin", stream)
        with pytest.raises(InputError, match=message):
            load(LoadOptions("-"), print)


def test_three_decimals_between_tabs(read):
    text = "x\tn\tlabel\n1.184\t692\ta\n2.500\t310\tb\n0\t5\tb\n"
    assert read(text).train.features[:, 0].tolist() == [1.184, 2.5, 0]
    assert read(text, decimal=",").train.features[:, 0].tolist() == [1184, 2500, 0]


@pytest.mark.parametrize("spelling", [str.upper, str.title, str.lower])
def test_booleans_match_across_formats(read, tmp_path, spelling):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [["flag", "label"], [True, False], [False, True]]:
        book.active.append(row)
    book.save(tmp_path / "b.xlsx")
    (tmp_path / "b.csv").write_text(spelling("flag,label\ntrue,false\nfalse,true\n"))
    dataset = read(None, "b.xlsx", test=str(tmp_path / "b.csv"))
    assert (dataset.classes, dataset.test.targets.tolist()) == (("FALSE", "TRUE"), [0, 1])
    assert dataset.test.features.tolist() == dataset.train.features.tolist() == [[1], [0]]


def test_layout_options(read):
    text = "1,2,3,4,5\n" + IRIS.replace(",", ":").replace(".", ",")
    options = {"encoding": "utf-16", "sep": ":", "decimal": ",", "skip_rows": 1, "header": True}
    assert_is_iris(read(text.encode("utf-16"), **options))


@pytest.mark.parametrize("name", ["penguins.parquet", "penguins.xlsx"])
def test_formats(read, tmp_path, name, monkeypatch):
    parquet = pytest.importorskip("pyarrow.parquet")
    openpyxl = pytest.importorskip("openpyxl")
    from pyarrow import csv

    frame = csv.read_csv(REGISTRY["penguins"].table)
    parquet.write_table(frame, tmp_path / "penguins.parquet")
    book = openpyxl.Workbook()
    for row in [["Penguins"], [], frame.column_names, *(r.values() for r in frame.to_pylist())]:
        book.active.append(list(row))
    book.save(tmp_path / "penguins.xlsx")

    dataset, clean = read(None, name, target="species"), load(LoadOptions("penguins"), print)
    np.testing.assert_array_equal(dataset.train.features, clean.train.features)
    np.testing.assert_array_equal(dataset.train.targets, clean.train.targets)
    with pytest.raises(InputError, match="Cannot read"):
        read(IRIS, name)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(MissingExtraError, match="formats"):
        read(None, name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        (HEADER, "a header and no rows"),
        ("x\n1\n2\n", "one column.*--sep"),
        ("x,x,label\n1,2,a\n3,4,b\n", "columns 1 and 2 are both named 'x'"),
        (IRIS.replace("4.7,3.2,1.3", "4.7,3.2", 1), "line 4 has 4 cells.*'4.7,3.2,0.2,setosa'"),
        (IRIS.replace("4.7,3.2,1.3", "4,7,3.2,1.3", 1), "line 4 has 6 cells"),
        (IRIS.replace("5.1,3.5,", "5.1,", 1), "line 2 has 4 cells"),
        (
            BODY.replace("5.1,3.5,", "5.1,", 1),
            "header on line 1 has 4 names, but line 2 has 5 cells",
        ),
        (IRIS.replace("sepal_width,", ""), "line 2 has 5 cells"),
        (IRIS.replace("4.7,3.2", "4.7,oops", 1), "line 4, column 'sepal_width': 'oops' is not a"),
        (BODY.replace("3.5", "oops", 1), "line 1, column 'column_2': 'oops' is not a"),
        (IRIS.replace("4.7,3.2", "4.7,\x1b[2J", 1), r"'\\x1b\[2J' is not a"),
        (IRIS.replace("4.7,3.2", "4.7,-inf", 1), "line 4, column 'sepal_width': '-inf' is inf"),
        (IRIS.replace("4.7,3.2", "4.7,1e999", 1), "'1e999' is infinite"),
        (EUROPEAN.replace("4,7;", "4.7;", 1), "line 4.*'4.7' is not a number.*--decimal"),
        ('x,y,label\n1.5,"2,5",a\n2.5,"3,5",b\n', "line 2, column 'y'.*--decimal"),
        (IRIS.replace("setosa", '"setosa', 1), "line 2: a quote is not closed"),
        (IRIS.replace("setosa", '"setosa', 2), "line 2: a quote is not closed"),
        ('x,label\n1,"a\nb"\n2\n3,c\n', "line 4 has 1 cell"),
        (IRIS.replace("virginica", "é").encode("cp1252"), "line 102 is not 'UTF-8'.*--encoding"),
        (IRIS.encode("utf-16-le"), "line 1 is not 'UTF-8'.*--encoding"),
        ("x;label\n1,234;a\n2,500;b\n", "'1,234' could be 1234.*--decimal"),
        ("x;label\n1.234;a\n2.500;b\n", "'1.234' could be 1234.*--decimal"),
        ("x\tlabel\n1.184\ta\n692\tb\n", "'1.184' could be 1184.*--decimal"),
        ("Site,Gaspe,Year,1935,,\n" + IRIS, "two header rows.*--skip-rows 1"),
        ("Sepal,Sepal,Petal,Petal,Kind\n" + IRIS, "two header rows.*--skip-rows 1"),
        ("400,410,420,430,species\n" + BODY, "--header if it holds names, or --no-header"),
    ],
    ids=lambda value: repr(value[:25]),
)
def test_refused(read, content, message):
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "utf-9"},
        {"encoding": "hex"},
        {"sep": "::"},
        {"decimal": ";"},
        {"skip_rows": -1},
    ],
)
def test_bad_layout_option(read, options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        read(IRIS, **options)


@pytest.mark.parametrize("limit", ["MAX_LINE_BYTES", "MAX_TEXT_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 50)
    with pytest.raises(InputError, match="past the limit"):
        read(IRIS)


@pytest.mark.parametrize(
    "late", ["7", "7,1,a,extra", ",,", "x,y,label", '7,"1,5"', "7,1,NA", "7,?,a", "7,1,true"]
)
def test_a_late_line_is_read_as_an_early_one_is(read, late):
    """Past the first rows, a clean-looking file goes to pandas unseen."""
    rows = [f"{row % 7},{row % 5}.5,{'ab'[row % 2]}\n" for row in range(400)]
    outcomes = []
    for place in (3, 350):
        try:
            dataset = read("".join(["x,y,label\n", *rows[:place], late + "\n", *rows[place:]]))
            outcomes.append(
                (dataset.classes, np.nansum(dataset.train.features), len(dataset.train.rows))
            )
        except InputError as error:
            outcomes.append(str(error).replace(f"line {place + 2} ", "that line "))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("late", ["7 1", "7 1 a b", "7 1\n7 1 a b", '7 1\n7 1 "a b"'])
def test_a_late_ragged_row_between_spaces(read, late):
    with pytest.raises(InputError, match="line 302 has"):
        read("x y label\n" + " 1  2.5 a\n3\t4 b \n" * 150 + late + "\n5 6 a\n")


def test_an_input_keeps_a_row_of_totals(read, tmp_path):
    (tmp_path / "new.csv").write_text("town,x\np,1\nq,2\nTotal,3\n")
    dataset = read("town,x,label\np,1,a\nq,2,b\n", input=str(tmp_path / "new.csv"))
    assert dataset.queries.features[:, 0].tolist() == [1, 2, 3]


def test_a_quoted_separator_does_not_hide_a_short_row(read):
    with pytest.raises(InputError, match="line 303 has 2 cells"):
        read("label,x,town\n" + "a,1,p\nb,2,q\n" * 150 + 'a,3,"p, q"\nb,4\n\n')


def test_numbers_as_spreadsheets_show_them(read):
    typed = ['"1,234.5"', "$12", "−3", "(0.22)", "0.22-", "1 000", "1E3", ".5", "?", "NA", "", "-"]
    dataset = read("x,label\n" + "".join(f"{cell},a{row % 2}\n" for row, cell in enumerate(typed)))
    expected = [1234.5, 12, -3, -0.22, -0.22, 1000, 1000, 0.5, *[np.nan] * 4]
    np.testing.assert_array_equal(dataset.train.features[:, 0], expected)
    assert read("x;label\n1.234,5;a\n1.000;b\n").train.features.tolist() == [[1234.5], [1000]]
    assert read("x;label\n1,234;a\n2;b\n", decimal=",").train.features.tolist() == [[1.234], [2]]


def test_the_short_cut_agrees_with_the_cell_reader_bit_for_bit(read):
    random = np.random.default_rng(0)
    values = random.normal(size=2000) * 10.0 ** random.integers(-300, 300, 2000)
    typed = [form.format(x) for x in values.tolist() for form in ("{!r}", "{:.25e}", "{:+.3f}")]
    text = "x,label\n" + "".join(f"{cell},a{row % 2}\n" for row, cell in enumerate(typed))
    expected = np.array([cells.number(cell) for cell in typed]).tobytes()
    assert read(text).train.features.tobytes() == expected
    assert read(text + "NA,a0\n").train.features[:-1].tobytes() == expected


@pytest.mark.parametrize(
    ("cell", "value"),
    [("255", 255), ("7.0", 7), ("256", 256), ("-1", -1), ("1.5", 1.5), ("", None)],
)
def test_a_late_cell_decides_the_type(read, cell, value):
    rows = [f"{row % 3},{row % 7},{row % 5}\n" for row in range(300)]
    features = read("label,x,y\n" + "".join(rows) + f"1,{cell},2\n").train.features
    expected = np.array([[row % 7, row % 5] for row in range(300)] + [[value, 2]], dtype=float)
    np.testing.assert_array_equal(features, expected)
    assert features.dtype == (np.uint8 if value in (255, 7) else np.float64)
    assert features.flags.c_contiguous


def test_arrays_need_no_heavy_import(tmp_path):
    np.savez(tmp_path / "set.npz", X=np.eye(4), y=list("abab"))
    script = (
        "import sys, knncli; knncli.load('mnist'); knncli.load(sys.argv[1], test=sys.argv[1]);"
        "print({'pandas', 'pyarrow', 'openpyxl', 'pooch'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, tmp_path / "set.npz"]
    assert subprocess.check_output(command, text=True).strip() == "set()"


def test_gaps_in_a_tab_separated_file_do_not_make_spaces_the_separator(tmp_path):
    rows = [f"{n}.5\t{n * n}\t{'' if n else 'red'}\t{'ab'[n % 2]}\n" for n in range(30)]
    (path := tmp_path / "gaps.tsv").write_text(
        "petal length\tweight\tcolour\tlabel\n" + "".join(rows)
    )
    assert load(LoadOptions(str(path)), print).feature_names == ("petal length", "weight", "colour")
