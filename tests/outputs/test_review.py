"""The review page, as a reviewer works through it: in headless Chromium."""

import dataclasses
import shutil
import time
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys

import mtsm
from mtsm.errors import ImageError
from mtsm.inference.caption import Candidate
from mtsm.outputs import caption_pages
from mtsm.outputs.review import ReviewPage
from mtsm.outputs.writer import JobOptions
from tests.helpers import call
from tests.outputs.second_reader import description, keywords, needs_tools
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


def write_review(results, path):
    page = ReviewPage(path, JobOptions(check=True))
    for name, result in results:
        page.add(name, result)
    page.finish()


def send(browser, key, code, **flags):
    """A key as another keyboard, or another browser, reports it. Say whether the page took it."""
    script = "return !document.activeElement.dispatchEvent(new KeyboardEvent(...arguments))"
    event = {"key": key, "code": code, "bubbles": True, "cancelable": True}
    return browser.execute_script(script, "keydown", event | flags)


@pytest.fixture
def page(browser, colours):
    """Three photos, whose captions are Wall 0 to Wall 2."""
    names = [shutil.copy(colours[i].path, f"{i}.png") for i in range(3)]
    results = [(name, checked(f"Wall {i}", i / 50)) for i, name in enumerate(names)]
    write_review(results, Path("review.html"))
    visit(browser, "review.html")
    browser.execute_script("localStorage.clear()")
    visit(browser, "review.html")
    return results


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
def test_edits_survive_a_reload_and_train_from_the_pages_folder(browser, colours, trained_run):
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
    find(find(browser, ".row")[6], ".others button")[0].click()
    find(find(browser, ".row")[6], ".others button")[1].click()  # Back to the model's own.
    expected = [*EDITS, "Wall 3", "Wall 2 </script> again"]
    visit(browser, "review.html", 360)
    assert values(browser) == [*expected, "Wall 1", "Wall 0"]
    assert texts(browser, "#count") == ["6 of 8 done, 0 doubtful left"]

    table = saved_table(browser, Path())
    assert """\"'=1+1""" in table.read_text()
    found = {one.path.absolute(): one.captions for one in mtsm.load_dataset(table)}
    paths = (Path(name).absolute() for name in names[::-1])
    assert found == {path: (text,) for path, text in zip(paths, expected, strict=False)}
    call("train", table, "--from", trained_run, "--out", "run", "--epochs", 1, "--no-report")
    assert "degrees" in mtsm.load("run").model.vocabulary.words


def test_a_large_page_shows_fifty_rows_and_the_keyboard_crosses_pages(
    browser, colours, monkeypatch
):
    picture = caption_pages.thumbnail_url(colours[0].path)
    monkeypatch.setattr(caption_pages, "thumbnail_url", lambda *_: picture)
    write_review([(f"{i}.png", checked(f"Wall {i}", i)) for i in range(5000)], Path("large.html"))
    visit(browser, "large.html")
    assert len(find(browser, ".row img")) == 50
    find(browser, "textarea")[-1].click()
    press(browser, Keys.ENTER)
    assert browser.switch_to.active_element.get_property("value") == values(browser)[0] == "Wall 50"
    assert texts(browser, "#pages") == ["100"]


def test_a_candidate_can_be_undone_and_a_macs_option_key_types(browser, page):
    press(browser, Keys.END)
    press(browser, " mine")
    find(browser, ".others button")[0].click()
    assert values(browser)[0] == "Wall 0 </script> again"
    press(browser, "z", Keys.CONTROL)
    assert values(browser)[0] == "Wall 0 mine"
    assert not send(browser, "€", "Digit2", altKey=True)
    assert values(browser)[0] == "Wall 0 mine"


def test_a_stray_space_a_held_enter_and_the_end_of_a_composition_approve_nothing(browser, page):
    press(browser, " ")
    send(browser, "Enter", "Enter", repeat=True)
    send(browser, "Enter", "Enter", keyCode=229)
    assert texts(browser, "#count") == ["0 of 3 done, 3 doubtful left"]
    send(browser, "Enter", "Enter")
    assert texts(browser, "#count") == ["1 of 3 done, 2 doubtful left"]


def test_an_edit_stays_with_its_photo_and_not_with_its_path(browser, page, colours):
    for _ in page[:2]:
        press(browser, Keys.END)
        press(browser, "!" + Keys.ENTER)
    shutil.copy(colours[5].path, "0.png")
    write_review(page[:1], Path("review.html"))
    visit(browser, "review.html")
    assert values(browser) == ["Wall 0", "Wall 1!", "Wall 2"]


def test_every_reload_has_the_edit_from_before_it(browser, page):
    """A page that used its storage too early lost about one in ten."""
    for count in range(1, 21):
        press(browser, Keys.END + "!")
        visit(browser, "review.html")
        assert values(browser)[0] == "Wall 0" + "!" * count


def test_an_edit_from_before_photos_had_hashes_is_taken_over(browser, page):
    key, edit = f"mtsm-review:{Path('1.png').absolute()}", '{"text": "Mine", "isRight": false}'
    browser.execute_script("localStorage.setItem(...arguments)", key, edit)
    visit(browser, "review.html")
    assert values(browser) == ["Wall 0", "Mine", "Wall 2"]


def test_each_row_says_what_is_saved_and_can_be_reset(browser, page):
    press(browser, Keys.ENTER)
    press(browser, Keys.END)
    press(browser, "!")
    assert texts(browser, ".state") == [
        "Not saved yet. The table will have the model's text.",
        "Not saved yet. The table will have your text.",
        "Not in the table. Ticking adds the text above.",
    ]
    assert texts(browser, "#pending") == ["2 not saved"]
    assert mtsm.load_dataset(saved_table(browser, Path())).captions == ["Wall 0", "Wall 1!"]
    visit(browser, "review.html")
    assert browser.switch_to.active_element.get_property("value") == "Wall 1!"
    assert texts(browser, "#pending, .state")[:3] == [
        "",
        "Saved with the model's text.",
        "Saved with your text.",
    ]
    find(browser, ".reset")[1].click()
    assert values(browser)[1] == "Wall 1"
    assert texts(browser, ".state")[1] == "Will leave the table when you save."


def test_shortcuts_work_in_any_layout_and_outside_a_caption(browser, page):
    find(browser, "h1")[0].click()
    press(browser, Keys.ENTER)
    assert browser.switch_to.active_element.get_property("value") == "Wall 1"
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "deny"})
    keys = [
        ("S", "KeyS"),
        ("ы", "KeyS"),
        ("s", "Semicolon"),
        ("o", "KeyS"),
    ]  # The last two: Dvorak.
    assert [send(browser, *key, ctrlKey=True) for key in keys] == [True, True, True, False]


def smallest_target(browser):
    script = """return [...document.querySelectorAll("button, input, select, textarea, summary")]
        .filter((x) => x.checkVisibility()).flatMap((x) => [x.offsetWidth, x.offsetHeight])"""
    return min(browser.execute_script(script))


def test_a_finger_hits_every_control_on_a_phone(browser, page):
    tagged = dataclasses.replace(page[0][1], keywords=["ox"])
    many = [(shutil.copy("0.png", f"more-{i}.png"), tagged) for i in range(48)]
    write_review([*many, ("bad.png", ImageError("Bad."))], Path("review.html"))
    visit(browser, "review.html", 360)
    assert find(browser, "#next")[0].is_displayed()
    assert smallest_target(browser) >= 44


def test_undo_takes_back_an_approval_and_shows_the_row_that_it_changes(browser, page):
    def is_on_screen(row):
        return browser.execute_script("return arguments[0].getBoundingClientRect().top", row) >= 0

    visit(browser, "review.html", 360)
    press(browser, Keys.END + "!" + Keys.ENTER * 2)
    assert texts(browser, "#count") == ["2 of 3 done, 1 doubtful left"]
    press(browser, "z", Keys.CONTROL)
    assert [tick.is_selected() for tick in find(browser, ".row input")] == [True, False, False]
    assert browser.switch_to.active_element.get_property("value") == "Wall 1"
    press(browser, "z", Keys.CONTROL)
    press(browser, Keys.DOWN * 2, Keys.ALT)
    assert not is_on_screen(first := find(browser, "textarea")[0])
    press(browser, "z", Keys.CONTROL)
    assert (values(browser)[0], browser.switch_to.active_element) == ("Wall 0", first)
    assert is_on_screen(first)


def test_applying_the_table_in_a_copy_of_the_folder_leaves_the_originals_alone(
    browser, page, tmp_path_factory
):
    press(browser, Keys.END + "!")
    table, copy = saved_table(browser, Path()), tmp_path_factory.mktemp("elsewhere") / "copy"
    shutil.copytree(".", copy)
    call("apply", copy / table.name, "--sidecars")
    assert ((copy / "0.txt").read_text().strip(), Path("0.txt").exists()) == ("Wall 0!", False)

    (copy / "old.csv").write_text(f"image,caption,reviewed\n{Path('1.png').absolute()},A,edited\n")
    assert "has 1.png too" in call("apply", copy / "old.csv", "--sidecars", status=2).stderr
    assert not Path("1.txt").exists()


@needs_tools
def test_a_click_removes_a_keyword_for_good_and_approves_no_caption(browser, library):
    call("caption", "in", "--keywords", "--xmp")
    results = [
        (
            f"in/{stem}.png",
            dataclasses.replace(checked("A cup", 0), keywords=keywords(Path(f"in/{stem}.png.xmp"))),
        )
        for stem in "ab"
    ]
    write_review(results, Path("review.html"))
    write_review([("in/c.png", checked("A cup", 1))], Path("review.html"))
    visit(browser, "review.html")
    browser.execute_script("localStorage.clear()")
    find(browser, ".keywords button")[0].click()
    find(browser, ".row input")[1].click()
    visit(browser, "review.html")
    assert texts(browser, "[aria-pressed=true]") == ["cup"]
    call("apply", table := saved_table(browser, Path()), "--xmp")
    assert mtsm.load_dataset(table).captions == ["A cup"]
    assert description(Path("in/a.png.xmp")).startswith("Café")
    call("caption", "in", "--keywords", "--xmp", "--overwrite")
    assert ["cup" in keywords(Path(f"in/{stem}.png.xmp")) for stem in "ab"] == [False, True]


def test_a_photo_can_be_enlarged(browser, page):
    find(browser, ".enlarge")[1].click()
    (image,) = find(browser, "#enlarged img")
    assert image.get_property("currentSrc") == Path("1.png").absolute().as_uri()
    assert image.size["width"] > 1000
    press(browser, Keys.ESCAPE)
    assert not image.is_displayed()
