"""Karpathy's JSON: `images`, each with its `split` and `sentences`."""

from pathlib import Path
from typing import Any

from mtsm.datasets.dataset import Record
from mtsm.datasets.formats.json_files import field
from mtsm.datasets.formats.unusable_captions import is_flagged, warn_of_flagged
from mtsm.datasets.reading import without_blanks
from mtsm.datasets.splits.assignment import canonical_split
from mtsm.errors import DatasetError


def matches(document: Any) -> bool:
    """Say whether the first image has sentences."""
    images = document.get("images") if isinstance(document, dict) else None
    return isinstance(images, list) and any(
        isinstance(image, dict) and "sentences" in image for image in images[:1]
    )


def read(document: Any, path: Path) -> list[Record]:
    """Return a record for each entry of `images`."""
    flagged: list[str] = []
    images = enumerate(document["images"])
    records = [_record(image, f"{path}, images[{i}]", flagged) for i, image in images]
    warn_of_flagged(flagged)
    return records


def _record(image: Any, where: str, flagged: list[str]) -> Record:
    name = field(image, "filename", (str,), where)
    if image.get("filepath"):
        name = f"{field(image, 'filepath', (str,), where)}/{name}"
    split = None
    if "split" in image:
        split = canonical_split(field(image, "split", (str,), where))
        if split is None:
            raise DatasetError(
                f"{where} has the split {image['split']!r}. Use train, restval, val or test."
            )
    # `imgid` is only a row number; `cocoid` is what COCO's own tools expect.
    image_id = field(image, "cocoid", (int, str), where) if "cocoid" in image else name
    sentences = field(image, "sentences", (list,), where)
    kept = [s for s in sentences if not (isinstance(s, dict) and is_flagged(s.items()))]
    flagged += [where] * (len(sentences) - len(kept))
    return Record(name, image_id, split, without_blanks([_text(s, where) for s in kept]))


def _text(sentence: Any, where: str) -> str:
    if isinstance(sentence, dict) and "raw" not in sentence and "tokens" in sentence:
        return " ".join(map(str, field(sentence, "tokens", (list,), where)))
    return str(field(sentence, "raw", (str,), f"{where}, a sentence"))
