"""The review page, as a reviewer works through it: in headless Chromium."""

import shutil
import time
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys

import mtsm
from mtsm.errors import ImageError
from mtsm.inference.caption import Candidate
from mtsm.outputs import review
from mtsm.outputs.review import write_review
from tests.helpers import call
from tests.report.test_pages import MARKUP, find, texts, visit

EDITS = [
    f"</script></textarea>{MARKUP}",
    'A "red" wall, 3 m;\nsee b.png',
    "=1+1 一只狗 كلب",
    "'-5 degrees",
]


def checked(text, match):
    candidates = Candidate(text, -1), Candidate(f"{text} </script> again", -2)
    return mtsm.Caption(text, -1, None, candidates, match=match, review=match < 0.1)


def press(browser, key, modifier=None):
    actions = ActionChains(browser)
    actions = (
        actions.key_down(modifier).send_keys(key).key_up(modifier)
        if modifier
        else actions.send_keys(key)
    )
    actions.perform()


def values(browser):
    return [box.get_property("value") for box in find(browser, "textarea")]


def saved_table(browser, folder):
    options = {"behavior": "allow", "downloadPath": str(folder.absolute())}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", options)
    press(browser, "s", Keys.CONTROL)
    deadline = time.monotonic() + 20
    while not (folder / "reviewed.csv").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    return folder / "reviewed.csv"


@pytest.mark.slow
def test_edits_survive_a_reload_and_train_from_wherever_they_are_saved(
    browser, colours, trained_run
):
    Path("my photos").mkdir()
    names = [shutil.copy(one.path, f"my photos/é, {one.name}") for one in colours.take(8)]
    results = [(name, checked(f"Wall {i}", (7 - i) / 50)) for i, name in enumerate(names)]
    write_review([*results, ("bad.png", ImageError(MARKUP))], Path("review.html"))
    visit(browser, "review.html")
    assert texts(browser, ".name") == names[::-1]
    assert texts(browser, ".doubt") == ["Doubtful"] * 5 + [""] * 3

    for text in EDITS:
        press(browser, "a", Keys.CONTROL)
        browser.execute_cdp_cmd("Input.insertText", {"text": text})
        press(browser, Keys.DOWN, Keys.ALT)
    press(browser, Keys.ENTER)
    press(browser, "1", Keys.ALT)
    find(find(browser, ".row")[6], "button")[0].click()
    find(find(browser, ".row")[6], "button")[1].click()  # Back to the model's own.
    expected = [*EDITS, "Wall 3", "Wall 2 </script> again"]
    visit(browser, "review.html", 360)
    assert values(browser) == [*expected, "Wall 1", "Wall 0"]
    assert texts(browser, "#count") == ["6 of 8 done, 0 doubtful left"]

    table = saved_table(browser, Path("Downloads"))
    assert """\"'=1+1""" in table.read_text()
    found = {one.path: one.captions for one in mtsm.load_dataset(table)}
    paths = (Path(name).absolute() for name in names[::-1])
    assert found == {path: (text,) for path, text in zip(paths, expected, strict=False)}
    call("train", table, "--from", trained_run, "--out", "run", "--epochs", 1, "--no-report")
    assert "degrees" in mtsm.load("run").model.vocabulary.words


def test_a_large_page_shows_fifty_rows_and_the_keyboard_crosses_pages(
    browser, colours, monkeypatch
):
    picture = review.thumbnail_url(colours[0].path)
    monkeypatch.setattr(review, "thumbnail_url", lambda *_: picture)
    write_review([(f"{i}.png", checked(f"Wall {i}", i)) for i in range(5000)], Path("large.html"))
    visit(browser, "large.html")
    assert len(find(browser, "img")) == 50
    find(browser, "textarea")[-1].click()
    press(browser, Keys.ENTER)
    assert browser.switch_to.active_element.get_property("value") == values(browser)[0] == "Wall 50"
    assert texts(browser, "#pages") == ["100"]
