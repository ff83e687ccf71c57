"""The rewards beside pycocoevalcap's, on SCST batches from a data set's training captions.

python benchmarks/reward.py flickr8k/ [--images 10] [--samples 5]

A sample is one of the image's captions with a third of its words replaced. pycocoevalcap is given
its text ready made, and takes its document frequencies from the batch, which is its cheapest use.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

import mtsm
from mtsm.text.vocabulary import END_ID, UNKNOWN_ID

BATCHES = 30
THEIRS: dict[str, Callable[..., Any]] = {
    "cider": Cider().compute_score,
    "bleu4": functools.partial(Bleu(4).compute_score, verbose=0),
    "rouge": Rouge().compute_score,
}


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def text(token_ids: Any) -> str:
    return " ".join(str(token) for token in token_ids if token)


def main(dataset: Path, images: int, samples: int) -> None:
    train = mtsm.load_dataset(dataset).split("train").filter(lambda example: example.captions)
    vocabulary = mtsm.Vocabulary.build(train.captions, min_count=1)
    random, batches = np.random.default_rng(0), []
    for _ in range(BATCHES):
        owners = random.choice(len(train), images, replace=False).repeat(samples)
        references = [vocabulary.encode_references(train[int(index)].captions) for index in owners]
        drawn = [own[random.integers(len(own))] for own in references]
        token_ids = np.array([[*ids, *[0] * (max(map(len, drawn)) - len(ids))] for ids in drawn])
        is_replaced = (token_ids > END_ID) & (random.random(token_ids.shape) < 1 / 3)
        token_ids[is_replaced] = random.integers(UNKNOWN_ID + 1, len(vocabulary), is_replaced.sum())
        truths = {row: list(map(text, own)) for row, own in enumerate(references)}
        guesses = {row: [text(ids)] for row, ids in enumerate(token_ids)}
        batches.append(((token_ids, owners), (truths, guesses)))

    for name, theirs in THEIRS.items():
        ours = mtsm.make_reward(name, train, vocabulary)
        times = [(seconds(ours, *ids), seconds(theirs, *texts)) for ids, texts in batches]
        fast, slow = (1000 * statistics.median(column) for column in zip(*times, strict=True))
        print(f"{name}: {fast:.2f} ms against {slow:.1f} ms, {slow / fast:.0f} times as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--samples", type=int, default=5)
    main(**vars(parser.parse_args()))
