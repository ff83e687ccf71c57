"""Train `pretrained`, in the form in which the package ships it.

python scripts/train_pretrained.py flickr8k/ coco/

It is `mtsm-best` on both training splits. Run it again to resume.
"""

from shipping import Stage, both_training_splits, train_and_ship

import mtsm

if __name__ == "__main__":
    settings = mtsm.get_preset("mtsm-best")
    stages = [Stage(settings, both_training_splits)]
    train_and_ship(__doc__, settings, stages, run="flickr8k-and-coco", name="pretrained")
