"""Files laid out as well-known public ones are get the right target and features, or a question."""

# ruff: noqa: C408

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from loading import advice, csv_of, in_own_folder, read, refusal, right_by_nearest, saved  # noqa: F401

CASES = Path(__file__).parent / "cases"
ROWS = 120
random = np.random.default_rng(0)


def amounts():
    return random.normal(5, 1, ROWS).round(3)


def whole(low, high):
    return random.integers(low, high + 1, ROWS)


def counts():
    return random.poisson(10, ROWS)


def pick(values):
    return random.choice(values.split() if " " in values else list(values), ROWS)


def names(prefix="name"):
    return [f"{prefix} {row * 7}x{row}" for row in range(ROWS)]


COUNTER = np.arange(1, ROWS + 1)
DAYS = np.datetime_as_string(np.datetime64("2024-01-01") + random.integers(0, 300, ROWS))

# In each layout, capitals mark the target, and a leading _ marks a column that is no feature.
TAKEN_WITH_NO_HEADER = {
    "adult": dict(age=whole(17, 90), work=pick("Private State Self ?"), weight=whole(12000, 1400000), PAY=pick("<=50K >50K")),
    "breast-cancer-wisconsin": dict(_code=whole(61634, 8000000), a=whole(1, 10), b=whole(1, 10), KIND=pick("24")),
    "glass": dict(_id=COUNTER, ri=amounts(), na=amounts(), TYPE=np.sort(pick("123567"))),
    "ecoli": dict(_name=names(), mcg=amounts(), gvh=amounts(), SITE=np.sort(pick("cp im om pp"))),
    "pima": dict(times=counts(), glucose=whole(50, 199), bmi=amounts(), OUTCOME=pick("01")),
    "ionosphere": dict(a=pick("01"), b=amounts(), c=amounts(), ECHO=pick("gb")),
    "housing": dict(crime=amounts(), river=pick("01"), rooms=amounts(), VALUE=amounts()),
    "dating": dict(miles=whole(1000, 91000), games=amounts(), ice=amounts(), LIKING=pick("123")),
}  # fmt: skip
ASKED_WITH_NO_HEADER = {
    "car": dict(buying=np.repeat(list("vhml"), 30), upkeep=np.tile(np.repeat(list("vhml"), 10), 3), doors=pick("2 3 5more"), GRADE=pick("unacc acc good vgood")),
    "zoo": dict(_name=names(), hair=pick("01"), feathers=pick("01"), eggs=pick("01"), legs=pick("0246"), TYPE=pick("1234567")),
    "wine": dict(CULTIVAR=np.sort(pick("123")), alcohol=amounts(), ash=amounts(), proline=whole(278, 1680)),
    "abalone": dict(sex=pick("MFI"), length=amounts(), weight=amounts(), RINGS=counts()),
    "mushroom": dict(EDIBLE=pick("ep"), cap=pick("bcxf"), root=pick("bce?"), habitat=pick("glmpuwd")),
    "wdbc": dict(_id=whole(8670, 900000), DIAGNOSIS=pick("MB"), radius=amounts(), texture=amounts()),
    "letter": dict(LETTER=pick("ABCDEFGHIJKLM"), x=whole(0, 15), y=whole(0, 15), edge=whole(0, 15)),
    "balance-scale": dict(TIP=pick("BLR"), a=whole(1, 5), b=whole(1, 5), c=whole(1, 5), d=whole(1, 5)),
    "house-votes": dict(PARTY=pick("democrat republican"), a=pick("yyynnn?"), b=pick("yyynnn?"), c=pick("yyynnn?")),
    "breast-cancer": dict(RECURS=np.sort(pick("no-recurrence recurrence")), age=pick("30-39 40-49 50-59"), size=pick("abc"), irradiated=pick("yes no")),
    "auto-mpg": dict(MPG=amounts(), weight=whole(1600, 5000), origin=pick("123"), _name=names()),
    "spect": dict(HEART=np.sort(pick("01")), a=pick("01"), b=pick("01"), c=pick("01"), d=pick("01")),
    "songs": dict(YEAR=whole(1960, 2000), **{name: amounts() for name in "abcdefghi"}),
    "mnist": dict(DIGIT=whole(0, 9), a=whole(0, 255), b=whole(0, 255), corner=[0] * ROWS),
}  # fmt: skip
TAKEN = {
    "titanic": dict(_PassengerId=COUNTER, SURVIVED=pick("01"), Pclass=pick("123"), _Name=names(), Sex=pick("male female"), _Ticket=names("A/5"), Fare=amounts(), Embarked=pick("SCQ")),
    "telco": dict(_customerID=names("7590-V"), gender=pick("Male Female"), Partner=pick("Yes No"), TotalCharges=[" ", *amounts()[1:]], CHURN=pick("Yes No")),
    "house-prices": dict(_Id=COUNTER, MSSubClass=pick("20 30 50 60 120"), LotArea=whole(1300, 215000), SaleType=pick("WD New COD"), SALE_PRICE=whole(35, 755) * 1000),
    "kaggle-cancer": {"_id": whole(8670, 900000), "DIAGNOSIS": pick("MB"), "radius_mean": amounts(), "area": amounts(), "_Unnamed: 32": [""] * ROWS},
    "bank-churn": dict(_RowNumber=COUNTER, _CustomerId=whole(15565701, 15815690), _Surname=names(), Age=whole(18, 92), HasCard=pick("01"), IsActive=pick("01"), EXITED=pick("01")),
    "insurance": dict(age=whole(18, 64), sex=pick("male female"), bmi=amounts(), CHARGES=amounts()),
    "wine-quality": dict(acidity=amounts(), alcohol=amounts(), QUALITY=pick("345678"), _Id=np.sort(random.choice(200, ROWS, replace=False))),
    "weather": dict(_Date=DAYS, Location=pick("Albury Perth Sale"), Rain=amounts(), RAIN_TOMORROW=pick("Yes No")),
    "stamped": dict(a=amounts(), b=amounts(), FAULT=pick("abc"), _logged=DAYS),
    "visits": dict(_patient_id=np.repeat(np.arange(40), 3), pulse=whole(50, 120), STATE=pick("ab")),
    "counter-inside": dict(a=amounts(), _position=COUNTER, b=amounts(), KIND=np.sort(pick("ab"))),
    "counter-last": dict(a=amounts(), b=amounts(), KIND=np.sort(pick("ab")), _n=random.permutation(ROWS)),
    "trend": dict(year=COUNTER + 1900, rain=amounts(), HARVEST=amounts()),
    "r-titanic": {"class": pick("1st 2nd 3rd"), "age": pick("adult child"), "SURVIVED": pick("yes no")},
    "loans": dict(_Loan_ID=names("LP"), Dependents=["3+"] * 10 + [*whole(0, 2)[10:]], STATUS=pick("YN")),
    "series": dict(DIGIT=whole(0, 9), p1=amounts(), p2=amounts(), p3=amounts(), p4=amounts()),
    "only-a-counter": dict(x=COUNTER, SIDE=np.sort(pick("ab"))),
}  # fmt: skip
ASKED = {
    "forest-fires": dict(x=pick("123456789"), wind=amounts(), rain=amounts(), AREA=amounts()),
    "bikes": dict(_instant=COUNTER, season=pick("1234"), temp=amounts(), wind=amounts(), CNT=whole(22, 8714)),
    "students": dict(gender=pick("male female"), lunch=pick("free standard"), MARK=amounts()),
    "king-county": dict(_id=whole(10**6, 10**9), _date=DAYS, PRICE=whole(75, 7700) * 1000, bedrooms=pick("2345"), lot=whole(500, 90000)),
    "diamonds": dict(carat=amounts(), cut=pick("Fair Good Ideal"), PRICE=whole(326, 18823), x=amounts(), y=amounts(), z=amounts()),
    "attrition": dict(Age=whole(18, 60), ATTRITION=pick("Yes No"), Rate=whole(100, 1500), Years=counts()),
    "california": dict(income=amounts(), MEDIAN_HOUSE_VALUE=whole(150, 5000) * 100, ocean=pick("bay inland")),
    "housing": dict(PRICE=whole(175, 1330) * 1000, area=amounts(), furnishing=pick("full semi none")),
    "protein": dict(RMSD=amounts(), f1=amounts(), f2=amounts(), f3=amounts(), f4=amounts()),
    "air-quality": dict(OZONE=amounts(), wind=amounts(), day=whole(1, 28)),
    "prostate": dict(volume=amounts(), PSA=amounts(), train=pick("TF")),
    "dummies": dict(FARE=amounts(), age=amounts(), port_q=1 * (COUNTER % 3 == 0), port_s=1 * (COUNTER % 3 == 1)),
    "fruit": {"FRUIT NAME": pick("apple lemon pear"), "mass": whole(70, 360), "colour": amounts()},
}  # fmt: skip


def check_layout(columns, header, is_asked):
    shown = [name.lstrip("_") for name in columns]
    path = csv_of(dict(zip(shown, columns.values(), strict=True)), header=header)
    known = shown if header else [f"column_{place + 1}" for place in range(len(shown))]
    roles = dict(zip(known, columns, strict=True))
    (target,) = [name for name, marked in roles.items() if marked.isupper()]
    if is_asked:
        offered = [read(path, **options) for options in advice(refusal(path))]
        (dataset,) = [each for each in offered if each.target == target]
    else:
        dataset = read(path)
    assert dataset.target == target
    assert set(dataset.feature_names) == {
        name for name, marked in roles.items() if name != target and not marked.startswith("_")
    }


@pytest.mark.parametrize(
    ("columns", "header", "is_asked"),
    [
        pytest.param(columns, header, is_asked, id=name)
        for layouts, header, is_asked in [
            (TAKEN_WITH_NO_HEADER, False, False),
            (ASKED_WITH_NO_HEADER, False, True),
            (TAKEN, True, False),
            (ASKED, True, True),
        ]
        for name, columns in layouts.items()
    ],
)
def test_well_known_layouts(columns, header, is_asked):
    check_layout(columns, header, is_asked)


def test_prices_are_amounts_and_many_codes_are_a_question():
    assert read(csv_of(dict(a=amounts(), cost=whole(35, 755) * 1000))).classes is None
    path = csv_of(dict(a=amounts(), person=random.permutation(ROWS) // 3))
    assert "--task regress or --task classify" in refusal(path)
    assert len(read(path, ask=lambda question, answers: 1).classes) == 40


@pytest.mark.parametrize(
    "values", [np.arange(15) * 3 + 115, random.geometric(0.02, 5000) + 9, whole(43, 96)]
)
def test_whole_numbers_with_gaps_and_few_repeats_are_amounts(values):
    assert read(csv_of(dict(a=random.random(len(values)), b=values))).classes is None


def test_an_id_is_no_target():
    assert "No column of the data looks like a target" in refusal(
        pd.DataFrame(dict(id=COUNTER, vector=[[1.0, 2]] * ROWS))
    )


@pytest.mark.parametrize(
    ("case", "options", "target", "features", "right"),
    [
        ("unscaled-default/riders.txt", {}, "column_4", 3, 40),
        ("label-named-first/nuts.txt", {}, "nut_label", 3, 36),
        ("binary-last-column-refused/offers.csv", {}, "Renewed", 3, 40),
        ("id-number-column/seeds.csv", {"target": "verdict"}, "verdict", 3, 40),
        ("headerless-sample-codes/swabs.data", {}, "column_5", 3, 40),
        ("arff/trees.arff", {}, "class", 2, 24),
        ("libsvm/trees.svm", {}, "label", 3, 24),
        ("orange-tab/trees.tab", {}, "tree", 2, 24),
    ],
)
def test_cases_that_need_no_question(case, options, target, features, right):
    dataset = read(CASES / case, **options)
    assert (dataset.target, len(dataset.feature_names)) == (target, features)
    assert right_by_nearest(dataset) == right


@pytest.mark.parametrize(
    ("case", "target", "features", "holds"),
    [
        ("label-second-after-id/seeds.data", "column_2", 3, "2 labels: 'R', 'S'"),
        ("label-first-all-text/ferns.csv", "type", 3, "2 labels"),
        ("target-absent-from-input/train.csv", "Returned", 3, "2 whole numbers from 0 to 1"),
        ("numeric-label-first/ciders.data", "column_1", 3, "3 whole numbers"),
        (
            "count-target-last/snails.data",
            "column_4",
            3,
            "may be counts to predict with --task regress",
        ),
    ],
)
def test_cases_that_ask_with_the_likeliest_first(case, target, features, holds):
    followed = [read(CASES / case, **options) for options in advice(refusal(CASES / case))]
    assert len(followed) > 1
    assert (followed[0].target, len(followed[0].feature_names)) == (target, features)

    def ask(question, answers):
        assert holds in answers[0] and len(answers) == len(followed)
        return 1

    assert read(CASES / case, ask=ask).target == followed[1].target


@pytest.mark.parametrize(
    ("case", "more", "score"),
    [
        ("unscaled-default/riders.txt", [], "40 of 40"),
        ("binary-last-column-refused/offers.csv", [], "40 of 40"),
        ("headerless-sample-codes/swabs.data", [], "40 of 40"),
        ("id-number-column/seeds.csv", ["--target", "verdict"], "40 of 40"),
        (
            "test-labels-end-in-stop/pay.data",
            ["--test", CASES / "test-labels-end-in-stop/pay.test"],
            "10 of 10",
        ),
    ],
)
def test_the_command_gets_every_row_right(knn, case, more, score):
    assert f"Accuracy 1.0000 ({score})" in knn("evaluate --dataset", CASES / case, *more).out


def test_the_command_predicts_the_column_that_the_input_lacks(knn):
    train, new = (CASES / "target-absent-from-input" / name for name in ("train.csv", "test.csv"))
    rows = knn("predict --dataset", train, "--input", new).csv
    assert [row["prediction"] for row in rows] == ["0", "1", "1", "0"]
    assert knn("evaluate --dataset", train).code == 2


def test_the_target_is_the_one_column_that_the_input_lacks():
    train, new = (CASES / "target-absent-from-input" / name for name in ("train.csv", "test.csv"))
    dataset = read(train, input=new)
    assert (dataset.target, dataset.feature_names) == ("Returned", ("Age", "Spend", "Gate"))
    frame = pd.read_csv(train)
    assert "Which column" in refusal(train, input=frame.drop(columns="Spend"))
    noted = pd.DataFrame(dict(remark=names(), a=amounts(), kind=pick("ab")))
    assert read(noted, input=noted.drop(columns="remark")).target == "kind"
    seeds = CASES / "id-number-column/seeds.csv"
    assert "gloss" in refusal(seeds, input=pd.read_csv(seeds).drop(columns="gloss"))


def test_noise_saved_twice_by_pandas_stays_noise():
    pd.DataFrame(dict(a=amounts(), b=amounts(), kind=np.sort(pick("ab")))).to_csv("once.csv")
    pd.read_csv("once.csv").to_csv("twice.csv")
    dataset = read("twice.csv")
    assert dataset.feature_names == ("a", "b")
    assert right_by_nearest(dataset) < 0.65 * ROWS


MOMENTS = pd.to_datetime(["2024-01-31 12:00", "2024-02-01 00:00", "1969-12-31 00:00"] * 2)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d %H:%M:%S", "%Y%m%dT%H%M%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%d-%b-%Y %H:%M", "%B %d, %Y %H:%M", "xlsx", "parquet", "frame"],
)  # fmt: skip
def test_dates_are_left_out_or_become_days(form):
    data = pd.DataFrame(dict(when=MOMENTS.as_unit("ns"), x=[1.5, 2, 3] * 2, label=list("ababab")))
    if form in ("xlsx", "parquet"):
        pytest.importorskip("openpyxl" if form == "xlsx" else "pyarrow")
        (data.to_excel if form == "xlsx" else data.to_parquet)(data := f"a.{form}", index=False)
    elif form != "frame":
        data.to_csv(data := "a.csv", index=False, date_format=form)
    notes = []
    assert read(data, notes=notes).feature_names == ("x",)
    assert "Left out 'when', which holds dates. To use the dates, pass --dates when." in notes
    assert read(data, features="when").train.features[:3, 0].tolist() == [19753.5, 19754, -1]
    timed = read(data, time="when")
    assert (timed.feature_names, timed.train.times[:3].tolist()) == (("x",), [19753.5, 19754, -1])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "line 2, column 'when': '01/02/2024' could have the day or the month"),
        (["13/02/2024", "02/13/2024"], "line 3, column 'when': '02/13/2024' has the month first"),
        (["2024-01-01", "2024-02-30"], "line 3, column 'when': '2024-02-30' is not a date"),
    ],
)  # fmt: skip
def test_doubtful_dates(cells, message):
    path = csv_of(dict(when=cells, x="12", label="ab"))
    assert read(path).feature_names == ("x",)
    assert message in refusal(path, features="when")
    assert message in refusal(path, time="when")


@pytest.mark.parametrize("cells", [[20240131, 20240201], [45322, 45323], [1706659200, 1706745600]])
def test_numbers_are_dates_only_under_such_a_name(cells):
    path = csv_of(dict(saleDate=cells, updates=cells, label="ab"))
    assert read(path).feature_names == ("updates",)
    assert read(path, features="saleDate").train.features.tolist() == [[19753], [19754]]


def test_a_counter_is_known_in_a_slice():
    path = csv_of(dict(a=amounts(), n=COUNTER, label=np.sort(pick("ab"))))
    assert read(path, train_rows="::2").feature_names == ("a",)


def test_an_input_reads_its_dates_as_the_training_rows_do():
    path = csv_of(dict(when=["13/01/1970", "01/03/1970"], label="ab"))
    dataset = read(path, features="when", input=saved("when\n01/02/1970\n", "new.csv"))
    assert dataset.queries.features.tolist() == [[31]]


def test_stray_spellings_merge_only_into_a_far_commoner_one():
    values = (
        ["Adelie"] * 30
        + ["ADELIE", "Adelie.", "\uff21delie"]
        + ["A", "a"] * 5
        + ["m2"] * 10
        + ["m²"]
    )
    path, notes = csv_of(dict(x=amounts()[:54], kind=values, label=values)), []
    dataset = read(path, notes=notes)
    assert dataset.classes == ("A", "Adelie", "a", "m2", "m²")
    assert dataset.train.features[:, 1].tolist() == dataset.train.targets.tolist()
    assert sum("'ADELIE' as 'Adelie' (1 row)" in note for note in notes) == 2
    assert len(read(path, exact_labels=True).classes) == 8
    test = csv_of(
        dict(x="123", kind=["adelie", "a.", "a"], label=["adelie", "a.", "a"]), "test.csv"
    )
    tested = read(path, test=test)
    assert [tested.classes[code] for code in tested.test.targets] == ["Adelie", "a.", "a"]


def test_test_labels_that_end_in_a_stop():
    train, test = (CASES / "test-labels-end-in-stop" / name for name in ("pay.data", "pay.test"))
    dataset = read(train, test=test)
    assert dataset.classes == ("high", "low")
    assert dataset.test.targets[:3].tolist() == [0, 1, 0]
    assert "no test label occurs in training" in refusal(train, test=test, exact_labels=True)


def test_labels_that_were_guarded_against_spreadsheets_still_match():
    test = saved("x,label\n1,'-ve\n2,'+ve\n", "test.csv")
    dataset = read(saved("x,label\n1,-ve\n2,+ve\n"), test=test, exact_labels=True)
    assert (dataset.classes, dataset.test.targets.tolist()) == (("+ve", "-ve"), [1, 0])


def test_pixels_on_another_scale_are_refused():
    pixels, labels = random.integers(0, 256, (20, 8, 8), np.uint8), np.arange(20) % 2
    assert "Multiply them by 255" in refusal((pixels, labels), input=pixels / 255)
    assert "Divide them by 255" in refusal((pixels / 255, labels), test=(pixels, labels))
    assert "Scale both in the same way" in refusal((pixels // 16, labels), input=pixels)
    assert read((pixels, labels), input=pixels / 255 * 255).queries.features.max() > 200
    assert not read((pixels, labels), input=0 * pixels).queries.features.any()


@pytest.mark.parametrize(("factor", "is_noted"), [(100, True), (0.01, True), (1.3, False)])
def test_a_column_in_other_units_is_named(factor, is_noted):
    frame, notes = pd.DataFrame(dict(age=amounts(), height=amounts() + 20, label=pick("ab"))), []
    read(frame, input=frame.assign(height=frame.height * factor), notes=notes)
    assert ["'height'" in note and "'age'" not in note for note in notes] == [True] * is_noted


def test_groups_times_and_ids_describe_every_part():
    path = csv_of(
        dict(code=["007", "8", "9"], who="qpq", t=[2**60 + 1, 2**60, 3], x="123", label="aab")
    )
    test = csv_of(dict(label="a", x="5", t="4", who="z", code=["01"]), "test.csv")
    dataset = read(path, test=test, input=test, group="who", time="t", id="CODE")
    train, test = dataset.train, dataset.test
    assert (dataset.feature_names, dataset.id_name) == (("x",), "code")
    assert [train.group_names[code] for code in train.groups] == ["q", "p", "q"]
    assert (train.ids.tolist(), train.times.argsort().tolist()) == (["007", "8", "9"], [2, 1, 0])
    assert (test.group_names, test.times.tolist(), test.ids.tolist()) == (("z",), [4], ["01"])
    assert dataset.queries.ids.tolist() == ["01"]
    bare = read(
        path, test=saved("x,label\n1,a\n", "bare.csv"), group="who", time="t", id="code"
    ).test
    assert (bare.groups, bare.times, bare.ids) == (None, None, None)
    gappy = saved("t,x,label\n1,1,a\n,2,b\n")
    assert "line 3, column 't' is blank. --time" in refusal(gappy, time="t")
    assert "is the --id column" in refusal(gappy, id="t", features="t,x")


def test_no_target_is_guessed_where_none_is_needed():
    plain = read(csv_of(dict(a=[1.5, 2], kind="pq")), needs_target=False, input=[[1, "p"]])
    assert (plain.target, plain.classes, plain.feature_names) == ("", None, ("a", "kind"))
    assert plain.train.targets.tolist() == [0, 0]
    named = read(csv_of(dict(a="123", label=["p", "", "p"])), needs_target=False)
    assert [named.classes[code] for code in named.train.targets] == ["p", "", "p"]
    np.save("lone", np.eye(3))
    assert read("lone.npy", needs_target=False).train.features.shape == (3, 3)
    assert read("iris", needs_target=False).target == "species"


@pytest.mark.parametrize("sizes", [[1] * 20, [200] * 20 + [1] * 20], ids=["one-shot", "long tail"])
def test_codes_without_a_gap_are_classes_however_rare(sizes):
    import knncli

    labels = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.random.default_rng(0).random((len(labels), 3))
    assert len(knncli.load((rows, labels)).classes) == len(sizes)


def test_numbers_that_are_the_target_only_by_their_place_get_a_note():
    columns, notes = {name: np.linspace(0.1, 9, 40) ** len(name) for name in ("loss", "air")}, []
    assert read(csv_of(columns), notes=notes).target == "air"
    assert any("'air' as the target" in note and "--target" in note for note in notes)


def test_a_last_column_that_counts_the_rows_is_a_question():
    columns = {"use": np.linspace(0.1, 9, 25), "cost": np.linspace(3, 0.2, 25), "t": range(1, 26)}
    assert advice(refusal(csv_of(columns)))[0] == {"target": "use"}
