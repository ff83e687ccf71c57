"""An export's latency and throughput, then its answers and memory under load.

python benchmarks/serving.py saved_models/mtsm/1 photos/

It runs the model in a session, as TF Serving does, without HTTP. Memory is read from Linux's /proc.
"""

import argparse
import itertools
import os
import random
import statistics
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tensorflow as tf

from mtsm.images.finding import walk_images

Answer = tuple[bytes, bytes, float]  # The caption, the error and the score.
Predict = Callable[[list[bytes]], list[Answer]]

THREADS = 8
ROUNDS = 10


def load(folder: Path) -> Predict:
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
    signature = meta_graph.signature_def["serving_default"]
    fetches = [signature.outputs[name].name for name in ("caption", "error", "score")]

    def predict(images: list[bytes]) -> list[Answer]:
        outputs = session.run(fetches, {signature.inputs["image_bytes"].name: images})
        return list(zip(*outputs, strict=True))

    return predict


def report_latency(predict: Predict, photos: list[bytes]) -> list[Answer]:
    """Time every photo alone and in batches of 8, and return the answers alone."""
    predict(photos[:8])
    answers: dict[int, list[Answer]] = {1: [], 8: []}
    for size, own in answers.items():
        seconds, endless = [], itertools.cycle(photos)
        for _ in range(0, len(photos), size):
            started = time.perf_counter()
            own += predict(list(itertools.islice(endless, size)))
            seconds.append(time.perf_counter() - started)
        print(
            f"Batches of {size}: median {statistics.median(seconds):.3f} s ({min(seconds):.3f} to "
            f"{max(seconds):.3f}), {size / statistics.mean(seconds):.1f} images a second"
        )
    return answers[1]


def bad_images(photo: bytes) -> list[bytes]:
    huge = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 20_000, 20_000)
    return [b"", b"words", photo[: len(photo) // 2], huge]


def under_load(
    predict: Predict, good: dict[bytes, Answer], count: int
) -> Iterator[tuple[int, int, float]]:
    """Yield the images sent so far, the wrong answers among them, and the megabytes in use."""
    bad = {image: predict([image])[0] for image in bad_images(next(iter(good)))}
    expected, chance = good | bad, random.Random(0)

    def count_wrong(images: list[bytes]) -> int:
        return sum(
            answer[:2] != expected[image][:2]
            or bool(answer[1]) != (image in bad)
            or not abs(answer[2] - expected[image][2]) < 1e-3
            for image, answer in zip(images, predict(images), strict=True)
        )

    sent = wrong = 0
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(ROUNDS):
            kinds = chance.choices([good, bad], [2, 1], k=count // ROUNDS)
            images, requests = [chance.choice(list(kind)) for kind in kinds], []
            sent += len(images)
            while images:
                size = chance.randint(1, 4)
                requests.append(images[:size])
                del images[:size]
            wrong += sum(pool.map(count_wrong, requests))
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            yield sent, wrong, pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def main(options: Any) -> bool:
    photos = [path.read_bytes() for path in walk_images(options.photos)]
    if not photos:
        raise SystemExit(f"{options.photos} has no images.")
    predict = load(options.export)
    good, wrong = dict(zip(photos, report_latency(predict, photos), strict=True)), 0
    if options.images:
        for sent, wrong, megabytes in under_load(predict, good, options.images):
            print(f"{sent} images from {THREADS} threads: {wrong} wrong, {megabytes:.0f} MB")
    return not wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="one version's folder")
    parser.add_argument("photos", type=Path, help="a folder of images that the export reads")
    parser.add_argument("--images", type=int, default=1000, help="sent under load; 0 for none")
    raise SystemExit(not main(parser.parse_args()))
