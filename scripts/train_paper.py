"""Train `paper`, in the form in which the package ships it.

python scripts/train_paper.py flickr8k/ coco/

It is `mtsm-small` with the paper's crops of 224 pixels, on both training splits, with cross-entropy
and then SCST. Run it again to resume.
"""

from shipping import Stage, both_training_splits, train_and_ship

import mtsm

SETTINGS = mtsm.get_preset("mtsm-small").override(
    {"features.crop_size": 224, "scst.epochs": 4, "decode.length_penalty": 0.5}
)

if __name__ == "__main__":
    stages = [Stage(SETTINGS, both_training_splits)]
    train_and_ship(__doc__, SETTINGS, stages, run="paper", name="paper", in_16_bits=True)
