"""The TSV files of Anderson et al.: one line per image, with float32 arrays in base64."""

import base64
import functools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mtsm.features.importing.entry import Arrays, Entry

_COLUMNS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")


def matches(path: Path) -> bool:
    """Say whether the name is like `val.tsv`, or `train.tsv.0` for one part of a large file."""
    return bool(re.search(r"\.tsv(\.\d+)?$", path.name.lower()))


def read(path: Path) -> Iterator[Entry]:
    """Yield each line, holding one in memory."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            fields = line.strip().split(b"\t")
            image_id = fields[0].decode("utf-8-sig", errors="replace")
            if line.strip() and image_id != _COLUMNS[0]:
                yield Entry(image_id, f"{path}, line {number}", functools.partial(_parse, fields))


def _parse(fields: list[bytes]) -> Arrays:
    if len(fields) != len(_COLUMNS):
        raise ValueError(f"it has {len(fields)} columns, and not {', '.join(_COLUMNS)}")
    width, height, count = map(int, fields[1:4])
    # Python 3 versions of the original script wrote b'…'.
    texts = (text[2:-1] if text.startswith(b"b'") else text for text in fields[4:])
    boxes, features = (
        np.frombuffer(base64.b64decode(text, validate=True), "<f4") for text in texts
    )
    return Arrays(features.reshape(count, -1), boxes.reshape(count, -1), (width, height))
