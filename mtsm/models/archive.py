"""Reading a `.keras` file as data. Keras's own loader builds whatever class the file names."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

from mtsm.models.captioner import Captioner

_PARTS = ("vocabulary", "settings", "decoding")


def read_member(path: Path, name: str) -> Any:
    """Return the value of a JSON file in the archive. Any damage gives a ValueError."""
    # A failure to read must not pass for damage, so it comes first.
    data = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(data) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} fails its checksum")
            return json.loads(archive.read(name))
    except MemoryError:
        raise
    except Exception as error:  # zipfile has a type for each damaged field.
        raise ValueError(str(error)) from None


def read_config(path: Path) -> dict[str, Any]:
    """Return what `Captioner.from_config` needs, and nothing else that the file holds."""
    document = read_member(path, "config.json")
    if document["class_name"] != Captioner.__name__:
        raise ValueError("it is not an mtsm Captioner")
    return {name: document["config"][name] for name in _PARTS}


def read_captioner(path: Path) -> Captioner:
    """Return the model in float32, without an optimiser."""
    model = Captioner.from_config(read_config(path) | {"dtype": "float32"})
    model.load_weights(path)
    return model
