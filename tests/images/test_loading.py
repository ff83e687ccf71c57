import io
import os

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from mtsm.errors import ImageError
from mtsm.images.finding import walk_images
from mtsm.images.loading import image_key, load_image
from mtsm.utils.iteration import chunked
from tests import profiles
from tests.helpers import encoded, noise_image, png_of_16_bits, png_of_size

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


def logo(colour):
    image = Image.new("RGBA", (8, 8))
    image.paste(colour, (2, 2, 6, 6))
    return encoded(image)


def test_a_white_logo_gets_a_background_that_shows_it():
    assert load_image(logo("white"))[3, [0, 3], 0].tolist() == [96, 255]
    assert load_image(logo("navy"))[3, [0, 3], 0].tolist() == [255, 0]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_a_colour_profile_is_applied(kind):
    profile = profiles.rgb_profile(profiles.PROPHOTO, profiles.gamma(1.8))
    found = load_image(encoded(Image.fromarray(PIXELS), kind, icc_profile=profile, lossless=True))
    np.testing.assert_allclose(found, profiles.in_srgb(PIXELS, profiles.PROPHOTO, 1.8), atol=2)


def test_grey_and_cmyk_profiles_are_applied_and_srgb_changes_nothing():
    grey = encoded(
        Image.new("L", (2, 2), 128), icc_profile=profiles.grey_profile(profiles.gamma(1))
    )
    np.testing.assert_allclose(load_image(grey), 188, atol=1)
    inks = encoded(
        Image.new("CMYK", (8, 8), (200, 0, 0, 128)), "JPEG", icc_profile=profiles.cmyk_profile()
    )
    np.testing.assert_allclose(load_image(inks), 119, atol=2)
    plain = profiles.rgb_profile(profiles.SRGB, profiles.SRGB_CURVE)
    assert (load_image(encoded(Image.fromarray(PIXELS), icc_profile=plain)) == PIXELS).all()


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_planar_and_inverted_16_bit_tiffs_look_as_in_a_viewer(options):
    deep = PIXELS.astype("uint16") * 256
    planes = tiff(deep.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options)
    assert (load_image(planes) == PIXELS).all()
    inverted = tiff(65535 - deep[..., 0], photometric="miniswhite", **options)
    assert (load_image(inverted) == PIXELS[..., :1]).all()


def test_a_jpeg_may_be_padded_with_zeros_but_not_cut_off_by_them():
    data = encoded(Image.fromarray(PIXELS), "JPEG")
    assert (load_image(data + bytes(4096)) == load_image(data)).all()
    with pytest.raises(ImageError, match="is cut off"):
        load_image(data[:-200] + bytes(4096))


def test_pillows_limits_are_left_as_they_were(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert load_image(encoded(Image.fromarray(PIXELS))).shape == PIXELS.shape
    assert (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK) == (100, 2**20)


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


def test_walking_finds_a_photo_by_its_bytes_and_under_any_name(tmp_path):
    names = ["-photo", "a\nb.dat", os.fsdecode(b"caf\xe9.png")]
    for name in names:
        (tmp_path / name).write_bytes(encoded(Image.fromarray(PIXELS)))
    (tmp_path / "raw.nef").write_bytes(encoded(Image.fromarray(PIXELS), "TIFF"))
    os.mkfifo(tmp_path / "pipe")
    assert [path.name for path in walk_images(tmp_path)] == names
    assert all(load_image(path).size for path in walk_images(tmp_path))


def heic(pixels, orientation=1):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(buffer, exif=exif.tobytes(), quality=95)
    return buffer.getvalue()


HALVES = np.repeat(np.repeat(np.uint8([[[200, 40, 40], [40, 40, 200]]]), 64, 0), 64, 1)
IMAGE = Image.fromarray(HALVES)
LATER = {"save_all": True, "append_images": [Image.new("RGB", IMAGE.size)]}


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: heic(HALVES), id="HEIC"),
        pytest.param(lambda: heic(np.rot90(HALVES).copy(), 6), id="HEIC held upright"),
        pytest.param(lambda: encoded(IMAGE.convert("CMYK"), "JPEG"), id="CMYK"),
        pytest.param(lambda: encoded(IMAGE.convert("CMYK"), "TIFF"), id="CMYK TIFF"),
        pytest.param(lambda: encoded(IMAGE.quantize()), id="palette"),
        pytest.param(lambda: encoded(IMAGE, icc_profile=bytes(2**21)), id="large metadata"),
        pytest.param(lambda: encoded(IMAGE, "JPEG", exif=b"Exif\0\0II*\0\xff"), id="bad EXIF"),
        *(
            pytest.param(lambda kind=kind: encoded(IMAGE, kind, **LATER), id=f"frames of {kind}")
            for kind in ("GIF", "WEBP", "PNG", "TIFF", "MPO", "AVIF")
        ),
    ],
)
def test_an_ordinary_file_gives_its_picture(make):
    assert np.abs(load_image(make()) - HALVES.astype(int)).mean() < 5


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_a_float_tiff_is_scaled_by_its_range(white):
    data = encoded(Image.fromarray(white * np.float32([[0, 0.2, 1.02]])), "TIFF")
    assert load_image(data)[0, :, 0].tolist() == [0, 51, 255]


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("brightest", [40, 255])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bits_look_as_in_a_viewer_however_dark_and_with_a_hot_pixel(brightest, channels):
    dark = PIXELS[..., :channels] // 4
    dark[0, 0] = brightest
    deep = dark.astype("uint16") * 257
    opaque = np.dstack([deep, np.full(deep.shape[:2], 65535, "uint16")])
    tiffs = [tiff(deep.squeeze(), **x) for x in ({}, {"byteorder": ">"}, {"compression": "zlib"})]
    for source in deep, png_of_16_bits(deep), png_of_16_bits(opaque), *tiffs:
        assert (load_image(source) == dark).all()


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [(0, 0.01, "f"), (0, 10, "f"), (0, 4095, "f"), (-1, 1, "f"), (-1000, 3000, "h"), (0, 1e6, "i")],
)
def test_any_other_range_is_stretched(black, white, dtype):
    values = np.array([[black, black + (white - black) / 5, white]], dtype)
    assert load_image(tiff(values))[0, :, 0].tolist() == [0, 51, 255]


def test_gaps_in_a_float_image_do_not_set_its_range():
    values = np.float32([[np.nan, -3.4e38, np.inf, 2, 10]])
    assert load_image(tiff(values))[0, :, 0].tolist() == [0, 0, 0, 51, 255]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("width", [25_001, 60_000])
def test_the_limit_is_250_megapixels(width):
    with pytest.raises(ImageError, match="limit of 250 megapixels"):
        load_image(png_of_size(width, 10_000))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_phones_200_megapixels_are_read():
    assert load_image(png_of_size(16_320, 12_240)).shape == (12_240, 16_320, 3)


def test_large_images_are_held_a_few_at_a_time():
    sizes = [1] * 5 + [2 * 10**8] * 3
    assert [len(group) for group in chunked(sizes, 4, int)] == [4, 3, 1]


def test_all_the_sample_formats_load(sample_data):
    shapes = {path.name: load_image(path).shape for path in walk_images(sample_data / "images")}
    assert {shape[2] for shape in shapes.values()} == {3}
    assert len({shape for name, shape in shapes.items() if name.startswith("Landscape")}) == 1
