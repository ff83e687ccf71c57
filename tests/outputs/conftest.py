import dataclasses
import json
import re
from pathlib import Path

import pytest
from PIL import Image

import mtsm
from tests.fake_runtime import Counting
from tests.helpers import encoded, write_files
from tests.report.conftest import browser, in_empty_folder  # noqa: F401

PHOTO = encoded(Image.new("RGB", (4, 4)))


class Tagging(mtsm.ImageCaptioner):
    """Its keywords for the caption "Café N" are "cup" and "thing N"."""

    def caption_each(self, images, keywords=False, **options):
        for one in super().caption_each(images, **options):
            if keywords and isinstance(one, mtsm.Caption):
                one = dataclasses.replace(one, keywords=["cup", one.text.replace("Café", "thing")])
            yield one


@pytest.fixture
def library(in_empty_folder, monkeypatch):  # noqa: F811
    """Three photos in `in/`, and a stand-in for the model."""
    captioner = Tagging.on(Counting(None))
    monkeypatch.setattr("mtsm.runs.loading.load_on_demand", lambda *_: captioner)
    monkeypatch.setattr(Counting, "seen", 0)
    write_files(Path("in"), dict.fromkeys(["a.png", "b.png", "c.png"], PHOTO))


def page_captions(path):
    """A gallery's or a review page's captions, by the image's stem."""
    page = Path(path).read_text("utf-8")
    if items := re.search('id="items">(.*?)</script>', page):
        return {Path(one["path"]).stem: one["caption"] for one in json.loads(items[1])}
    pairs = re.findall(r'(?s)dir="auto">([^<]*)</span>.*?<p class="name">([^<]*)', page)
    return {Path(name).stem: text for text, name in pairs}
