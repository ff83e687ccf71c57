"""Photos and tables as cameras, apps and people leave them."""

import csv
from pathlib import Path

import numpy as np
import pillow_heif
import tifffile
from PIL import Image

from tests.helpers import noise_image


def table(rows, columns=("image", "caption", "keywords")):
    with Path("table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([columns, *rows])
    return "table.csv"


def rows_of(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def edit_table(name, **by_stem):
    """Change the cells of each image's row, as in `a={"caption": "A wall."}`."""
    rows = [row | by_stem.get(Path(row["image"]).stem, {}) for row in rows_of(name)]
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)


def photo(name, seed=0, described=None, taken=None, **options):
    pillow_heif.register_heif_opener()
    (exif := Image.Exif()).update({271: "Maker", 315: "An artist"})
    exif.update({270: described} if described else {})
    exif.get_ifd(0x8769).update({36867: taken} if taken else {})
    Image.fromarray(noise_image(seed)).save(name, exif=exif, **options)
    return Path(name)


def raw_file(name, taken=None):
    """A DNG of a red wall, which the camera was turned for."""
    mosaic = np.tile(np.uint16([[40_000, 3000], [3000, 3000]]), (32, 48))
    tags = [(50706, "B", 4, (1, 4, 0, 0)), (33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    tags += [(274, "H", 1, 6), (50728, "2I", 3, (1, 1) * 3)]
    tags += [(36867, "s", 0, taken)] if taken else []
    tifffile.imwrite(name, mosaic, photometric=32803, extratags=tags, metadata=None)
    return Path(name)
