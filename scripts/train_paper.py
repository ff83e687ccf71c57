"""Train `paper`, in the form in which the package ships it.

python scripts/train_paper.py flickr8k/ coco/

It is a wider `mtsm-small` with the paper's crops of 224 pixels, on both training splits, with
cross-entropy and then SCST. Run it again to resume.
"""

import dataclasses

from PIL import Image, ImageOps
from shipping import Sources, Stage, both_training_splits, train_and_ship

import mtsm
from mtsm.images.loading import load_image
from mtsm.utils.files import atomic_path

LARGER = {"model.width": 320, "model.inner_width": 640, "model.tie_embeddings": False}
LONGER = {"model.dropout": 0.15, "train.epochs": 11, "train.keep": "last", "scst.epochs": 4}
DECODING = {"decode.length_penalty": 1.0, "decode.no_repeat_ngram": 2}
SETTINGS = mtsm.get_preset("mtsm-small").override(
    {"features.crop_size": 224} | LARGER | LONGER | DECODING
)


def with_coco_mirrored(sources: Sources, settings: mtsm.Settings) -> mtsm.Dataset:
    """COCO's photos are the fewer and the more varied, so each is also shown mirrored."""
    dataset, mirrored = both_training_splits(sources, settings), []
    sources.folder.mkdir(parents=True, exist_ok=True)
    for one in sources.coco.split("train"):
        if not (path := sources.folder / f"mirrored-{one.path.stem}.png").exists():
            with atomic_path(path) as scratch:
                ImageOps.mirror(Image.fromarray(load_image(one.path))).save(scratch, "PNG")
        mirrored.append(mtsm.Example(path.name, path.name, "train", one.captions, path))
    return dataclasses.replace(dataset, examples=(*dataset.examples, *mirrored))


if __name__ == "__main__":
    stages = [Stage(SETTINGS, with_coco_mirrored)]
    train_and_ship(__doc__, SETTINGS, stages, run="paper", name="paper", in_16_bits=True)
