"""What `mtsm.match` can tell: agreement with people, and which wrong captions a check finds.

python studies/matching.py judgements flickr8k/ ExpertAnnotations.txt
python studies/matching.py threshold DATASET [--images 200]
python studies/matching.py moved DATASET
python studies/matching.py beams DATASET [--model pretrained]
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
import scipy.stats

import mtsm
from mtsm.datasets.dataset import ImageId
from mtsm.evaluation.checking import REVIEW_BELOW
from mtsm.evaluation.inspection import worst_captions
from mtsm.evaluation.matching import default_matcher, match_dataset


def judgements(dataset: mtsm.Dataset, ratings: Path) -> None:
    """Kendall's tau-c over each of the three ratings, without the images' own captions."""
    examples = {example.name: example for example in dataset}
    images, captions, votes = [], [], []
    for line in ratings.read_text().splitlines():
        image, caption_id, *own_votes = line.split("\t")
        owner, number = caption_id.split("#")
        if (caption := examples[owner].captions[int(number)]) not in examples[image].captions:
            images.append(examples[image].path)
            captions.append(caption)
            votes.append(list(map(int, own_votes)))
    matcher = default_matcher()
    embedded = matcher.stored_embeddings(dataset.split("test"), progress=True)
    values = matcher.cosines([embedded[path] for path in images], captions, progress=True)
    tau = scipy.stats.kendalltau(np.repeat(values, 3), np.ravel(votes), variant="c").statistic
    print(f"Kendall's tau-c on {len(values):,} pairs: {100 * tau:.1f}")
    print("\n| Mean rating | Pairs | Flagged |\n|---|---|---|")
    means = np.mean(votes, axis=1).round()
    for rating in range(1, 5):
        flagged = np.array(values)[means == rating] < REVIEW_BELOW
        print(f"| {rating} | {len(flagged):,} | {flagged.mean():.0%} |")


def threshold(validation: mtsm.Dataset) -> None:
    """Each image with its first caption, with a random other, and with the most similar other."""
    matcher = default_matcher()
    embedded = matcher.stored_embeddings(validation, progress=True)
    images = np.stack([embedded[example.path] for example in validation])
    texts = matcher.text_tower.embed([example.captions[0] for example in validation])
    cosines, is_other = images @ texts.T, ~np.eye(len(images), dtype=bool)
    nearest = np.where(is_other, texts @ texts.T, -1).argmax(axis=1)
    kinds = cosines.diagonal(), cosines[is_other], cosines[np.arange(len(images)), nearest]
    print("| Below | Own captions | Another image's | The most similar other |\n|---|---|---|---|")
    for limit in np.arange(0.05, 0.135, 0.01):
        print(f"| {limit:.2f} |", *(f"{(values < limit).mean():.0%} |" for values in kinds))


def moved(validation: mtsm.Dataset) -> None:
    """Move a twentieth of the captions to other images, and look for them in the worst tenth."""
    random, captions = np.random.default_rng(0), [list(one.captions) for one in validation]
    slots = [(image, index) for image, own in enumerate(captions) for index in range(len(own))]
    chosen = [slots[i] for i in random.permutation(len(slots))[: len(slots) // 20]]
    planted = set()
    for (image, index), (donor, number) in zip(chosen, np.roll(chosen, 1, axis=0), strict=True):
        captions[image][index] = validation[donor].captions[number]
        planted.add((validation[image].name, captions[image][index]))
    pairs = zip(validation, captions, strict=True)
    examples = tuple(dataclasses.replace(one, captions=tuple(own)) for one, own in pairs)
    dataset = dataclasses.replace(validation, examples=examples)
    worst = {(x["image"], x["caption"]) for x in worst_captions(dataset, match_dataset(dataset))}
    print(f"{len(planted & worst)} of {len(planted)} moved captions are in the worst tenth.")


def beams(validation: mtsm.Dataset, model: str) -> None:
    """Choose among five beams by their log-probability plus a multiple of their match."""
    found = mtsm.load(model).caption([one.path for one in validation], beam_size=5, num_captions=5)
    matcher = default_matcher()
    embedded = matcher.stored_embeddings(validation, progress=True)
    texts = np.array([[beam.text for beam in caption.candidates] for caption in found])
    images = [embedded[one.path] for one in validation for _ in range(5)]
    matches = np.reshape(matcher.cosines(images, texts.ravel().tolist(), progress=True), (-1, 5))
    log_probabilities = np.array([[beam.score for beam in caption.candidates] for caption in found])
    references: dict[ImageId, tuple[str, ...]] = {one.name: one.captions for one in validation}

    def score(chosen: np.ndarray) -> mtsm.Scores:
        captions = dict(zip(references, chosen.tolist(), strict=True))
        return mtsm.score(captions, references, use_java=False)

    first = score(texts[:, 0])
    flagged = (matches[:, 0] < REVIEW_BELOW).mean()
    print(f"The first beams score CIDEr {first['CIDEr']:.1f}, and {flagged:.0%} are flagged.")
    print("\n| Weight of the match | Changed | Gain in CIDEr |\n|---|---|---|")
    for weight in 30, 100, 1000:
        chosen = texts[np.arange(len(texts)), (log_probabilities + weight * matches).argmax(axis=1)]
        gain = mtsm.compare(score(chosen), first)["CIDEr"]
        print(f"| {weight:,} | {(chosen != texts[:, 0]).mean():.0%} | {gain} |")
    print()
    for index in np.flatnonzero(chosen != texts[:, 0])[:20]:
        print(f"{validation[index].name}: {texts[index, 0]} -> {chosen[index]}")


def validation_sample(dataset: mtsm.Dataset, count: int | None) -> mtsm.Dataset:
    split = dataset.split("val")
    step = max(len(split) // (count or len(split)), 1)
    return dataclasses.replace(split, examples=split.examples[::step])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["judgements", "threshold", "moved", "beams"])
    parser.add_argument("dataset", type=mtsm.load_dataset)
    parser.add_argument("ratings", type=Path, nargs="?")
    parser.add_argument("--images", type=int, help="Evenly spaced ones of the validation split.")
    parser.add_argument("--model", default="pretrained", help="The run whose beams are matched.")
    options = parser.parse_args()
    if options.study == "judgements":
        judgements(options.dataset, options.ratings)
    elif options.study == "beams":
        beams(validation_sample(options.dataset, options.images), options.model)
    else:
        study = threshold if options.study == "threshold" else moved
        study(validation_sample(options.dataset, options.images))
