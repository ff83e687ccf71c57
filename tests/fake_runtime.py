"""A runtime with no network."""

import numpy as np

from mtsm.images.loading import load_image
from mtsm.runtimes.runtime import Generated, Hypothesis, Runtime
from mtsm.vision.regions import Regions

REGIONS = Regions(np.float32([[0, 0, 1, 1]]), ["whole image"], np.ones(1), np.ones((1, 2)))


class Counting(Runtime):
    """Captions one image at a time as "Café N". `before` is called with each N first."""

    batch_size, seen, before, truncated = 1, 0, None, False

    def __init__(self, folder):
        pass

    def read(self, source):
        return load_image(source)

    def generate(self, images, request):
        Counting.seen += 1
        if Counting.before:
            Counting.before(Counting.seen)
        return [Generated(REGIONS, [Hypothesis(f"Café {Counting.seen}", -1.5, self.truncated)])]
