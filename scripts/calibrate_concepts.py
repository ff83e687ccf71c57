"""Fit the recogniser's calibration, and store it in the package.

python scripts/calibrate_concepts.py flickr8k/ coco/ objects/

It takes the training splits, and every second kind of objects/, which has ImageNet photos called
ID_NUMBER_LABEL.jpg. studies/concepts.py measures on the rest.
"""

import argparse
import collections
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.optimize
import scipy.special

import mtsm
from mtsm.concepts.nouns import find_nouns, form_of
from mtsm.concepts.recogniser import CALIBRATION, Calibration, Recogniser
from mtsm.concepts.vocabulary import broader_terms, entries, text_embeddings
from mtsm.inference.matching import default_matcher

WRONG_SHARE = 0.2  # Of a caption's nouns, on photos unlike a model's training data.
NEIGHBOURS = 3
# References leave out many a shirt and table, and seldom one of these.
NOTICED = {"animal", "food", "vehicle", "sports equipment", "electronics", "musical instrument"}
FACETS = "things", "people", "places", "activities", "pictures"


def label_of(photo: Path) -> str:
    return photo.stem.split("_", 2)[2]


def halves(objects: Path) -> tuple[list[Path], list[Path]]:
    """Return the photos for choosing settings, and those of the other kinds."""
    photos = sorted(objects.glob("*.jpg"))
    chosen = sorted(set(map(label_of, photos)))[::2]
    return [x for x in photos if label_of(x) in chosen], [
        x for x in photos if label_of(x) not in chosen
    ]


def embeddings_of(photos: Sequence[Path], precision: str) -> np.ndarray:
    examples = tuple(mtsm.Example(str(path), str(path), "val", (), path) for path in photos)
    dataset = mtsm.Dataset(examples, "folder", Path())
    found = default_matcher(precision).stored_embeddings(dataset, True)
    return np.array([found[path] for path in photos])


def labelled(recogniser: Recogniser, photo: Path) -> list[int]:
    """Return the concepts that a photo's label may mean."""
    names = [form_of(x.replace("_", " ")) for x in label_of(photo).split("_with_")[0].split("_or_")]
    forms = [*names, *(name.split()[-1] for name in names)]
    return next((recogniser.senses[form] for form in forms if form in recogniser.senses), [])


def named(recogniser: Recogniser, references: Sequence[str]) -> list[int]:
    forms = (form for text in references for *_, form in find_nouns(text, recogniser.senses))
    return [index for form in forms for index in recogniser.senses[form]]


def truth(recogniser: Recogniser, shown: Sequence[int]) -> np.ndarray:
    """Return 1 for these concepts and their broader terms, NaN for their kinds, and otherwise 0."""
    row = np.zeros(len(recogniser.names))
    for index in shown:
        row[index : recogniser.ends[index]] = np.nan
    row[[term for index in shown for term in (index, *recogniser.broader(index))]] = 1
    return row


def regression(terms: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> list[float]:
    """No kind of evidence may count against a concept. The last term is the constant."""

    def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        logits = centred @ slopes
        errors = weights * (scipy.special.expit(logits) - targets)
        return weights @ (np.logaddexp(0, logits) - targets * logits), errors @ centred

    means = np.append(terms[:, :-1].mean(axis=0), 0)
    centred, bounds = terms - means, [*[(0, None)] * (len(means) - 1), (None, None)]
    slopes = scipy.optimize.minimize(loss, 0 * means, jac=True, bounds=bounds).x
    slopes[-1] -= slopes @ means
    return list(slopes.round(4).tolist())


def fitted(photos: Sequence[mtsm.Example], objects: Sequence[Path], precision: str) -> Calibration:
    scenes = embeddings_of([one.path for one in photos], precision)
    blank = collections.defaultdict[str, list[float]](list)
    calibration = Calibration(scenes.mean(axis=0).astype(float).round(5).tolist(), blank, blank)
    recogniser = Recogniser(entries().values(), text_embeddings(), calibration)
    facets = np.array([entry.facet for entry in recogniser.entries])
    objects = [photo for photo in objects if labelled(recogniser, photo)]
    said = [named(recogniser, one.captions) for one in photos]
    shown = [*said, *(labelled(recogniser, photo) for photo in objects)]
    truths = np.array([truth(recogniser, indices) for indices in shown])
    embeddings = np.concatenate([scenes, embeddings_of(objects, precision)])
    terms = np.stack(recogniser.evidence(embeddings), axis=-1)

    # A wrong noun is one that people said of the most similar photos, and not of this one.
    is_said = np.zeros((len(photos), len(facets)), bool)
    for row, one in zip(is_said, photos, strict=True):
        for *_, form in (x for text in one.captions for x in find_nouns(text, recogniser.senses)):
            row[recogniser.senses[form][0]] = len(recogniser.senses[form]) == 1
    nearest = np.argsort(-scenes @ scenes.T)[:, 1 : NEIGHBOURS + 1]
    is_wrong = is_said[nearest].any(axis=1) & (truths[: len(photos)] == 0)
    is_noticed = [bool(NOTICED & {*broader_terms(name)}) for name in recogniser.names]
    is_wrong &= (facets != "things") | is_noticed

    def if_unnamed(rows: slice, facet: str) -> list[float]:
        # The least likely pairs are nearly all, and would decide the fit of the few that matter.
        used = (facets == facet) & ~np.isnan(truths[rows]) & (terms[rows, :, 1] > -4)
        return regression(terms[rows][used], truths[rows][used], np.ones(used.sum()))

    def if_named(facet: str) -> list[float]:
        right, wrong = (terms[: len(photos)][x & (facets == facet)] for x in (is_said, is_wrong))
        targets = np.repeat([1, 0], [len(right), len(wrong)])
        weights = np.where(targets, 1 - WRONG_SHARE, WRONG_SHARE * len(right) / len(wrong))
        return regression(np.concatenate([right, wrong]), targets, weights)

    # Fitted on scenes, with their many things, two look-alikes would both be sure.
    unnamed = dict.fromkeys(FACETS, if_unnamed(slice(len(photos), None), "things"))
    unnamed["places"] = if_unnamed(slice(len(photos)), "places")
    as_named = dict.fromkeys(FACETS, if_named("things"))
    as_named |= {facet: if_named(facet) for facet in ("people", "places")}
    return calibration._replace(unnamed=unnamed, named=as_named)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "flickr8k", "coco", "objects":
        parser.add_argument(name, type=Path)
    parser.add_argument("--precision", default="float32")
    options = parser.parse_args()
    flickr8k, coco = (mtsm.load_dataset(x).split("train") for x in (options.flickr8k, options.coco))
    found = fitted([*coco, *list(flickr8k)[::8]], halves(options.objects)[0], options.precision)
    CALIBRATION.write_text(json.dumps(found._asdict()) + "\n")
    print(found.unnamed, found.named, sep="\n")
