"""What both sides are given, and how they are timed. It needs NumPy alone."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Batch = dict[str, np.ndarray]

WORDS, CAPTIONS, FEATURE_WIDTH = 10_000, 5, 2048
TRAINING_IMAGES, DECODING_IMAGES = 32, 10
BEAMS, SAMPLES, LENGTH = 5, 5, 16
REGIONS = {"3-17": (3, 17), "50": (50, 50)}
PAD_ID, START_ID, END_ID, FIRST_WORD = 0, 1, 2, 4
WARM_UP_RUNS = 2
MATRIX_SIZE = 2048


def make_batches(runs: int, images: int, regions: str) -> list[Batch]:
    """Return a batch for each run, the warm-up included. No two are alike."""
    random = np.random.default_rng(0)
    return [_make_batch(random, images, *REGIONS[regions]) for _ in range(WARM_UP_RUNS + runs)]


class Clock:
    """Times runs. Before each it calls `wait`, which lets another process take its turn."""

    def __init__(self, wait: Callable[[], object] = object) -> None:
        self.wait = wait
        self.seconds: list[float] = []

    def start(self, *_: Any, **__: Any) -> None:
        self.wait()
        self._started = time.perf_counter()

    def stop(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self._started)

    def each(self, work: Callable[[Any], object], inputs: Iterable[Any]) -> None:
        """Time `work` on each input."""
        for one in inputs:
            self.start()
            work(one)
            self.stop()


def training_gflop(batch: Batch, width: int = 512, inner: int = 2048, layers: int = 6) -> float:
    """Count a training step's dense products on real regions and tokens, without attention's."""
    regions, tokens = batch["region_mask"].sum(), np.count_nonzero(batch["token_ids"][..., 1:])
    block = 6 * width**2 + 2 * width * inner  # Cross-attention's keys count with the encoder.
    weights = layers * block * (regions + tokens) + width * (FIRST_WORD + WORDS) * tokens
    # The stem's input needs no gradient, so it has two products where the others have three.
    return float(2 * (3 * weights + 2 * FEATURE_WIDTH * width * regions) / 1e9)


def _make_batch(random: np.random.Generator, images: int, fewest: int, most: int) -> Batch:
    regions = random.integers(fewest, most + 1, images)
    # COCO's captions have at least 8 words, 10.5 on average, and a long tail.
    lengths = 8 + random.negative_binomial(2, 2 / 4.5, (images, CAPTIONS, 1))
    positions = np.arange(lengths.max() + 2)
    words = FIRST_WORD + random.integers(WORDS, size=(images, CAPTIONS, len(positions)))
    token_ids = np.select(
        [positions == 0, positions <= lengths, positions == lengths + 1], [START_ID, words, END_ID]
    )
    corners = np.sort(random.random((images, regions.max(), 2, 2), np.float32), axis=2)
    features = random.random((images, regions.max(), FEATURE_WIDTH), np.float32)
    return {
        "features": features.astype(np.float16).astype(np.float32),  # As a store rounds them.
        "boxes": corners.reshape(images, -1, 4),
        "region_mask": np.arange(regions.max()) < regions[:, None],
        "token_ids": token_ids.astype(np.int32),
    }
