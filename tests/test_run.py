"""Config files."""

from pathlib import Path

import pytest

SWEEP = '[[run]]\ncommand = "sweep-k"\ndataset = "iris"\nno-plot = true\n'


def test_a_config_is_flags_with_inputs_beside_it(knn, table):
    Path("lab").mkdir()
    table("lab/t.csv", "x,y,label", [(n * n % 17, n % 5, "ab"[n % 2]) for n in range(30)])
    Path("lab/mine.toml").write_text(
        '[[run]]\ncommand = "sweep-k"\ndataset = "t.csv"\nk = [1, 3]\nmetric = ["l1", "l2"]\n'
        'test_size = 0.5\nplot = false\n[[run]]\ncommand = "plot sweep"\nfiles = ["mine-1.csv"]\n'
    )
    assert knn("run lab --out-dir made").code == 0
    knn("sweep-k --dataset lab/t.csv --k 1,3 --metric l1,l2 --test-size 0.5 --no-plot --out flags")
    assert Path("made/mine-1.csv").read_bytes() == Path("flags.csv").read_bytes()
    assert sorted(path.name for path in Path("made").iterdir()) == [
        "mine-1.csv",
        "mine-1.json",
        "mine-2.png",
    ]


def test_check(knn):
    Path("a.toml").write_text(SWEEP)
    missing = knn("run a.toml --check")
    assert (missing.code, "missing" in missing.err, Path("results").exists()) == (3, True, False)
    knn("run a.toml")
    assert knn("run a.toml --check").code == 0
    Path("a.toml").write_text(SWEEP + "seed = 1\n")
    stored = Path("results/a.csv").read_bytes()
    changed = knn("run a.toml --check")
    assert (changed.code, "differs at line" in changed.err) == (3, True)
    assert "in the columns correct, accuracy, ci_low, ci_high:" in changed.err
    assert Path("results/a.csv").read_bytes() == stored


def test_check_with_a_comparison_of_missing_files(knn):
    runs = [f'command = "evaluate"\ndataset = "iris"\npredictions = "{name}.csv"' for name in "xy"]
    runs.append('command = "compare"\nbaseline = "x.csv"\ncandidate = "y.csv"')
    Path("a.toml").write_text("".join(f"[[run]]\n{run}\n" for run in runs))
    assert [knn(f"run a.toml {flag}").code for flag in ("--check", "", "--check")] == [3, 0, 0]


def test_a_missed_gate_lets_the_other_runs_finish(knn):
    Path("a.toml").write_text(
        '[[run]]\ncommand = "evaluate"\ndataset = "iris"\nmin-accuracy = 1\n' + SWEEP
    )
    assert knn("run a.toml").code == 3
    assert Path("results/a-1.csv").exists()
    assert Path("results/a-2.csv").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SWEEP + 'metrc = "l1"', "Did you mean 'metric'"),
        (SWEEP + "k = 0", "at least 1"),
        (SWEEP + "k = 500", "135 training rows"),
        (SWEEP + 'features = "stem"', "stem"),
        (SWEEP + 'deskew = "no"', "true or false"),
        (SWEEP + 'out = "../x"', "within --out-dir"),
        (SWEEP + 'out = "/x"', "within --out-dir"),
        (SWEEP + "out = '\\x'", "within --out-dir"),
        (SWEEP + 'out = "C:x"', "within --out-dir"),
        (SWEEP + 'out = "a"', "both be written"),
        (SWEEP + "k = 1..20", "line 5"),
        (SWEEP.replace("sweep-k", "sweep"), "Did you mean 'sweep-k'"),
        (SWEEP.replace("[[run]]", "[[runs]]"), "Did you mean 'run'"),
        ('[[run]]\ncommand = "plot sweep"\nfiles = "absent.csv"', "Cannot read"),
        ('[[run]]\ncommand = "plot sweep"\nfiles = "a.toml"', "has no column"),
        ("", "no [[run]]"),
    ],
)
def test_nothing_runs_until_every_file_is_checked(knn, text, message):
    Path("a.toml").write_text(SWEEP)
    Path("b.toml").write_text(text)
    done = knn("run .")
    assert (done.code, Path("results").exists()) == (2, False)
    assert message in done.err


def test_a_flag_turns_off_a_switch_of_a_config(knn):
    Path("best.toml").write_text("deskew = true\n")
    words = "evaluate --dataset mnist --train-rows 50 --test-rows 5 --config best.toml --json"
    assert knn(words).column("deskew") == [True]
    assert knn(f"{words} --no-deskew").column("deskew") == [False]


def test_a_run_that_writes_files_prints_one_line(knn):
    runs = [("sweep-k", 'k = "1..9"'), ("evaluate", "k = 3"), ("plot confusion", "k = 3")]
    tables = (f'[[run]]\ncommand = "{name}"\ndataset = "iris"\n{keys}\n' for name, keys in runs)
    Path("a.toml").write_text("".join(tables))
    done = knn("run a.toml")
    right = round(150 * knn("evaluate --dataset iris --k 3 --json").column("accuracy")[0])
    sweep, *others = done.out.splitlines()
    assert sweep.endswith("the best of 9")
    said = f"k = 3, accuracy {right / 150:.4f} ({right} of 150)"
    assert others == [f"'a.toml', run {number}: {said}" for number in (2, 3)]
    assert f"Finished 3 runs, and wrote {len(list(Path('results').iterdir()))} files" in done.err
