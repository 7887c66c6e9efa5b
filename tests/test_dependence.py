"""Rows that are not independent must not make noise look like skill."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import knncli
from knncli.errors import InputError

CASES = Path(__file__).parent / "cases"
VALVES = CASES / "oversampled-noise/valves.csv"


def patients(count=60, visits=10, ids="P{}", seed=0):
    """Each patient's rows are alike, and the label is a coin toss."""
    random, who = np.random.default_rng(seed), np.arange(count).repeat(visits)
    rows = random.normal(size=(count, 5))[who] + 0.1 * random.normal(size=(len(who), 5))
    frame = pd.DataFrame(rows.round(4)).add_prefix("x")
    frame.insert(0, "patient_id", [ids.format(each) for each in who])
    return frame.assign(label=random.choice(list("ab"), count)[who])


def walks(rows=400, form="%Y-%m-%d"):
    steps = np.random.default_rng(0).normal(size=(rows, 5)).cumsum(axis=0).round(4)
    frame = pd.DataFrame(steps, columns=[*"abcd", "target"])
    frame.insert(0, "date", pd.date_range("2020-01-01", periods=rows).strftime(form))
    return frame


def saved(frame, name="data.csv"):
    frame.to_csv(name, index=False)
    return name


def test_copies_stay_in_one_fold(knn):
    sweep = knn("sweep-k --no-plot --json --dataset", VALVES)
    assert max(sweep.column("accuracy")) < 0.62 and sweep.err.count("copies stay in one fold") == 1
    assert knn("tune --no-plot --json --dataset", VALVES).json["accuracy"] < 0.62
    assert knn("evaluate --k 1..5 --json --dataset", VALVES).json["accuracy"] < 0.62
    assert knn("evaluate --k 1 --independent --json --dataset", VALVES).json["accuracy"] > 0.9
    assert "group" not in knncli.evaluate(VALVES).predictions  # intervals still count rows


def test_copies_with_another_label_do_not_push_noise_below_chance():
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(200, 4)).repeat(4, axis=0), random.integers(0, 2, 800)
    assert 0.42 < knncli.evaluate((rows, labels), k=1).row["accuracy"] < 0.58


@pytest.mark.parametrize(("count", "ids"), [(60, "P{}"), (25, "{}")])
def test_a_repeated_id_is_the_default_group(knn, count, ids):
    path = saved(patients(count, ids=ids))
    found, typed = (knn(f"evaluate --json {more} --dataset", path) for more in ("", "--group 1"))
    assert found.json["rows"] == typed.json["rows"] and found.json["accuracy"] < 0.7
    assert "'patient_id' stay in one fold" in found.err
    assert knn("evaluate --json --ignore patient_id --dataset", path).json["accuracy"] < 0.7
    assert knn("evaluate --json --independent --dataset", path).json["accuracy"] > 0.95


def test_the_choice_of_k_heeds_an_id_under_any_split():
    # A guess of the common class beats another patient's label, and a patient's own beats both.
    frame = patients().assign(label=np.repeat(list("aaab" * 15), 10))
    for options in ({"test_size": 0.3}, {"test": patients(seed=1, ids="Q{}")}):
        assert knncli.evaluate(frame, k="1,99", **options).row["k"] == 99
        assert knncli.evaluate(frame, k="1,99", independent=True, **options).row["k"] == 1
    assert set(knncli.predict(frame, input=frame[:3], k="1,99").table.chosen_k) == {99}


def test_a_large_tuning_holds_out_whole_groups():
    tuned = knncli.tune(patients(520), k=1, scale="none", learn="none", metric="l2")
    assert tuned.score < 0.65 and "hold-out" in tuned.evaluation.row["split"]


def test_several_repeated_ids_are_a_question(knn):
    frame = patients().assign(clinic_id=lambda frame: np.arange(len(frame)) % 12)
    path = saved(frame)
    asked = knn("evaluate --dataset", path)
    assert asked.code == 2 and "--group patient_id; --group clinic_id; --independent" in asked.err
    for words in (
        "evaluate --group clinic_id",
        "evaluate --test-size 0.2",
        f"predict --input {path}",
    ):
        assert knn(f"{words} --dataset", path).code == 0


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_date_that_orders_the_rows_is_the_default_time(form, step):
    frame = walks(form=form)[::step]
    found = knncli.evaluate(frame).row
    assert found == knncli.evaluate(frame, time="date").row and found["r2"] < 0.6
    assert knncli.evaluate(frame, independent=True).row["r2"] > 0.9


def test_dates_that_do_not_order_the_rows_or_tell_little_are_no_time():
    frame = walks()
    for other in (
        frame.sample(frac=1, random_state=0),
        frame.assign(date=frame.date[:19].repeat(22).to_numpy()[:400]),
        frame.assign(target=np.repeat(list("ab"), 200)),
    ):
        assert knncli.evaluate(other).row["split"] == "10 folds"


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (patients(12), {"folds": 20}),
        (patients(12, 2), {"k": 21}),
        (patients().assign(patient_id=lambda frame: frame.patient_id.mask(frame.x0 > 1)), {}),
        (walks(60), {"k": "1..20"}),
        (walks(60), {"k": 53}),
        (walks(60), {"sample": 40}),
        (walks(60), {"folds": "loo"}),
        (walks(60).assign(date=lambda frame: frame.date.mask(frame.a > 0)), {}),
    ],
)
def test_what_was_inferred_never_makes_a_job_fail(frame, options):
    assert knncli.evaluate(frame, **options).row["total"] > 0
    assert knncli.sweep(frame, **options).rows


@pytest.mark.parametrize("options", [{"test_size": 0.25}, {"folds": "loo"}, {"test": True}])
@pytest.mark.parametrize(
    ("frame", "said"),
    [(patients(), "--group patient_id"), (walks(), "--time date"), (pd.read_csv(VALVES), "copies")],
)
def test_a_split_of_the_users_own_keeps_its_rows_and_says_what_it_ignores(frame, said, options):
    if "test" in options:
        frame, options = frame.drop(frame.index[::7]), {"test": frame[::7]}
    found, plain = (knncli.evaluate(frame, independent=b, **options) for b in (False, True))
    assert found.row == plain.row
    assert said in found.report() and said not in plain.report()


def test_a_test_set_must_respect_the_group_and_the_time():
    frame = patients()
    with pytest.raises(InputError, match="shares 60 groups"):
        knncli.evaluate(frame[::2], test=frame[1::2], group="patient_id")
    apart = knncli.evaluate(frame[:400], test=frame[400:])
    assert "--group" not in apart.report()
    undated = knncli.evaluate(walks()[::2], test=walks()[1::2].drop(columns="date"), time="date")
    assert "could not be checked that it is later in order" in undated.report()


def test_compare_names_the_option_that_gives_the_rows_of_an_old_baseline(knn):
    path = saved(walks())
    knn("evaluate --independent --predictions old.csv --dataset", path)
    knn("evaluate --predictions new.csv --dataset", path)
    refused = knn("compare old.csv new.csv")
    assert refused.code == 2 and "--independent" in refused.err


def test_a_gate_that_cannot_be_judged_never_passes(knn):
    files = [CASES / f"compare-overflow/huge_{name}.csv" for name in ("baseline", "prediction")]
    assert knn("compare --fail-if-worse", *files).code in (2, 3)


def test_a_config_knows_its_rows_under_other_columns(knn):
    path = saved(patients().drop(columns="patient_id"))
    knn("tune --k 1 --learn none --no-plot --out best.toml --dataset", path)
    for words in ("evaluate --ignore x1", "sweep-k --no-plot --features x0,x2"):
        assert "were tuned on rows" in knn(f"{words} --config best.toml --dataset", path).out
    other = saved(patients(seed=1).drop(columns="patient_id"), "other.csv")
    assert "were tuned" not in knn("evaluate --ignore x1 --config best.toml --dataset", other).out


def test_tuned_settings_give_the_tuned_model(tmp_path):
    frame = patients().rename(columns={"label": "kind"}).assign(last=1.5)
    tuned = knncli.tune(frame, target="kind", ignore="x1,last", k="1,3", learn="none")
    (tmp_path / "best.toml").write_text(tuned.toml)
    by_file = knncli.predict(frame, input=frame[:50], proba=True, config=tmp_path / "best.toml")
    by_keywords = knncli.predict(frame, input=frame[:50], proba=True, **tuned.settings)
    assert by_keywords.render("csv") == by_file.render("csv")


def test_a_doubt_about_the_target_gives_the_line_for_a_config_file(knn):
    path = (CASES / "class-first/saplings.csv").as_posix()
    Path("job.toml").write_text(f'[[run]]\ncommand = "evaluate"\ndataset = "{path}"\n')
    Path("model.toml").write_text("k = 3\n")
    for finished in (knn("run job.toml"), knn("evaluate --config model.toml --dataset", path)):
        assert finished.code == 2 and 'target = "wilted"' in finished.err


@pytest.mark.parametrize("options", [{"k": 1}, {"folds": "loo"}])
def test_intervals_of_pooled_folds_cover_chance_on_noise(options):
    covered = 0
    for seed in range(150):
        random = np.random.default_rng(seed)
        data = random.normal(size=(200, 6)), random.permutation(200) % 2
        row = knncli.evaluate(data, quiet=True, **options).row
        covered += row["ci_low"] <= 0.5 <= row["ci_high"]
    assert covered >= 0.92 * 150
