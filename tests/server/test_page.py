"""The server's page, in headless Chromium."""

import pytest
from PIL import Image
from selenium.webdriver import Keys

from tests.report.conftest import browser  # noqa: F401

TRANSFER = """
const data = new DataTransfer();
data.items.add(new File([new Uint8Array(arguments[0])], "pasted.png"));
document.dispatchEvent(new ClipboardEvent("paste", {clipboardData: data}));
document.dispatchEvent(new DragEvent("drop", {dataTransfer: data}));
"""


@pytest.mark.parametrize("fake", ["secret"], indirect=True)
def test_photos_get_captions_that_stay_text_at_a_phones_width(fake, browser, tmp_path):  # noqa: F811
    def find(selector):
        return browser.find_elements("css selector", selector)

    def captions():
        return [box.get_property("value") for box in find("textarea")]

    size = {"width": 360, "height": 720, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(fake.url)
    Image.new("RGB", (7, 7), "teal").save(photo := tmp_path / "<b>.png")
    find("#photos")[0].send_keys(str(photo))
    fake.until(lambda: "bearer token" in find(".state")[0].text)
    find("#key")[0].send_keys("secret")
    find(".again")[0].send_keys(Keys.ENTER)
    fake.until(lambda: captions() == ["<script>7</script> sentence"])
    shown = [find(selector)[0].text for selector in (".name", ".words u", ".keywords")]
    assert shown == ["<b>.png", "<script>7</script>", "mallard, duck, bird, animal"]
    assert (len(find("script")), find("img")[0].get_property("naturalWidth")) == (1, 7)

    find("textarea")[0].send_keys(" corrected")
    find("#style")[0].send_keys("D")
    find(".again")[0].send_keys(Keys.ENTER)
    fake.until(lambda: "Your text is kept" in find(".state")[0].text)
    browser.execute_script(TRANSFER, list(photo.read_bytes()))
    expected = [*["<script>7</script> detailed"] * 2, "<script>7</script> sentence corrected"]
    fake.until(lambda: captions() == expected)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    loaded = browser.execute_script(
        "return performance.getEntriesByType('resource').map(x => x.name)"
    )
    assert all(name.startswith(f"{fake.url}/caption") for name in loaded)
    browser.save_screenshot(tmp_path / "page.png")
