"""`clean` changes what it is told to, loses nothing else, and refuses findings from other data."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import knncli

RELEASED = Path(__file__).parent / "released" / "48037f9"
HEADER = "issue,part,row,label,suggested,action"
DECIDED = ["outlier,train,1,b,,drop", "label,train,2,a,b,relabel", "label,train,3,b,a,"]
ROWS = np.arange(24.0).reshape(12, 2)
LABELS = np.array(["a", "b"] * 6)
KEPT, CLEANED = [0, *range(2, 12)], list("abbabababab")


def findings(*lines, header=HEADER):
    Path("f.csv").write_text("\n".join([header, *(lines or DECIDED), ""]))
    return "clean --findings f.csv"


def files_in(folder):
    paths = Path(folder).rglob("*")
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()
    }


def text_case(top, rows, relabelled, end="\n", bottom=""):
    """Row 1 is dropped, and row 2 becomes `relabelled`."""
    before, after = rows, [rows[0], relabelled, *rows[3:]]
    return [top + end.join(each) + bottom for each in (before, after)]


TEXTS = {
    "titles, quotes and blanks": text_case(
        '\ufeffSurvey of 2020\r\n\r\nx,note,"label"\r\n',
        [
            '01.50,"p, q",a',
            '2,"two\r\nlines",b',
            '3e0,"say ""hi""\nthere", "a"',
            "4,,b",
            "",
            "5,r,",
            "6,r,a",
        ],
        '3e0,"say ""hi""\nthere", "b"',
        "\r\n",
        "\r\nTotal,,\r\n",
    ),
    "spaces": text_case("", [" 1  2  a", " 3  4  b", " 5\t6  a ", " 7  8  b"], " 5\t6  b "),
    "semicolons": text_case("label;x\r", ["a;1,5", "b;2,5", "a ;3,5", "b;4,5"], "b ;3,5", "\r"),
    "quotes as text": text_case(
        "n\tx\tlabel\n", ["p\t1\ta", '"q\t2\tb', '"r s\t3\ta', 't"u\t4\tb'], '"r s\t3\tb'
    ),
}


@pytest.mark.parametrize("case", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
def test_every_other_byte_of_a_table_stays(knn, case, encoding):
    mark = "\ufeff" * (encoding != "utf-8")
    before, after = ((mark + text.lstrip(mark)).encode(encoding) for text in TEXTS[case])
    Path("d.txt").write_bytes(before)
    done = knn(
        findings(), *["--encoding", "utf-16"] * bool(mark), "--dataset", "d.txt", "--out", "o.txt"
    )
    assert done.code == 0, done.err
    assert (Path("o.txt").read_bytes(), Path("d.txt").read_bytes()) == (after, before)


def test_a_compressed_table_and_a_regression_target(knn):
    Path("d.csv.gz").write_bytes(gzip.compress(b"x;y\n1,0;0,50\n2,0;1,25\n3,0;9,75\n"))
    run = findings("label,train,2,9.75,1.5,relabel")
    assert knn(run, "--dataset", "d.csv.gz", "--target", "y", "--out", "o.csv.gz").code == 0
    assert gzip.decompress(Path("o.csv.gz").read_bytes()) == b"x;y\n1,0;0,50\n2,0;1,25\n3,0;1,5\n"


def test_a_giveaway_is_found_and_its_column_dropped_from_both_parts(knn, table):
    values = np.random.default_rng(0).normal(size=(300, 3)).round(3).tolist()
    rows = [[*row, "up" if row[1] > 0 else "down"] for row in values]
    table("d.csv", "a,change,c,label", rows[:200]), table("t.csv", "a,change,c,label", rows[200:])
    data = "--dataset d.csv --test t.csv"
    assert knn(f"audit {data} --out f --fail-on giveaway").code == 3
    assert pd.read_csv("f.csv").query("issue == 'giveaway'").column.tolist() == ["change"]
    assert "Column change" in Path("f.html").read_text("utf-8")
    run = f"clean {data} --findings f.csv --drop giveaway --out d2.csv"
    assert "--test-out" in knn(run).err and not Path("d2.csv").exists()
    assert knn(run, "--test-out", "t2.csv").code == 0
    for name in "dt":
        assert pd.read_csv(f"{name}2.csv").equals(pd.read_csv(f"{name}.csv").drop(columns="change"))
    assert knn("audit --dataset d2.csv --no-plot --out g --fail-on giveaway").code == 0


@pytest.mark.parametrize("name", ["d.npz", "d"])
def test_other_arrays_stay_and_those_of_each_row_stay_in_line(knn, name):
    arrays = {"x_train": ROWS.astype("f4"), "y_train": LABELS, "ids": np.arange(12)}
    arrays |= {"x_test": ROWS[:4], "y_test": LABELS[:4], "ids_test": np.arange(4), "mean": ROWS[0]}
    np.savez("d.npz", **arrays)
    shutil.unpack_archive("d.npz", "d", "zip")
    Path("d/README").write_text("kept")
    run, out = findings(*DECIDED, "leak,test,0,a,,drop"), name.replace("d", "o")
    assert knn(run, "--dataset", name, "--out", out, "--test-out", "t.npz").code == 0
    new = dict(np.load(out)) if name != "d" else {n: np.load(f"o/{n}.npy") for n in arrays}
    assert new.pop("y_train").tolist() == CLEANED and len(new) == len(arrays) - 1
    for key, array in new.items():
        rows = slice(None) if key == "mean" else slice(1, None) if "test" in key else KEPT
        np.testing.assert_array_equal(array, arrays[key][rows], strict=True)
    assert np.load("t.npz")["y"].tolist() == list("bab")
    assert name != "d" or Path("o/README").read_text() == "kept"


@pytest.mark.parametrize("labels", ["y.npy", "y.csv"])
def test_labels_that_are_apart_get_a_copy_too(knn, table, labels):
    codes = np.arange(12) % 2
    np.save("x.npy", ROWS), np.save("y.npy", codes), table("y.csv", "id,label", enumerate(codes))
    run = findings("outlier,train,1,1,,drop", "label,train,2,0,1,relabel")
    assert knn(run, "--dataset", "x.npy", "--labels", labels, "--out", "o.npy").code == 0
    assert np.array_equal(np.load("o.npy"), ROWS[KEPT])
    new = np.load("o-labels.npy") if labels == "y.npy" else pd.read_csv("o-labels.csv").label
    assert ["ab"[code] for code in new] == CLEANED


def test_parquet_and_data_frames_keep_their_types_and_a_sheet_becomes_a_csv(knn):
    frame = pd.DataFrame(ROWS, columns=["p", "q"], index=pd.Index(list("ABCDEFGHIJKL"), name="key"))
    frame["label"] = pd.Categorical(LABELS, ["z", "b", "a"], ordered=True)
    wanted = frame.iloc[KEPT].copy()
    wanted.loc["C", "label"] = "b"
    frame.to_parquet("d.parquet"), frame.to_excel("d.xlsx")
    assert knn(findings(), "--dataset", "d.parquet", "--out", "o.parquet").code == 0
    pd.testing.assert_frame_equal(pd.read_parquet("o.parquet"), wanted)
    pd.testing.assert_frame_equal(knncli.clean(frame, findings=pd.read_csv("f.csv")).data, wanted)
    assert frame.label.tolist() == LABELS.tolist()
    assert "must end so" in knn(findings(), "--dataset", "d.xlsx", "--out", "o.xlsx").err
    assert knn(findings(), "--dataset", "d.xlsx", "--out", "o.csv").code == 0
    assert Path("o.csv").read_text().splitlines()[:3] == ["key,p,q,label", "A,0,1,a", "C,4,5,b"]


def test_python_cleans_arrays_by_an_audit_and_writes_only_on_request(knn):
    rows = np.random.default_rng(0).normal(size=(100, 6))
    rows[7], labels = rows[3], np.arange(100) % 2
    options = {"findings": knncli.audit((rows, labels)), "drop": "duplicate"}
    features, targets = knncli.clean((rows, labels), **options).data
    assert np.array_equal(features, np.delete(rows, 7, 0)) and not files_in(".")
    knncli.clean((rows, labels), out="o.npz", **options)
    assert np.array_equal(np.load("o.npz")["y"], targets)
    with pytest.raises(ValueError, match="do not match"):
        knncli.clean((rows + 1, labels), **options)


@pytest.fixture
def pictures(knn):
    for at, name in enumerate(
        ["train/a/1", "train/a/2", "train/b/1", "train/b/3", "test/a/1", "test/b/1"]
    ):
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 40 * at).save(f"d/{name}.png")
    Path("d/train/a/notes.txt").write_text("kept")
    lines = (
        "label,train,0,a,b,relabel,a/1.png",
        "outlier,train,3,b,,drop,b/3.png",
        "leak,test,1,b,,drop,",
    )
    return findings(*lines, header=f"{HEADER},id") + " --dataset d"


def test_images_move_to_their_class_in_a_new_folder(knn, pictures):
    before = files_in("d")
    assert knn(pictures, "--out", "o", "--test-out", "t").code == 0
    wanted = before | {"train/b/1-2.png": before["train/a/1.png"]}
    for name in ("train/a/1.png", "train/b/3.png", "test/b/1.png"):
        del wanted[name]
    assert (files_in("o"), files_in("d"), files_in("t")) == (wanted, before, files_in("o/test"))
    assert [knn(pictures, "--out", out).code for out in ("o", "d", "d/new")] == [2, 2, 2]


def test_a_folder_that_fails_halfway_leaves_nothing(knn, pictures, monkeypatch):
    def copy(source, path, **_):
        if source.name == "notes.txt":
            raise OSError(28, "No space left on device")
        shutil.copyfile(source, path)

    monkeypatch.setattr(shutil, "copy2", copy)
    assert knn(pictures, "--out", "o").code == 4
    assert sorted(path.name for path in Path().iterdir()) == ["d", "f.csv"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("label,train,12,a,b,drop,,,", "no row '12'"),
        ("label,train,1,a,b,,,,", "does not have the label 'a'"),
        ("label,train,1,b,a,drop,S2,,", "does not have the ID 'S2'"),
        ("duplicate,train,3,b,,drop,,1,0", "exact duplicates differ"),
        ("leak,test,1,b,,drop,,,", "no --test or --test-size"),
        ("label,train,1,b,a,dorp,,,", "the action is 'dorp'"),
        ("outlier,train,1,b,,relabel,,,", "cannot be relabelled"),
        ("label,train,1,b,c,relabel,,,", "a class of the data"),
    ],
)
def test_findings_that_do_not_fit_are_refused(knn, table, line, said):
    table("d.csv", "id,p,q,label", [[f"S{at}", *ROWS[at], LABELS[at]] for at in range(12)])
    done = knn(
        findings(line, header=f"{HEADER},id,other_row,distance"),
        "--dataset",
        "d.csv",
        "--out",
        "o.csv",
    )
    assert done.code == 2 and said in done.err and not Path("o.csv").exists()


def test_the_input_is_never_the_output_and_a_clean_audit_gives_a_copy(knn, table):
    table("d.csv", "p,q,label", [[*ROWS[at], LABELS[at]] for at in range(12)])
    Path("f.csv").write_text("issue,part,row,label,suggested\n")
    run = "clean --dataset d.csv --findings f.csv"
    assert "no column 'action'" in knn(run, "--out", "o.csv").err
    outs = [], ["--out", "d.csv"], ["--out", "f.csv"], ["--out", "o.npz"], ["--out", "o.csv"]
    assert [knn(run, "--drop", "label", *out).code for out in outs] == [2, 2, 2, 2, 0]
    assert Path("o.csv").read_bytes() == Path("d.csv").read_bytes()


def test_rows_that_an_audit_held_out_are_those_of_the_same_file(knn):
    rows = np.random.default_rng(0).normal(size=(200, 5)).round(4)
    rows[100:130] = rows[:30]
    pd.DataFrame(rows, columns=list("pqrst")).assign(label=["a", "b"] * 100).to_csv(
        "d.csv", index=False
    )
    assert knn("audit --dataset d.csv --test-size 0.3 --no-plot --out f").code == 0
    assert knn("clean --dataset d.csv --findings f.csv --drop leak,duplicate --out o.csv").code == 0
    assert len(pd.read_csv("o.csv")) == 170 and not pd.read_csv("o.csv").duplicated().any()


def test_arff_and_libsvm_lose_rows_but_are_not_relabelled(knn):
    top = "% note\n@relation r\n@attribute x numeric\n@attribute class {a,b}\n@data\n"
    Path("d.arff").write_text(top + "1,a\n2,b\n% why\n3,a\n4,b\n")
    assert (
        "cells cannot be changed" in knn(findings(), "--dataset", "d.arff", "--out", "o.arff").err
    )
    assert knn(findings(DECIDED[0]), "--dataset", "d.arff", "--out", "o.arff").code == 0
    assert Path("o.arff").read_text() == top + "1,a\n% why\n3,a\n4,b\n"
    Path("d.svm").write_text("0 1:1 2:3\n1 1:2\n1 2:5 # c\n")
    assert (
        knn(findings("outlier,train,1,1,,drop"), "--dataset", "d.svm", "--out", "o.svm").code == 0
    )
    assert Path("o.svm").read_text() == "0 1:1 2:3\n1 2:5 # c\n"


def test_the_findings_of_a_release_can_be_applied(knn):
    data = RELEASED / "fruit.csv"
    run = "clean --drop label,outlier --out o.csv --findings", RELEASED / "audit.csv"
    done = knn(*run, "--dataset", data)
    assert done.code == 0, done.err
    lines = data.read_text().splitlines()
    assert Path("o.csv").read_text().splitlines() == lines[:92] + lines[94:]


def test_the_record_beside_the_findings_names_the_target_and_knows_other_values(knn):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("pqr"))
    frame.insert(1, "kind", [1, 2] * 30)
    frame.to_csv("d.csv", index=False), frame.assign(q=0.5 - frame.q).to_csv("e.csv", index=False)
    assert knn("audit --dataset d.csv --target kind --top 2 --no-plot --out f").code == 0
    run = "clean --findings f.csv --drop outlier --out o.csv --dataset"
    assert "hash of other values" in knn(run, "e.csv").err
    assert knn(run, "d.csv").code == 0 and len(pd.read_csv("o.csv")) == 58
