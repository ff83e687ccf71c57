"""Train `general`, in the form in which the package ships it.

python scripts/train_general.py flickr8k/ coco/

It is one epoch of `mtsm-lm` on COCO's training split and an eighth of Flickr8k's, and then one of
SCST with a quarter of those COCO images. A tenth of Flickr8k's validation split validates both.
Run it again to resume.
"""

import dataclasses
import functools
import re

from shipping import Stage, train_and_ship

import mtsm


def as_sentence(caption: str) -> str:
    """Return a caption as it would be printed, since the model copies its captions' style.

    Flickr8k's are tokenised, as in "a dog 's ball , red .", and some of COCO's are all in capitals
    or lack a capital or a full stop.
    """
    text = " ".join((caption.lower() if caption.isupper() else caption).split())
    text = re.sub(r'" (.+?) "', r'"\1"', text).replace("( ", "(")
    text = re.sub(r" ([.,;:!?)]|'s\b|n't\b)", r"\1", text).rstrip(",;:")
    return text[:1].upper() + text[1:] + ("" if re.search(r'[.!?]"?$', text) else ".")


def sample(flickr8k: mtsm.Dataset, coco: mtsm.Dataset, coco_stride: int = 1) -> mtsm.Dataset:
    # With a stride, since neighbouring names are often one photographer's.
    training, validation = flickr8k.split("train").examples, flickr8k.split("val").examples
    examples = (
        dataclasses.replace(example, captions=tuple(map(as_sentence, example.captions)))
        for example in (
            *coco.split("train").examples[::coco_stride],
            *training[::8],
            *validation[::10],
        )
    )
    return dataclasses.replace(flickr8k, examples=tuple(examples))


SETTINGS = mtsm.get_preset("mtsm-lm").override({"train.epochs": 1})
# A stage of its own, so that `--from general` does not inherit SCST.
SCST = {"train.epochs": 0, "scst.epochs": 1, "scst.learning_rate": 1e-4, "scst.temperature": 0.7}
STAGES = [
    Stage(SETTINGS, sample),
    Stage(SETTINGS.override(SCST), functools.partial(sample, coco_stride=4)),
]

if __name__ == "__main__":
    train_and_ship(__doc__, STAGES, run="general", name="general", in_16_bits=True)
