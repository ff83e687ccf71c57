"""Captions a second through `model.fit`, on generated data of COCO's shape.

python scripts/benchmark_fit.py [--preset mtsm] [--precision mixed_bfloat16]

A batch is 32 images with 3 to 17 regions and five captions each; the vocabulary has 10,000 words.
"""

import argparse
import statistics
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import mtsm
from mtsm.text.vocabulary import END_ID, START_ID, UNKNOWN_ID

IMAGES, CAPTIONS, WORDS = 32, 5, 10_000
WARM_UP_STEPS = 2


def make_batch(random: np.random.Generator) -> dict[str, np.ndarray]:
    regions = random.integers(3, 18, IMAGES)
    # COCO's captions have at least 8 words, 10.5 on average, and a long tail.
    lengths = 8 + random.negative_binomial(2, 2 / 4.5, (IMAGES, CAPTIONS, 1))
    places = np.arange(lengths.max() + 2)
    words = random.integers(UNKNOWN_ID + 1, WORDS, (IMAGES, CAPTIONS, len(places)))
    token_ids = np.select(
        [places == 0, places <= lengths, places == lengths + 1], [START_ID, words, END_ID]
    )
    corners = np.sort(random.random((IMAGES, regions.max(), 2, 2), np.float32), axis=2)
    return {
        "features": random.random((IMAGES, regions.max(), 2048), np.float32),
        "boxes": corners.reshape(IMAGES, -1, 4),
        "region_mask": np.arange(regions.max()) < regions[:, None],
        "token_ids": token_ids.astype(np.int32),
    }


def step_seconds(preset: str, precision: str, steps: int) -> list[float]:
    random = np.random.default_rng(0)
    batches = [make_batch(random) for _ in range(WARM_UP_STEPS + steps)]
    signature = {
        name: tf.TensorSpec((None, None, 2048) if name == "features" else [None] * x.ndim, x.dtype)
        for name, x in batches[0].items()
    } | {"boxes": tf.TensorSpec((None, None, 4))}
    data = tf.data.Dataset.from_generator(lambda: iter(batches), output_signature=signature)
    vocabulary = mtsm.Vocabulary(f"word{index}" for index in range(WORDS))
    model = mtsm.Captioner.from_preset(preset, vocabulary, dtype=precision)
    model.compile(optimizer=keras.optimizers.Adam(1e-5))
    ends: list[float] = []

    def note_time(batch: int, logs: Any) -> None:
        ends.append(time.perf_counter())

    clock = keras.callbacks.LambdaCallback(on_train_batch_end=note_time)
    model.fit(data, steps_per_epoch=len(batches), callbacks=[clock], shuffle=False, verbose=0)
    return list(np.diff(ends)[-steps:])


def matmul_gflops(size: int = 2048) -> float:
    """The machine's own rate, by which figures from different machines can be compared."""
    matrix, seconds = tf.random.normal((size, size)), []
    for _ in range(9):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].numpy()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / statistics.median(seconds) / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="mtsm")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--steps", type=int, default=15)
    arguments = parser.parse_args()
    rates = [IMAGES * CAPTIONS / seconds for seconds in step_seconds(**vars(arguments))]
    print(
        f"{statistics.median(rates):.0f} captions a second "
        f"(median of {len(rates)} steps, {min(rates):.0f} to {max(rates):.0f})"
    )
    print(f"{matmul_gflops():.0f} GFLOP/s in float32 matrix multiplication")
