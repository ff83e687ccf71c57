import numpy as np
import pytest
from PIL import Image

from mtsm.errors import ImageError
from mtsm.images import image_key, load_image, walk_images
from tests.helpers import encoded, noise_image

PIXELS = noise_image(0)


def test_every_kind_of_source_gives_the_same_pixels(tmp_path):
    image, path = Image.fromarray(PIXELS), tmp_path / "wrong suffix.jpg"
    path.write_bytes(encoded(image))
    arrays = PIXELS, PIXELS / 255, PIXELS.astype("int64"), PIXELS.astype("uint16") << 8
    for source in (path, str(path), path.read_bytes(), image, *arrays):
        np.testing.assert_array_equal(load_image(source), PIXELS)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_undone(orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(np.rot90(PIXELS, turns)), exif=exif)
    np.testing.assert_array_equal(load_image(data), PIXELS)


def test_transparency_lies_over_white():
    assert (load_image(encoded(Image.new("RGBA", (2, 2), (9, 9, 9, 0)))) == 255).all()


def test_sixteen_bit_grey_is_scaled_and_not_clipped():
    assert (load_image(encoded(Image.fromarray(np.full((2, 2), 0x4000, "uint16")))) == 0x40).all()


def test_sixteen_bit_grey_keeps_its_transparent_shade():
    image = Image.fromarray(np.array([[0x4000, 0x4001]], "uint16"))
    assert load_image(encoded(image, transparency=0x4001))[0, :, 0].tolist() == [0x40, 255]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"words", "is not an image"),
        (encoded(Image.fromarray(PIXELS), "JPEG")[:-100], "cannot be decoded"),
    ],
    ids=["missing", "empty", "text", "cut off"],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, data, message):
    if data is not None:
        (tmp_path / "bad.jpg").write_bytes(data)
    with pytest.raises(ImageError, match=f"bad.jpg {message}"):
        load_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("array", [np.zeros((3, 8, 8), "uint8"), np.full((8, 8, 3), 200.0)])
def test_an_ambiguous_array_is_refused(array):
    with pytest.raises(ImageError, match="image array"):
        load_image(array)


def test_the_key_follows_the_bytes_and_not_the_name(tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    for path in first, second:
        path.write_bytes(b"same")
    assert image_key(first) == image_key(second)
    second.write_bytes(b"changed")
    assert image_key(first) != image_key(second)


def test_walking_passes_hidden_files_other_files_and_loops(tmp_path):
    for name in ("b.JPG", "a.png", "._a.png", "notes.txt", "in/c.webp", ".hidden/d.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "in" / "loop").symlink_to(tmp_path)
    assert [path.name for path in walk_images(tmp_path)] == ["a.png", "b.JPG", "c.webp"]


def test_all_the_sample_formats_load(sample_data):
    shapes = {path.name: load_image(path).shape for path in walk_images(sample_data / "images")}
    assert {shape[2] for shape in shapes.values()} == {3}
    assert len({shape for name, shape in shapes.items() if name.startswith("Landscape")}) == 1
