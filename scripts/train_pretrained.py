"""Train `pretrained`, in the form in which the package ships it.

python scripts/train_pretrained.py flickr8k/ coco/

It is `mtsm-best` on both training splits. Flickr8k's validation split chooses the epoch, which
leaves COCO's for a score. Run it again to resume.
"""

import dataclasses

from shipping import Sources, Stage, train_and_ship

import mtsm


def joined(sources: Sources, _: mtsm.Settings) -> mtsm.Dataset:
    flickr8k, coco = sources.flickr8k, sources.coco
    examples = *flickr8k.split("train"), *coco.split("train"), *flickr8k.split("val")
    return dataclasses.replace(flickr8k, examples=examples)


if __name__ == "__main__":
    settings = mtsm.get_preset("mtsm-best")
    stages = [Stage(settings, joined)]
    train_and_ship(__doc__, settings, stages, run="flickr8k-and-coco", name="pretrained")
