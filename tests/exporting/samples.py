"""Image files of every kind, good and bad."""

import struct
import zlib

import numpy as np
from PIL import Image, PngImagePlugin

from tests import profiles
from tests.helpers import COLOURS, encoded, noise_image, png_of_16_bits

_RANDOM = np.random.default_rng(0)
RGBA = Image.fromarray(_RANDOM.integers(0, 256, (21, 35, 4), "uint8"))
RGB = RGBA.convert("RGB")
OTHER = RGB.rotate(180)
WALLS = [
    encoded(Image.fromarray(noise_image(seed, 30 + seed, colour=colour)))
    for seed, colour in enumerate(COLOURS.values())
]
# For each EXIF orientation, how a camera would have stored the upright image.
_T = Image.Transpose
STORED = {
    2: _T.FLIP_LEFT_RIGHT,
    3: _T.ROTATE_180,
    4: _T.FLIP_TOP_BOTTOM,
    5: _T.TRANSPOSE,
    6: _T.ROTATE_90,
    7: _T.TRANSVERSE,
    8: _T.ROTATE_270,
}


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags.endian = endian
    tags.update({0x010F: "maker", 0x0112: orientation})
    return tags.tobytes()


def oriented(image, orientation, kind, **options):
    stored = image.transpose(STORED[orientation]) if orientation > 1 else image
    return encoded(stored, kind, exif=exif(orientation, "<>"[orientation % 2]), **options)


def _png_text(key, text, **options):
    info = PngImagePlugin.PngInfo()
    info.add_text(key, text, **options)
    return encoded(RGB, pnginfo=info)


def _bmp(depth, masks=(), top_down=False, compression=None):
    stride = (7 * depth + 31) // 32 * 4
    palette = _RANDOM.bytes(4 << depth) if depth <= 8 else b""
    extra = struct.pack(f"<{len(masks)}I", *masks)
    size = 56 if len(masks) == 4 else 40
    fields = size, 7, -5 if top_down else 5, 1, depth, compression or (3 if masks else 0)
    header = struct.pack("<IiiHHI20x", *fields) + extra + palette
    start = 14 + len(header)
    return b"BM" + struct.pack("<I4xI", 0, start) + header + _RANDOM.bytes(5 * stride) + b"\0\0"


def _deep(bits, channels):
    values = np.random.default_rng(bits).integers(0, 2**bits, (9, 7, channels))
    if channels % 2 == 0:
        values[..., -1], values[0, 0] = 50_000, [65_535] * (channels - 1) + [0]
    return values


def _inset_gif(**options):
    data = encoded(RGB.quantize(16), "GIF", optimize=False, **options)
    frame = data.index(b",\0\0\0\0" + struct.pack("<HH", *RGB.size))
    canvas, corner = struct.pack("<HH", 40, 30), struct.pack("<HH", 2, 3)
    return data[:6] + canvas + data[10 : frame + 1] + corner + data[frame + 5 :]


def _with_segment(data, marker, payload):
    return data[:2] + marker + struct.pack(">H", len(payload) + 2) + payload + data[2:]


_JPEG, _GREY_16 = encoded(RGB, "JPEG"), _RANDOM.integers(0, 2**16, (9, 7), "uint16")
_PROFILE = f"\nexif\n{len(exif(6)):8}\n{exif(6).hex()[:40]}\n{exif(6).hex()[40:]}\n"
_XMP = b'<rdf:Description tiff:Orientation="8"/>'
_FRAMES = {"save_all": True, "append_images": [OTHER] * 2}
_CMYK = encoded(Image.frombytes("CMYK", RGBA.size, RGBA.tobytes()), "JPEG")
_PALETTE_BMP, _ANIMATION = _bmp(8), encoded(RGB, "WEBP", **_FRAMES)
_LARGE = Image.fromarray(_RANDOM.integers(0, 256, (600, 600), "uint8"))

_LOGO = Image.new("RGBA", (8, 8))
_LOGO.paste("white", (2, 2, 6, 6))
_PROFILES = {
    "gamma": profiles.rgb_profile(profiles.PROPHOTO, profiles.gamma(1.8)),
    "table": profiles.rgb_profile(profiles.SRGB, profiles.table(1.4)),
    "parameters": profiles.rgb_profile(profiles.P3, profiles.SRGB_CURVE),
}
_SOFT = Image.fromarray(noise_image(0))

GOOD = {
    **{
        f"{kind} with a profile of {name}": encoded(_SOFT, kind, icc_profile=profile)
        for kind in ("JPEG", "PNG", "WEBP")
        for name, profile in _PROFILES.items()
    },
    "png with a profile of grey": encoded(
        _SOFT.convert("L"), icc_profile=profiles.grey_profile(profiles.gamma(1))
    ),
    "png in srgb": encoded(
        RGB, icc_profile=profiles.rgb_profile(profiles.SRGB, profiles.SRGB_CURVE)
    ),
    "png white logo": encoded(_LOGO),
    "jpeg padded with zeros": _JPEG + bytes(4096),
    "jpeg": _JPEG,
    "jpeg progressive": encoded(RGB, "JPEG", progressive=True, subsampling=0),
    "jpeg grey": encoded(RGB.convert("L"), "JPEG"),
    "jpeg cmyk": _CMYK,
    "jpeg cmyk, not marked as Adobe's": _CMYK.replace(b"Adobe", b"Other"),
    "jpeg xmp": encoded(RGB, "JPEG", xmp=_XMP),
    "jpeg with a turned thumbnail": _with_segment(_JPEG, b"\xff\xe5", oriented(RGB, 6, "JPEG")),
    "jpeg with fill bytes": _JPEG[:2] + b"\xff\xff" + _JPEG[2:] + b"trailer",
    "jpeg with damaged exif": _with_segment(_JPEG, b"\xff\xe1", b"Exif\0\0MM\0*\0\0\0\x08\0"),
    **{f"png {mode}": encoded(RGBA.convert(mode)) for mode in ("RGBA", "RGB", "LA", "L", "1")},
    "png 4-bit palette": encoded(RGB.quantize(16)),
    "png palette with alpha": encoded(RGBA.quantize(16)),
    "png colour key": encoded(RGB, transparency=RGB.getpixel((1, 1))),
    "png 16-bit": encoded(Image.fromarray(_GREY_16)),
    "png 16-bit key": encoded(Image.fromarray(_GREY_16), transparency=int(_GREY_16[1, 1])),
    **{
        f"png {bits} bits of 16, {channels} channels": png_of_16_bits(_deep(bits, channels))
        for bits, channels in [(10, 1), (12, 2), (12, 3), (14, 4), (16, 3)]
    },
    "png animated": encoded(RGB, **_FRAMES),
    "png raw profile": _png_text("Raw profile type exif", _PROFILE),
    "png packed profile": _png_text("Raw profile type exif", _PROFILE, zip=True),
    "png one pixel": encoded(RGB.resize((1, 1))),
    "gif": encoded(RGB, "GIF", interlace=False, comment="words" * 100),
    "gif of many blocks": encoded(_LARGE, "GIF"),
    "gif transparent": encoded(RGB.quantize(16), "GIF", transparency=3),
    "gif animated": encoded(RGB, "GIF", loop=0, duration=50, **_FRAMES),
    "gif inset": _inset_gif(),
    "gif inset transparent": _inset_gif(transparency=3),
    **{f"bmp {mode}": encoded(RGBA.convert(mode), "BMP") for mode in ("RGBA", "RGB", "L", "1")},
    **{f"bmp {depth}-bit": _bmp(depth) for depth in (4, 8, 16)},
    "bmp 565": _bmp(16, (0xF800, 0x07E0, 0x001F)),
    "bmp alpha": _bmp(32, (0xFF0000, 0xFF00, 0xFF, 0xFF000000)),
    "bmp that points at its palette": _PALETTE_BMP[:10] + b"\x36\0\0\0" + _PALETTE_BMP[14:],
    "bmp top down": _bmp(24, top_down=True),
    "webp": encoded(RGB, "WEBP"),
    "webp lossless": encoded(RGB, "WEBP", lossless=True),
    "webp alpha": encoded(RGBA, "WEBP"),
    "webp lossless alpha": encoded(RGBA, "WEBP", lossless=True),
    "webp animated": encoded(RGBA, "WEBP", **_FRAMES),
    "webp animated opaque": _ANIMATION[:20] + b"\x02" + _ANIMATION[21:],
    "webp xmp": encoded(RGB, "WEBP", xmp=_XMP),
}


def claiming(kind, width, height):
    """A small file whose header claims that size."""
    data = bytearray(GOOD[kind])
    if kind == "jpeg":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, height, width)
    elif kind == "png RGB":
        struct.pack_into(">II", data, 16, width, height)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif kind == "gif":  # The frame's size, not the canvas's.
        struct.pack_into("<HH", data, data.index(b",\0\0\0\0") + 5, width, height)
    elif kind == "bmp RGB":
        struct.pack_into("<ii", data, 18, width, -height)
    elif kind == "webp":
        struct.pack_into("<HH", data, 26, width, height)
    elif kind == "webp lossless":
        struct.pack_into("<I", data, 21, width - 1 + ((height - 1) << 14))
    else:
        data[24:30] = (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
    return bytes(data)


KINDS = ("jpeg", "png RGB", "gif", "bmp RGB", "webp", "webp lossless", "webp animated")
RLE_BMP = _bmp(8, compression=1)
BAD = [
    (_JPEG[:-200] + bytes(4096), "damaged"),
    (b"", "is empty"),
    (b"BMW is a word", "is not JPEG"),
    (encoded(RGB, "TIFF"), "is not JPEG"),
    (RLE_BMP, "BMP image cannot be decoded"),
    (claiming("png RGB", 70_000, 1), "too large: 70000 x 1 pixels"),
    (claiming("png RGB", 2**32 - 1, 2**32 - 1), "too large"),
    *((claiming(kind, 16_000, 9_000), "too large: 16000 x 9000 pixels") for kind in KINDS),
    *((GOOD[kind][: len(GOOD[kind]) * 3 // 4], "cut off") for kind in KINDS[:-1]),
]
