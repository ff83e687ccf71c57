"""ICC profiles written from their specification, and colour conversion by its equations."""

import struct

import numpy as np

# Each row is X, Y or Z of the red, green and blue primaries, in D50.
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
PROPHOTO = np.array([[0.7977, 0.1352, 0.0313], [0.2880, 0.7119, 0.0001], [0, 0, 0.8249]])
P3 = np.array([[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]])


def _fixed(*values):
    return struct.pack(f">{len(values)}i", *(round(65536 * x) for x in values))


def gamma(value):
    return b"curv\0\0\0\0" + struct.pack(">IH2x", 1, round(256 * value))


def table(value):
    points = (np.linspace(0, 1, 1024) ** value * 65535).round().astype(">u2")
    return b"curv\0\0\0\0" + struct.pack(">I", 1024) + points.tobytes()


SRGB_CURVE = b"para\0\0\0\0\0\3\0\0" + _fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)


def _profile(kind, space, connection, tags):
    white = _fixed(0.9642, 1, 0.8249)
    tags = tags | {b"wtpt": b"XYZ \0\0\0\0" + white}
    offset, rows = 132 + 12 * len(tags), b""
    for name, data in tags.items():
        rows, offset = rows + name + struct.pack(">II", offset, len(data)), offset + len(data)
    header = struct.pack(">I4xI", offset, 0x02100000) + kind + space + connection + bytes(12)
    header = (header + b"acsp" + bytes(28) + white).ljust(128, b"\0")
    return header + struct.pack(">I", len(tags)) + rows + b"".join(tags.values())


def rgb_profile(matrix, curve):
    pairs = zip((b"r", b"g", b"b"), matrix.T, strict=True)
    tags = {name + b"XYZ": b"XYZ \0\0\0\0" + _fixed(*column) for name, column in pairs}
    return _profile(
        b"mntr", b"RGB ", b"XYZ ", tags | {x + b"TRC": curve for x in (b"r", b"g", b"b")}
    )


def grey_profile(curve):
    return _profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": curve})


def cmyk_profile():
    """A printer whose black ink alone leaves a mark."""
    ramp, identity = bytes(range(256)), _fixed(1, 0, 0, 0, 1, 0, 0, 0, 1)
    grid = bytes([255, 128, 128, 0, 128, 128]) * 8
    lut = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + grid + ramp * 3
    return _profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": lut})


def in_srgb(pixels, matrix, exponent):
    x = ((pixels / 255) ** exponent @ (np.linalg.inv(SRGB) @ matrix).T).clip(0, 1)
    return 255 * np.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)
