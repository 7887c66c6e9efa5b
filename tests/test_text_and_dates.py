"""`--text` and `--dates`."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge

import knncli
from knncli.columns.encoder import Encoder
from knncli.errors import InputError

SCRIPTS = {
    "English": (" ", "win cash prize free offer", "lunch meeting report train home", "a we you to"),
    "Chinese": ("", "中奖 现金 免费 优惠 大奖", "午饭 会议 报告 火车 回家", "我们 你 的 今天"),
    "Thai": ("", "รางวัล เงินสด ฟรี ส่วนลด ชนะ", "ข้าว ประชุม รายงาน รถไฟ บ้าน", "เรา คุณ วันนี้ และ"),
    "Hindi": (" ", "इनाम नकद मुफ़्त छूट जीत", "खाना बैठक रिपोर्ट रेल घर", "हम आप आज और"),
}


def messages(count=80, seed=0, script="English"):
    random, (space, *topics, common) = np.random.default_rng(seed), SCRIPTS[script]
    texts = [
        space.join([*random.choice(common.split(), 3), *random.choice(topics[row % 2].split(), 4)])
        for row in range(count)
    ]
    return pd.DataFrame({"message": texts, "label": np.resize(["spam", "ham"], count)})


def visits(count=600):
    """Busy around midnight, and at weekends."""
    hours = np.random.default_rng(0).choice(24 * 7 * 8, count, replace=False)
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")
    target = 10 * np.cos(when.hour * np.pi / 12) + 20 * (when.day_of_week > 4)
    return pd.DataFrame({"when": when, "noise": hours * 7919 % 10 / 10, "target": target})


def distances(train, rows, **options):
    found = knncli.predict(train, input=rows, k=2, explain=True, **options).table
    return found.filter(like="distance").to_numpy().tolist()


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_file_of_texts_and_labels_needs_no_option(knn, script):
    messages(script=script).to_csv("t.csv", index=False)
    assert knn("evaluate --dataset t.csv --json").column("accuracy")[0] >= 0.97


@pytest.mark.parametrize(
    "options", [{}, {"scale": "quantile", "metric": "l1"}, {"pca": 10}, {"rule": "plane"}], ids=str
)
def test_text_beside_numbers_and_categories(options, capsys):
    frame = messages(300).assign(size=np.arange(300) // 2 % 2 * 1000.0, shop=list("aab") * 100)
    frame["label"] += frame["size"].astype(str) + frame.shop
    frame.loc[0, "size"] = np.nan
    assert knncli.evaluate(frame).table.accuracy[0] < 0.7
    assert "pass --text message" in capsys.readouterr().err
    assert knncli.evaluate(frame, text="message", **options).table.accuracy[0] > 0.9


def test_several_texts_and_an_angle():
    frame = messages().assign(title=messages(seed=1).message, size=np.arange(80) % 7 / 7)
    options = {"text": ["message", "title"], "metric": "cosine", "scale": "minmax"}
    assert knncli.evaluate(frame, **options).table.accuracy[0] > 0.95


def test_a_text_has_one_vector_whatever_is_asked_with_it_and_however_rows_are_ordered():
    train, new = messages(), messages(1100, seed=1)
    new["message"] += [f" word{row}" for row in range(1100)]
    expected = distances(train, new, threads=2)
    assert distances(train[::-1], new[1090:], threads=1) == expected[1090:]
    assert [
        row[0] for row in distances(train, train.assign(message=train.message.str.upper()))
    ] == [0] * 80


def test_a_fold_learns_no_word_from_the_rows_that_it_scores():
    frame = messages()
    frame["message"] += [f" {letter * 6}" for letter in np.resize(list("zqx"), 80)[:77]] + [
        " 語"
    ] * 3
    frame["label"] = frame.label.to_numpy()[np.arange(80) // 3]
    frame["order"] = np.arange(80.0)
    options = {"features": "message", "k": 9, "weights": "distance", "score": "brier"}
    held_out = knncli.evaluate(frame, time="order", test_size=0.25, **options).table.brier[0]
    assert held_out == knncli.evaluate(frame[:60], test=frame[60:], **options).table.brier[0] > 0


def test_empty_unknown_and_huge_texts(knn):
    train = messages()
    train.loc[:2, ["message", "label"]] = None, "blank"
    train.loc[4, "message"] = "win cash " * 500_000
    new = pd.DataFrame({"message": ["", "?!#", "free", "lunch " * 500_000]})
    found = knncli.predict(train, input=new, k=3).table.prediction
    assert found.tolist() == ["blank", "blank", "spam", "ham"]
    with pytest.raises(InputError, match="not text"):
        knncli.load(train.assign(message=np.nan), text="message")
    train.to_csv("t.csv", index=False)
    done = knn("evaluate --dataset t.csv")
    assert done.code == 0 or "131,072 characters" in done.err


def test_what_is_never_text():
    frame = messages().assign(message=[f"TK-{row * 7919:06}" for row in range(80)])
    for options in ({}, {"text": "message"}, {"text": "label", "target": "label"}):
        with pytest.raises(InputError, match=r"no usable feature|holds IDs|both the target"):
            knncli.load(frame, **options)


def test_results_show_the_text_as_text(knn):
    frame = messages()
    frame.loc[[0, 2], "message"] = "=cash $x^$ <b>prize\x1b[2J"
    frame.loc[4, "label"] = "ham"
    frame.to_csv("t.csv", index=False)
    safe = "'" + frame.message[0]
    assert knn("predict --dataset t.csv --input t.csv --explain").csv[0]["neighbour_1_text"] == safe
    assert knn("nearest --dataset t.csv --k 1 --out g.csv").code == 0
    assert pd.read_csv("g.csv").loc[0, ["query_text", "row_text"]].tolist() == [safe, safe]
    done = knn("audit --dataset t.csv --out a")
    assert frame.message[4] in done.out and "\x1b" not in done.out
    assert {safe, frame.message[4]} <= set(pd.read_csv("a.csv").text)
    assert knn("plot mistakes --dataset t.csv --out m.svg").code == 0
    drawn = knncli.graph(frame, k=2).figure(queries=[4]).axes[0].texts
    assert frame.message[4] in [each.get_text() for each in drawn]


def test_copied_texts_are_found_and_stay_in_one_fold():
    frame = messages(200).assign(label=np.random.default_rng(0).choice(["a", "b"], 200))
    assert knncli.audit(frame, test=frame[:3]).counts["leak"] == 3
    copied = pd.concat([frame] * 3)
    assert knncli.audit(copied).counts["duplicate"] >= 400
    assert knncli.evaluate(copied, k=1).table.accuracy[0] < 0.65


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_ridge_predictions_are_scikit_learns(task):
    random = np.random.default_rng(0)
    rows, queries = random.normal(size=(60, 5)), random.normal(size=(4, 5))
    targets = rows[:, :3].argmax(axis=1)
    wanted = np.eye(3)[targets] if task == "classify" else targets
    ridge = Ridge(3 * rows.var(axis=0).sum()).fit(rows, wanted)
    scale = np.sqrt(rows.var(axis=0).sum() / ridge.predict(rows).var(axis=0).sum())
    joined = (np.column_stack([x, scale * ridge.predict(x)]) / np.sqrt(2) for x in (queries, rows))
    found = distances((rows, targets), queries, learn="ridge", task=task)
    np.testing.assert_allclose(found, np.sort(cdist(*joined))[:, :2])


def test_other_texts_have_another_hash():
    one, other = messages(), messages().assign(message=messages().message + " now")
    hashes = {knncli.evaluate(frame).document()["data_hash"] for frame in (one, other)}
    assert len(hashes) == 2


def test_the_encoder_survives_json_and_a_loaded_set_can_be_a_test_set():
    frame = messages().assign(when=visits(80).when)
    data = knncli.load(frame, text="message", dates="when")
    assert Encoder.from_json(json.loads(json.dumps(data.encoder.to_json()))) == data.encoder
    again = knncli.load(data, test=data)
    np.testing.assert_allclose(again.test.features, data.train.features, rtol=1e-12)


def test_dates_give_the_hour_and_the_weekday(knn):
    visits().to_csv("t.csv", index=False)
    without = knn("evaluate --dataset t.csv --json")
    assert "pass --dates when" in without.err and without.column("rmse")[0] > 10
    assert knn("evaluate --dataset t.csv --dates when --learn weights --json").column("rmse")[0] < 3


def test_dates_or_a_few_sentences_are_used_where_there_is_nothing_else():
    assert knncli.load(visits()[["when", "target"]]).requested == {"dates": ["when"]}
    assert knncli.load(messages(6)).requested == {"text": ["message"]}


def test_each_cycle_is_a_circle():
    when = pd.to_datetime(["2023-12-31 23:00", "2024-01-01 00:00", "2024-07-04 12:00", None])
    data = knncli.load(pd.DataFrame({"when": when, "label": list("abab")}), dates="when")
    points = data.train.features[:, :6].reshape(4, 3, 2) @ [1, 1j]
    np.testing.assert_allclose(abs(points[:3]), 1, atol=1e-8)
    turns = np.angle(points[0] / points[1]) / (2 * np.pi)
    np.testing.assert_allclose(turns, [1 / 24, 1 / 7, 1 / 372], atol=1e-8)
    assert np.isnan(data.train.features[3]).all() and data.train.features[1, 6] == 19_723


def test_only_what_varies_is_used_and_never_the_time_that_splits_the_rows():
    weekly = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=9, freq="7D"), "target": 0.5})
    circle = ("day time of year sin", "day time of year cos")
    assert knncli.load(weekly, dates="day").feature_names == (*circle, "day")
    assert knncli.load(weekly, dates="day", time="day").feature_names == circle


def test_mixed_time_zones_keep_the_hour_as_written_and_order_rows_by_the_instant():
    written = ["2024-03-01T09:00+09:00", "2024-03-01 08:30:00 -0500", "2024-03-01T09:00Z"]
    frame = pd.DataFrame({"when": [*written, "2024-03-01 9:00 am"], "label": list("abab")})
    data = knncli.load(frame, dates="when", time="when")
    hours = np.arctan2(*data.train.features.T) * 12 / np.pi
    np.testing.assert_allclose(hours, [9, 8.5, 9, 9])
    np.testing.assert_allclose(data.train.times % 1 * 24, [0, 13.5, 9, 9])


def test_a_column_that_holds_no_dates_is_refused():
    with pytest.raises(InputError, match="does not hold dates"):
        knncli.load(visits(), dates="noise")


@pytest.mark.parametrize("option", ["dates", "text"])
def test_tune_adds_what_helps_and_its_config_gives_the_same_model(knn, option):
    frame = visits(200).join(messages(200).rename(columns={"label": "topic"}))
    frame["target"] = (
        frame.target if option == "dates" else (frame.topic == "ham") + frame.noise / 9
    )
    frame.drop(columns="topic").to_csv("t.csv", index=False)
    split = "--dataset t.csv --test-size 0.3 --json"
    tuned = knn(f"tune {split} --learn none,ridge --no-plot --out best.toml")
    settings = tomllib.loads(Path("best.toml").read_text())
    assert settings.keys() & {"dates", "text"} == {option}
    assert tuned.column("r2")[0] > 0.7
    assert knn(f"evaluate {split} --config best.toml").column("rmse") == tuned.column("rmse")


def test_tune_goes_on_without_dates_that_cannot_be_read():
    frame = visits(60).assign(when=[f"0{1 + row % 9}/0{1 + row % 7}/2024" for row in range(60)])
    assert "dates" not in knncli.tune(frame, learn="none", test_size=0.2).settings


def test_a_saved_model_reads_new_texts_and_dates(tmp_path):
    train, new = (messages(80, seed).assign(when=visits(80).when) for seed in (0, 1))
    options = {"text": "message", "dates": "when", "learn": "ridge", "rule": "plane"}
    knncli.fit(train, **options).save(tmp_path / "m.knn")
    found = knncli.load_model(tmp_path / "m.knn").predict(new, explain=True)
    assert found.table.equals(knncli.predict(train, input=new, explain=True, **options).table)
