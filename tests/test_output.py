"""Exit 0 means that the work was done and every gate met, and nothing of the user's is lost."""

import errno
import os
import random
import re
import signal
import sys
from pathlib import Path

import mishaps
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from knncli.io.registry import REGISTRY

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or size limits")
# Each gives other files for another K.
WRITERS = [
    "sweep-k --dataset iris --k K --out made/a",
    "evaluate --dataset iris --k K --out made/a --predictions made/p.csv",
    "predict --dataset iris --input iris.csv --k K --proba --out made/a.csv",
    "plot sweep K.csv --out made/a.svg",
    "plot boundary --dataset iris --k K --step 0.2 --out made/a.svg",
    "plot confusion --dataset iris --k K --out made/a.svg",
    "plot mistakes --dataset mnist --train-rows 99 --test-rows 4 --k K --out made/a.svg",
    "plot fit --dataset auto-mpg --k K --out made/a.svg",
    "plot nearest --dataset iris --k K --queries 0 --out made/a.svg",
    "nearest --dataset iris --k K --out made/a.csv",
    "audit --dataset iris --k K --no-plot --out made/a",
    "tune --dataset iris --k K --learn none --scale none --test-size 0.3 --out made/a.toml",
    "run K.toml --out-dir made",
]


def made():
    return {path.name: path.read_bytes() for path in Path("made").iterdir()}


def restore(files):
    for path in Path("made").iterdir():
        path.unlink()
    for name, content in files.items():
        Path("made", name).write_bytes(content)


@pytest.fixture
def iris(knn):
    Path("iris.csv").write_bytes(REGISTRY["iris"].table.read_bytes())


@posix_only
@pytest.mark.parametrize("words", WRITERS, ids=lambda words: words.partition(" --")[0])
def test_a_command_leaves_its_old_files_or_its_new_ones(knn, iris, words):
    rng, results = random.Random(words), []
    for k in "27":
        knn(f"evaluate --dataset iris --k {k} --out {k}")
        Path(f"{k}.toml").write_text(f'[[run]]\ncommand="evaluate"\ndataset="iris"\nk={k}\nout="a"')
        assert knn(words.replace("K", k)).code == 0
        results.append(made())
    old, new = results
    assert all(old[name] != new[name] for name in new)

    def after(*mishap):
        restore(old)
        return *mishaps.suffer(words.replace("K", "7"), *mishap), made()

    code, said, files = after(mishaps.closed_pipe)
    assert (code, files, "Error" in said) == (0, new, False)

    size = rng.randrange(1, max(map(len, new.values())))
    code, said, files = after(mishaps.size_limit, size)
    assert (code, files, "Traceback" in said) == (4, old, False)
    assert any(name in said for name in new)

    code, _, files = after(mishaps.size_limit, size, True)
    assert code == -signal.SIGXFSZ
    assert {name: files[name] for name in old} == old

    step = rng.randint(1, 2 * len(new))
    code, _, files = after(mishaps.signal_at, signal.SIGKILL, step)
    assert code == -signal.SIGKILL
    assert all(files[name] in (old[name], new[name]) for name in old)

    for step in (len(new), len(new) + 1):  # at the last draft, and as the first one lands
        code, _, files = after(mishaps.signal_at, signal.SIGTERM, step)
        assert (code, files) == (143, old if step == len(new) else new)


@posix_only
def test_a_missed_gate_outlives_a_closed_pipe(knn):
    words = "evaluate --dataset iris --min-accuracy 0.99 --predictions /dev/stdout --out r"
    assert mishaps.suffer(words, mishaps.closed_pipe)[0] == 3
    assert sorted(path.name for path in Path().iterdir()) == ["r.csv", "r.json"]


@posix_only
def test_standard_output_that_is_cut_short_exits_4(knn, iris):
    words = "predict --dataset iris --input iris.csv --explain"
    code, said = mishaps.suffer(words, mishaps.output_to, "o.csv", 2000)
    assert (code, "Standard output" in said) == (4, True)


@posix_only
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "log.txt"])
def test_a_log_is_added_to(knn, name):
    Path("log.txt").write_text("earlier\n")
    words = f"evaluate --dataset iris --predictions {name}"
    assert mishaps.suffer(words, mishaps.output_to, "log.txt")[0] == 0
    log = Path("log.txt").read_text()
    assert log.startswith("earlier\nrow,truth,") and "Baseline" in log


@pytest.mark.skipif(sys.platform != "linux", reason="needs a device that is always full")
def test_a_full_device_keeps_the_earlier_files(knn):
    Path("r.csv").write_text("earlier")
    assert knn("evaluate --dataset iris --predictions /dev/full --out r").code == 4
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("r.csv", "earlier")]


def test_a_result_that_is_open_in_excel_is_found_before_the_search(knn, monkeypatch):
    knn("sweep-k --dataset iris --no-plot --out made/a")
    earlier, really_open = made(), Path.open

    def shared_badly(path, mode="r", *rest, **more):
        if path.name == "a.csv" and mode != "rb":
            raise PermissionError(errno.EACCES, "Permission denied")
        return really_open(path, mode, *rest, **more)

    monkeypatch.setattr(Path, "open", shared_badly)
    done = knn("sweep-k --dataset wine --no-plot --out made/a")
    assert (done.code, "close a.csv" in done.err, "Found the neighbours" in done.err) == (
        2,
        True,
        False,
    )
    assert made() == earlier


def test_an_unwritable_folder_is_tried_once(knn, monkeypatch):
    tries, really_open = [], os.open

    def refuse(path, flags, *rest, **more):
        if not flags & os.O_CREAT:
            return really_open(path, flags, *rest, **more)
        tries.append(path)
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "open", refuse)
    done = knn("evaluate --dataset iris --out a")
    assert (done.code, "Cannot write 'a.csv'" in done.err, len(tries)) == (2, True, 1)


def test_windows_calls_a_closed_pipe_an_invalid_argument(knn, monkeypatch):
    from knncli.cli import output

    def closed(content):
        raise OSError(errno.EINVAL, "Invalid argument")

    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout.buffer, "write", closed)
        patch.setattr(sys, "platform", "linux")
        with pytest.raises(OSError, match="Invalid argument"):
            output.show("a report")
        patch.setattr(sys, "platform", "win32")
        output.show("a report")


def test_windows_gets_its_wildcards_expanded(knn, monkeypatch):
    from types import SimpleNamespace

    from knncli.cli.app import run_command

    for k in (1, 3):
        knn(f"evaluate --dataset iris --k {k} --out {k}")
    monkeypatch.setattr("click.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["knn", "plot", "sweep", "*.csv", "--out", "both.svg"])
    assert run_command() == 0
    assert all(f"at k = {k}" in Path("both.svg").read_text("utf-8") for k in (1, 3))


def test_kept_columns_whose_names_are_taken_are_all_kept(knn, table):
    table("t.csv", "x,label", [(0, "low"), (9, "high")])
    table("q.csv", "x,prediction,input_prediction", [(1, "first", "second")])
    (row,) = knn(
        "predict --dataset t.csv --input q.csv --k 1 --keep prediction,input_prediction"
    ).csv
    assert row == {
        "input_input_prediction": "first",
        "input_prediction": "second",
        "prediction": "low",
    }


def test_the_ending_of_a_sweeps_out_chooses_its_chart(knn):
    knn("sweep-k --dataset iris --out z.svg")
    assert sorted(path.name for path in Path().iterdir()) == ["z.csv", "z.json", "z.svg"]
    assert b"<svg" in Path("z.svg").read_bytes()


def test_a_boundary_is_drawn_beside_a_sweep_of_the_same_name(knn):
    knn("sweep-k --dataset wine --no-plot --out wine")
    swept = Path("wine.csv").read_bytes()
    assert knn("plot boundary --dataset wine --out wine.png").code == 0
    assert Path("wine.csv").read_bytes() == swept
    assert Path("wine-cells.csv").read_text().startswith("dataset,metric,k,class,cells")


@pytest.mark.parametrize(
    ("words", "victim"),
    [
        ("nearest --dataset pq --out pq/train.parquet", "pq/train.parquet"),
        ("nearest --dataset iris --input pq --out pq/test.parquet", "pq/test.parquet"),
        ("sweep-k --dataset photos --out photos/cats/1", "photos/cats/1.png"),
        ("sweep-k --dataset photos --out linked", "photos/dogs/2.png"),
        ("plot nearest --dataset photos --input a.png,b.png --out b.png", "b.png"),
        ("evaluate --dataset arrays --predictions arrays/y.npy", "arrays/y.npy"),
        ("run job.toml --out-dir photos", "photos/cats/1.png"),
    ],
)
def test_no_output_lands_on_a_file_that_was_read(knn, words, victim):
    rng, flowers = np.random.default_rng(0), pd.read_csv(REGISTRY["iris"].table)
    for folder in ("pq", "arrays", "photos/cats", "photos/dogs"):
        Path(folder).mkdir(parents=True)
    for name in ("train", "test"):
        flowers.to_parquet(f"pq/{name}.parquet")
    np.save("arrays/x.npy", rng.random((20, 3)))
    np.save("arrays/y.npy", np.arange(20) % 2)
    photos = [f"photos/{kind}/{n}" for kind in ("cats", "dogs") for n in range(6)]
    for name in ("a", "b", *photos):
        Image.fromarray(rng.integers(0, 256, (8, 8), np.uint8)).save(f"{name}.png")
    os.link("photos/dogs/2.png", "linked.png")
    Path("job.toml").write_text('[[run]]\ncommand="sweep-k"\ndataset="photos"\nout="cats/1"')

    before, done = Path(victim).read_bytes(), knn(words)
    assert (done.code, Path(victim).read_bytes()) == (2, before)
    assert "is an input and would be overwritten" in done.err


def test_results_may_be_written_again_beside_the_files_of_a_folder(knn):
    Path("arrays").mkdir()
    np.save("arrays/x.npy", np.random.default_rng(0).random((20, 3)))
    np.save("arrays/y.npy", np.arange(20) % 2)
    assert [knn("sweep-k --dataset arrays --out arrays/sweep").code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command", ["evaluate", "sweep-k --k 1..3 --no-plot"])
def test_a_report_gives_scores_as_fractions_alone(knn, command):
    assert set(re.findall(r"[\d.]+%", knn(f"{command} --dataset iris").out)) <= {"95%", "5%"}


@pytest.mark.parametrize(
    ("error", "shown"), [(49776.31, "49,780"), (1234.56, "1,235"), (2.5, "2.500"), (0.0123456, "0.01235")]
)  # fmt: skip
def test_a_report_gives_an_error_to_four_digits_and_a_file_keeps_more(knn, table, error, shown):
    train = table("train.csv", "x,target", [[0.5, 0.0], [1.5, 0.0], [9.5, 0.5]])
    test = table("test.csv", "x,target", [[0.4, error], [1.4, -error]])
    command = f"evaluate --dataset {train} --test {test} --k 1"
    assert f"RMSE {shown}, " in knn(command).out
    assert knn(f"{command} --json").column("rmse") == [pytest.approx(error, rel=1e-7)]


def test_comparing_regressions_gives_no_advice_for_classes(knn):
    knn("evaluate --dataset auto-mpg --k 3 --predictions a.csv")
    assert knn("compare a.csv a.csv --score f1").err.endswith("Use one of rmse, mae, r2.\n")
    Path("b.csv").write_text(Path("a.csv").read_text().replace("error", "residual"))
    assert "no column 'correct' or 'error'" in knn("compare a.csv b.csv").err
