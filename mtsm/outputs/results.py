"""The COCO results file of `mtsm evaluate`, under a name that no other result has."""

import contextlib
import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mtsm.datasets.dataset import ImageId
from mtsm.utils.user_files import replace_file


def write_results(path: Path, captions: Mapping[ImageId, str]) -> None:
    """Write `[{"image_id", "caption"}]`."""
    replace_file(path, _text(captions).encode())


def is_results_file(path: Path) -> bool:
    """Say whether the file is just as `write_results` writes one. References have its shape too."""
    with contextlib.suppress(ValueError, TypeError, LookupError, RecursionError):
        text = path.read_text("utf-8")
        return text == _text({one["image_id"]: one["caption"] for one in json.loads(text)})
    return False


def results_name(dataset: str, split: str, options: Mapping[str, Any]) -> str:
    """Return a file's stem, which shows each option that was given."""
    parts = [dataset, split]
    for name, value in sorted(options.items()):
        if value is not None:
            is_plain = re.fullmatch(r"[\w.-]{1,20}", text := str(value), re.ASCII)
            text = text if is_plain else hashlib.sha256(ascii(text).encode()).hexdigest()[:8]
            parts.append(text if name == "precision" else f"{name}={text}")
    return "-".join(parts)


def unused_path(path: Path, captions: Mapping[ImageId, str]) -> Path:
    """Return the path, or a numbered one if it holds other captions."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    paths, data = itertools.chain([path], numbered), _text(captions).encode()
    return next(one for one in paths if not one.exists() or one.read_bytes() == data)


def _text(captions: Mapping[ImageId, str]) -> str:
    entries = [{"image_id": key, "caption": text} for key, text in captions.items()]
    return json.dumps(entries, indent=2) + "\n"
