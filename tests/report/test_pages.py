"""The report and the gallery, as a reader meets them: in headless Chromium."""

import dataclasses
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

import mtsm
from mtsm.errors import ImageError
from mtsm.inference.caption import Attention
from mtsm.report.curves import colour
from tests.helpers import call, encoded, tiny_model

MARKUP = "<img src=x onerror=document.title=1>\"'&amp;{{7*7}}$x^$"


def visit(browser, path, width=1200):
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(Path(path).absolute().as_uri())
    WebDriverWait(browser, 20, 0.01).until_not(lambda _: find(browser, "[aria-busy=true]"))
    assert not browser.get_log("browser")  # No error, and nothing that the policy had to refuse.
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    assert browser.execute_script("return [...document.images].every((one) => one.naturalWidth)")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width


def find(parent, selector):
    return parent.find_elements("css selector", selector)


def texts(parent, selector):
    return [element.text for element in find(parent, selector)]


@pytest.fixture(scope="module")
def report(trained_run, colours, extractor, tmp_path_factory):
    """A trained run beside an untrained one, whose name is markup, on captions with markup."""
    folder = tmp_path_factory.mktemp("report")
    mtsm.save(mtsm.ImageCaptioner(extractor, tiny_model()), folder / MARKUP)
    marked = [dataclasses.replace(one, captions=(*one.captions, MARKUP)) for one in colours.take(9)]
    dataset = dataclasses.replace(colours, examples=tuple(marked))
    return mtsm.write_report([trained_run, folder / MARKUP], folder / "r.html", dataset), dataset


def test_markup_stays_text_even_where_no_browser_can_check(report):
    gallery = mtsm.write_gallery([(MARKUP, ImageError(MARKUP))], "gallery.html")
    for page in report[0].read_text(), gallery.read_text():
        assert "&lt;img src=x" in page
        assert "<img src=x" not in page


@pytest.mark.parametrize("width", [1200, 360])
def test_the_report_has_curves_intervals_and_galleries(browser, report, width):
    visit(browser, report[0], width)
    assert texts(browser, "figcaption")[:3] == [
        "Training loss",
        "Validation loss",
        "Validation CIDEr",
    ]
    assert len(find(browser, "figure svg")) == 8
    assert texts(browser, ".runs b")[1].endswith(MARKUP)
    assert texts(browser, ".references li").count(MARKUP) == 9
    assert sorted(texts(browser, ".name")) == [one.name for one in report[1]]
    assert len(find(browser, "img")) == 9
    assert "model.width 24 16" in texts(browser, "tr")


def test_the_reports_figures_are_those_of_evaluate(browser, report, trained_run, monkeypatch):
    visit(browser, report[0])
    monkeypatch.setenv("PATH", "")
    runs = trained_run, report[0].with_name(MARKUP)
    first, second = (mtsm.evaluate(mtsm.load(run), report[1]) for run in runs)
    difference = mtsm.compare(second, first)["CIDEr"]
    cells = [f"{first['CIDEr']:.1f}", f"{second['CIDEr']:.1f}\n{difference}"]
    assert texts(browser, "#scores td")[:2] == cells
    assert texts(browser, ".clear")[0] == str(difference)
    best, others, worst = (
        [first.per_image[name]["CIDEr"] for name in texts(browser, f"#{group} .name")]
        for group in ("best", "random", "worst")
    )
    assert min(best) >= max(others) >= min(others) >= max(worst)
    assert max(best) > min(worst)
    card = find(browser, ".card")[0]
    (name,) = texts(card, ".name")
    assert texts(card, ".caption") == [first.captions[name], second.captions[name]]


def test_pointing_at_a_word_lights_its_regions(browser):
    boxes = np.array([[0, 0, 0.5, 1], [0.5, 0, 1, 0.5]])
    regions = mtsm.Regions(boxes, ["cat", MARKUP], np.ones(2), np.zeros((2, 0)))
    attention = Attention(("left", f" {MARKUP}"), np.array([[1, 0], [0.25, 0.75]]))
    white = encoded(Image.new("RGB", (200, 200), "white"))
    caption = mtsm.Caption(f"left {MARKUP}", -1, regions, attention=attention, image=white)
    results = [(f"{MARKUP}\udcff", caption), ("bad", ImageError(MARKUP))]
    visit(browser, mtsm.write_gallery(results, "gallery.html"))
    assert texts(browser, ".caption, .error") == [caption.text, MARKUP]
    assert texts(browser, ".name") == [f"{MARKUP}\ufffd", "bad"]

    def brightness():
        shot = Image.open(io.BytesIO(find(browser, ".photo")[0].screenshot_as_png)).convert("L")
        return [shot.getpixel(place) / 255 for place in ((50, 70), (150, 70), (150, 150))]

    assert brightness() == pytest.approx([1, 1, 1], abs=0.02)
    ActionChains(browser).move_to_element(find(browser, ".word")[0]).perform()
    assert brightness() == pytest.approx([1, 0.2, 0.2], abs=0.02)
    ActionChains(browser).move_to_element(find(browser, "h1")[0]).perform()
    assert brightness() == pytest.approx([1, 1, 1], abs=0.02)
    ActionChains(browser).send_keys(Keys.TAB, Keys.TAB).perform()
    assert brightness() == pytest.approx([0.2 + 0.8 / 3, 1, 0.2], abs=0.02)
    assert texts(browser, "output") == [f"{MARKUP} 75%, cat 25%"]
    assert not browser.get_log("browser")


def test_a_word_lights_the_box_that_it_attended_to(browser):
    boxes = np.array([[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])
    regions = mtsm.Regions(boxes, ["whole image", "cat", "dog"], np.ones(3), np.zeros((3, 0)))
    weights = np.array([[0.5, 0.1, 0.4], [0.1, 0.6, 0.3], [0.9, 0.05, 0.05]])
    attention = Attention(("dog", " cat", " outside"), weights)
    caption = mtsm.Caption("dog cat outside", -1, regions, attention=attention)
    visit(browser, mtsm.write_gallery([("a.png", caption)], "gallery.html"))

    def bright_after_pointing_at(element):
        ActionChains(browser).move_to_element(element).perform()
        return [x.text for x in find(browser, ".box") if x.value_of_css_property("opacity") == "1"]

    assert list(map(bright_after_pointing_at, find(browser, ".word"))) == [["dog"], ["cat"], []]
    assert bright_after_pointing_at(find(browser, "h1")[0]) == ["cat", "dog"]


def test_caption_writes_a_gallery_past_a_bad_image(browser, trained_run, colours):
    shutil.copy(colours[0].path, f"{MARKUP}.png")
    call("caption", f"{MARKUP}.png", "none.jpg", "--model", trained_run, "--html=g.html", status=1)
    visit(browser, "g.html", width=360)
    assert texts(browser, ".word")[:3] == ["a", "red", "wall"]
    assert texts(browser, ".name") == [f"{MARKUP}.png", "none.jpg"]
    assert texts(browser, ".error") == ["none.jpg does not exist."]
    assert len(find(browser, ".box")) == 2


def test_grid_cells_are_named_for_their_place_in_the_picture(browser):
    boxes = np.array([[0, 0, 1, 1], [1, 1, 2, 2], [7, 3, 8, 4], [4, 4, 5, 5]]) / 8
    regions = mtsm.Regions(boxes, ["grid cell"] * 4, np.ones(4), np.zeros((4, 0)))
    attention = Attention(("dog",), np.array([[0.25, 0.25, 0.3, 0.2]]))
    caption = mtsm.Caption("dog", -1, regions, attention=attention)
    visit(browser, mtsm.write_gallery([("a.png", caption)], "gallery.html"))
    ActionChains(browser).move_to_element(find(browser, ".word")[0]).perform()
    assert texts(browser, "output") == ["top left 50%, right 30%, centre 20%"]


def test_equal_curves_do_not_hide_each_other(browser, trained_run):
    visit(browser, mtsm.write_report([trained_run] * 3, "report.html"))
    shot = np.asarray(Image.open(io.BytesIO(find(browser, "svg")[0].screenshot_as_png)), int)
    for run in range(3):
        distances = np.abs(shot[..., :3] - ImageColor.getrgb(colour(run))).sum(-1)
        assert (distances < 60).sum() > 30
