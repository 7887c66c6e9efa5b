"""The review page, as a local file in headless Chromium."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knncli.commands import findings

SCRIPT, FORMULA = "</script><script>document.title='ran'</script>", '=1+"2,3"'


@pytest.fixture
def page():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if chromium is None:
        pytest.skip("The review page is tested in Chromium, and there is none on the PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, problems = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith("http") and problems.append(sent.url))
        yield page
    assert not problems


@pytest.fixture
def audited(knn, table):
    """Audits a table with three wrong labels, a duplicate and an outlier."""
    codes = np.arange(300) % 3
    rows = (np.random.default_rng(0).normal(size=(300, 6)) + 9 * np.eye(3, 6)[codes]).round(3)
    codes[[9, 10, 11]], rows[50], rows[60, 5] = [1, 2, 0], rows[20], 70
    labels = [SCRIPT, FORMULA, "two  words"]
    lines = [[f"<i>{at}", *row, labels[codes[at]]] for at, row in enumerate(rows.tolist())]
    table("data.csv", "key,a,b,c,d,e,<u>f,label", lines)
    assert knn("audit --dataset data.csv --id key --scale none --out found").code == 0
    return Path("found.html").absolute().as_uri()


def saved(page):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(name := download.value.suggested_filename)
    return pd.read_csv(name, dtype=str, keep_default_na=False)


def test_findings_are_marked_by_keyboard_saved_and_applied(page, knn, audited):
    page.goto(audited)
    assert page.title() != "ran" and page.locator("main i, main u, main script").count() == 0
    assert SCRIPT in page.locator("main").text_content()
    page.select_option("#class", FORMULA)
    assert page.locator("article:visible").count() == 1
    page.select_option("#class", "")
    for kind, keys in (("label", "rrr"), ("duplicate", "d"), ("outlier", "rkud")):
        page.select_option("#kind", kind)
        page.keyboard.type(keys)
        assert page.locator(f"article:visible:not([data-kind={kind}])").count() == 0
    page.reload()
    assert page.locator("#progress").text_content() == "5 of 5 decided"

    reviewed = saved(page)
    assert reviewed.pop("action").tolist() == ["relabel"] * 3 + ["drop"] * 2
    assert reviewed.pop("hash").nunique() == 5
    assert reviewed.equals(pd.read_csv("found.csv", dtype=str, keep_default_na=False))
    assert f"'{FORMULA}" in reviewed.label.tolist()
    assert knn("clean --dataset data.csv --findings found-reviewed.csv --out new.csv").code == 0
    assert pd.read_csv("new.csv").label[9:12].tolist() == [SCRIPT, FORMULA, "two  words"]
    assert knn("audit --dataset new.csv --id key --scale none --no-plot --json").json["rows"] == []


def test_a_page_that_shows_only_the_surest_says_so_and_saves_them_all(page, knn, monkeypatch):
    monkeypatch.setattr(findings, "ON_PAGE", 10)
    assert (
        knn("audit --dataset mnist --train-rows 500 --test-rows 50 --top 8 --out found").code == 0
    )
    page.goto(Path("found.html").absolute().as_uri())
    assert "only the surest 10 of 32 findings" in page.locator("header").text_content()
    page.wait_for_load_state()
    assert page.locator("img").count() == 50
    page.keyboard.press("ArrowDown")
    page.keyboard.press("d")
    assert saved(page).action.tolist() == ["", "drop", *[""] * 30]


@pytest.mark.parametrize("options", ["", "--test-size 0.3"])
def test_saved_findings_refuse_data_whose_rows_moved_under_the_same_labels(page, knn, options):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=list("pqr"))
    frame = frame.assign(colour=["red", "blue", "green"] * 30, label=["a", "b"] * 45)
    frame.to_csv("data.csv", index=False)
    frame.iloc[np.roll(np.arange(90), 2)].to_csv("moved.csv", index=False)
    assert knn(f"audit --dataset data.csv --top 2 --out found {options}").code == 0
    page.goto(Path("found.html").absolute().as_uri())
    saved(page)
    Path("found.json").unlink()
    run = f"clean --findings found-reviewed.csv --drop outlier --out new.csv {options} --dataset"
    refused = knn(run, "moved.csv")
    assert refused.code == 2 and "has other values" in refused.err
    assert knn(run, "data.csv").code == knn(run, "data.csv", "--ignore", "p").code == 0
