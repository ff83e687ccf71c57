import io
import pickle

import numpy as np
import pytest
from PIL import Image

import mtsm
from mtsm.errors import ImageError
from mtsm.images.drawing import draw_attention, draw_boxes
from tests.helpers import encoded, noise_image, tiny_model

GREY = Image.new("RGB", (200, 100), (200, 200, 200))


def test_a_place_is_as_bright_as_the_weights_of_its_boxes():
    boxes = np.array([[0, 0, 1, 1], [0, 0, 0.5, 1], [0.25, 0, 0.75, 0.5]])
    lit = draw_attention(GREY, boxes, [0.6, 0.1, 0.3])
    places = {"both": (75, 25), "second": (125, 25), "first": (25, 75), "neither": (175, 75)}
    levels = [lit.getpixel(place)[0] for place in places.values()]
    assert levels == pytest.approx([200, 160, 80, 40], abs=1)
    assert draw_attention(GREY, boxes[:1], [1]) == GREY.copy()


def test_a_box_is_drawn_where_it_lies():
    changed = np.asarray(draw_boxes(GREY, np.array([[0.25, 0.2, 0.75, 0.9]]), ["é"])) != 200
    rows, columns = np.nonzero(changed.any(axis=-1))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (50, 20, 150, 90)


def test_a_caption_shows_its_own_image_in_a_notebook(extractor, tmp_path):
    red, path = noise_image(0, colour=(220, 30, 30)), tmp_path / "red.png"
    path.write_bytes(encoded(Image.fromarray(red)))
    captioner = mtsm.ImageCaptioner(extractor, tiny_model())
    captions = captioner.caption([path, red, path.read_bytes()], attention=True, max_length=7)
    for caption in pickle.loads(pickle.dumps(captions)):
        pixels = np.asarray(Image.open(io.BytesIO(caption._repr_png_())))
        assert np.median(pixels[20:300, 20:400], axis=(0, 1)) == pytest.approx((220, 30, 30), abs=9)
    assert captions[0].picture().width > captioner.caption(path)[0].picture().width

    path.unlink()
    assert captions[0]._repr_png_() is None
    with pytest.raises(ImageError, match="Pass the image"):
        mtsm.Caption("text", 0, captions[0].regions).picture()


def test_regions_draw_the_detectors_boxes_at_the_images_own_size():
    boxes = np.array([[0, 0, 1, 1], [0.5, 0.25, 0.75, 0.75]])
    regions = mtsm.Regions(boxes, ["whole image", "dog"], np.ones(2), np.zeros((2, 0)))
    drawn = np.asarray(regions.picture(np.zeros((800, 1200, 3), "uint8"))).any(axis=-1)
    assert drawn.shape == (800, 1200)
    rows, columns = np.nonzero(drawn)
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (600, 200, 900, 600)
    assert drawn[215:225, 615:660].all()  # The label.
    assert not drawn[300:590, 610:890].any()
