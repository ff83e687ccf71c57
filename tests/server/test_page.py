"""The server's page, in headless Chromium."""

import types
from pathlib import Path

import pytest
from selenium.webdriver import Keys

import mtsm
from mtsm.server import guards
from tests.helpers import call
from tests.outputs.photos import photo
from tests.outputs.test_review import saved_table, smallest_target, values
from tests.report.conftest import browser, in_empty_folder  # noqa: F401
from tests.report.test_pages import find, texts

TRANSFER = """
const data = (name) => {
  const found = new DataTransfer();
  found.items.add(new File([new Uint8Array(arguments[0])], "image.png", {lastModified: name}));
  return found;
};
document.dispatchEvent(new ClipboardEvent("paste", {clipboardData: data(1)}));
document.dispatchEvent(new DragEvent("drop", {dataTransfer: data(2)}));
"""
SENTENCE, DETAILED = "<script>44</script> sentence", "<script>44</script> detailed"


@pytest.fixture
def page(fake, browser):  # noqa: F811
    """At a phone's width."""
    size = {"width": 360, "height": 720, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def load():
        browser.get(fake.url)
        fake.until(lambda: not find(browser, "[aria-busy=true]"))

    def add(*paths):
        find(browser, "#photos")[0].send_keys("\n".join(str(x.absolute()) for x in paths))

    def click(selector, index=0):
        find(browser, selector)[index].send_keys(Keys.ENTER)

    def settled():
        fake.until(lambda: not find(browser, "#cancel")[0].is_displayed())
        return texts(browser, ".progress")

    load()
    return types.SimpleNamespace(browser=browser, load=load, add=add, click=click, settled=settled)


def test_photos_get_captions_that_stay_text_and_every_format_has_a_preview(fake, page):
    page.add(photo("<b>.heic"), photo("b.tif"))
    page.browser.execute_script(TRANSFER, list(photo("c.png").read_bytes()))
    assert page.settled() == [""] * 4
    assert values(page.browser) == [SENTENCE] * 4
    assert texts(page.browser, ".name") == ["image (2).png", "image.png", "<b>.heic", "b.tif"]
    assert texts(page.browser, ".words u")[0] == "<script>44</script>"
    assert texts(page.browser, ".keywords button")[:4] == ["mallard", "duck", "bird", "animal"]
    assert len(find(page.browser, "script")) == 1
    fake.until(lambda: {x.get_property("naturalWidth") for x in find(page.browser, "img")} == {44})
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert smallest_target(page.browser) >= 44
    page.browser.save_screenshot("page.png")


def test_corrections_outlast_a_reload_and_make_the_review_pages_table(page):
    page.add(photo("a.png"), photo("b.png", 1))
    page.settled()
    find(page.browser, "textarea")[1].send_keys(Keys.END, " corrected")
    page.load()
    assert values(page.browser) == [SENTENCE, corrected := f"{SENTENCE} corrected"]
    table = saved_table(page.browser, Path())
    assert mtsm.load_dataset(table).captions == [corrected]
    call("apply", table, "--sidecars")
    assert Path("b.txt").read_text().strip() == corrected


@pytest.mark.parametrize("fake", ["secret"], indirect=True)
def test_a_missing_or_wrong_key_is_named_and_its_box_appears(page):
    page.browser.execute_script("document.getElementById('key').parentElement.hidden = true")
    Path("large.png").write_bytes(photo("a.png").read_bytes().ljust(20_000_000))
    page.add(Path("large.png"))
    assert page.settled() == ["The server needs its key. Type it above."]
    (box,) = find(page.browser, "#key")
    for key in "wrong", "ключ":
        box.send_keys(Keys.CONTROL + "a" + Keys.NULL, key, Keys.TAB)
        assert page.settled() == ["The server does not accept this key."]
    box.send_keys(Keys.CONTROL + "a" + Keys.NULL, " secret", Keys.TAB)
    assert (page.settled(), values(page.browser)) == ([""], [SENTENCE])


def test_only_a_server_that_is_down_cannot_be_reached(fake, page, monkeypatch):
    page.add(gone := photo("gone.png"))
    page.settled()
    gone.unlink()
    page.click(".again")
    assert "is up, but this file could not be sent" in page.settled()[0]
    monkeypatch.setattr(guards, "_require_local", lambda _: 1 / 0)  # A 500 that is no JSON.
    page.add(photo("a.png"))
    assert "answered with the status 500" in page.settled()[0]
    fake.server.should_exit = True
    fake.until(lambda: not fake.server.servers[0].is_serving())
    page.click(".again")
    assert page.settled()[0] == "The server cannot be reached."


def test_rows_can_be_cancelled_retried_and_removed(fake, page):
    fake.runtime.gate.clear()
    Path("bad.png").write_text("No image.")
    page.add(Path("bad.png"), *(photo(f"{number}.png") for number in range(6)))
    fake.until(lambda: fake.runtime.batches)
    page.click("#cancel")
    assert page.settled()[1:] == ["Cancelled."] * 6
    fake.until(lambda: not len(fake.queue))
    fake.runtime.gate.set()
    page.click("#retry")
    assert page.settled() == ["The image is not an image in a known format.", *[""] * 6]
    assert [x.is_displayed() for x in find(page.browser, ".copy")[:2]] == [False, True]
    red, plain = (x.value_of_css_property("color") for x in find(page.browser, ".progress")[:2])
    assert red == "rgba(179, 38, 30, 1)" != plain

    page.click(".remove")
    fake.until(lambda: len(find(page.browser, ".row")) == 6)
    find(page.browser, "textarea")[0].send_keys("!")
    page.click("#clear")
    page.browser.switch_to.alert.dismiss()
    page.load()
    assert texts(page.browser, ".name") == [f"{number}.png" for number in range(6)]


def test_rows_of_another_style_are_marked_and_an_edited_one_can_take_the_new_caption(page):
    page.add(photo("a.png"), photo("b.png"))
    page.settled()
    find(page.browser, "textarea")[0].send_keys(Keys.END, "!")
    find(page.browser, "#style")[0].send_keys("D")
    assert texts(page.browser, ".row small") == ["One sentence, not the chosen style"] * 2
    page.click("#restyle")
    assert "Your text is kept" in page.settled()[0]
    assert values(page.browser) == [f"{SENTENCE}!", DETAILED]
    assert texts(page.browser, ".row small") == ["Detailed"] * 2
    page.click(".others button")
    assert values(page.browser) == [DETAILED] * 2
