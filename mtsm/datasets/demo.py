"""The demo data set: photographs in scikit-image's wheel, with model-labelled captions."""

import importlib.resources
import importlib.util
import json
from pathlib import Path

from mtsm.datasets.dataset import Dataset, Example
from mtsm.errors import DatasetError

# With so few captions, words rarely repeat, and training needs more epochs of smaller batches.
DEMO_SETTINGS = {
    "text.min_count": 1,
    "train.epochs": 20,
    "train.batch_size": 2,
    "train.learning_rate": 2e-3,
    "train.patience": None,
}


def demo_dataset() -> Dataset:
    """Return the demo set. Validation holds out one caption of each photograph, not photographs.

    Example:

    ```python
    list(mtsm.demo_dataset().splits)  # ["train", "val"]
    ```
    """
    spec = importlib.util.find_spec("skimage")
    if spec is None or spec.origin is None:
        raise DatasetError(
            "With no data set, training uses scikit-image's photographs. Name a data set, or "
            "install the `demo` extra: pip install scikit-image"
        )
    folder = Path(spec.origin).parent / "data"
    text = (importlib.resources.files("mtsm.datasets") / "demo_captions.json").read_text("utf-8")
    examples = [
        Example(name, name, split, tuple(chosen), folder / name)
        for name, captions in sorted(json.loads(text)["captions"].items())
        for split, chosen in (("train", captions[:-1]), ("val", captions[-1:]))
    ]
    return Dataset(tuple(examples), "demo", Path("demo"))
